"""How both ends use gRPC: its options, and messages cut into pieces."""

from __future__ import annotations

import ipaddress
import os
import re
from typing import Iterable, Iterator

from boardfit_core import limits, wire

# gRPC reads these when it is first imported. No child of ours uses gRPC, and its fork handlers hang or crash in
# children that do not, such as a DataLoader's workers.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

import grpc as grpc

SERVICE = wire.DESCRIPTOR.services_by_name["Agent"].full_name
PIECE_BYTES = 1 << 18
HEARTBEAT_S = 1.0
TOKEN = re.compile(r"[!-~]{16,512}")

OPTIONS = (
    # Each end pings a quiet peer once a minute, and puts up with far more, so neither hangs up on the other's pings.
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.keepalive_timeout_ms", 120_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
    ("grpc.http2.max_ping_strikes", 0),
    ("grpc.enable_http_proxy", 0),
    # By default a second server would share the port, and get half of the calls.
    ("grpc.so_reuseport", 0),
)


def is_loopback(address: str) -> bool:
    host = address.rpartition(":")[0].strip("[]")
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def pieces(data: bytes) -> Iterator[wire.Piece]:
    for start in range(0, max(len(data), 1), PIECE_BYTES):
        yield wire.Piece(data=data[start : start + PIECE_BYTES], last=start + PIECE_BYTES >= len(data))


def joined(stream: Iterable[wire.Piece]) -> Iterator[bytes]:
    parts: list[bytes] = []
    size = 0
    for piece in stream:
        parts.append(piece.data)
        size += len(piece.data)
        limits.check_batch(size)
        if piece.last:
            whole, parts, size = b"".join(parts), [], 0
            yield whole
