"""Decoded images, kept on disk so that each is decoded once and memory does not grow with the data set.

A cache is one sparse file of fixed-size records, each written when its image is first asked for. A record's checksum
tells a whole one from a missing or torn one, so runs can share a file and can be killed at any time.
"""

import contextlib
import hashlib
import os
import shutil
import struct
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

import numpy as np

from boardfit.data.pixels import Picture, load_picture
from boardfit.spec.data import Preprocess
from boardfit.spec.files import cache_folder
from boardfit_core.errors import InputError

FORMAT = 1
MAX_CACHE_BYTES = 32 * 10**9
_HEADER = struct.Struct("<III")
_CHECKSUM_BYTES = 4
_MAX_THREADS = 16


def stamp(paths: Sequence[Path]) -> str:
    """A digest of the files' paths, sizes and times. A missing or empty one is found here, before any work."""
    digest = hashlib.sha256()
    for path in paths:
        try:
            status = path.stat()
        except (OSError, ValueError) as error:
            raise InputError(
                f"{path} could not be read.",
                cause=getattr(error, "strerror", None) or str(error),
                remedy="Restore it, or remove its labels.",
            ) from error
        if not status.st_size:
            raise InputError(f"{path} is an empty file, not an image.", remedy="Replace or remove it.")
        digest.update(b"%b\0%d\0%d\0" % (os.fsencode(path), status.st_size, status.st_mtime_ns))
    return digest.hexdigest()


class PixelCache:
    def __init__(self, paths: Sequence[Path], files_stamp: str, preprocess: Preprocess) -> None:
        self.paths = paths
        self.files_stamp = files_stamp
        self.preprocess = preprocess
        self._shape = (preprocess.height, preprocess.width, preprocess.channels)
        self._record_bytes = _CHECKSUM_BYTES + _HEADER.size + int(np.prod(self._shape))

    def pictures(self, rows: Sequence[int]) -> list[Picture]:
        found = self._read(rows)
        missing = sorted(set(rows) - found.keys())
        if missing:
            # Pillow releases the GIL, so threads do the work of processes, and nothing forks beside gRPC.
            with ThreadPoolExecutor(min(_MAX_THREADS, os.cpu_count() or 1)) as pool:
                decoded = pool.map(lambda row: load_picture(self.paths[row], self.preprocess), missing)
                fresh = dict(zip(missing, decoded, strict=True))
            self._write(fresh)
            found |= fresh
        return [found[row] for row in rows]

    @cached_property
    def _file(self) -> Path:
        geometry = self.preprocess.model_dump_json(exclude={"mean", "std"})
        key = hashlib.sha256(f"{self.files_stamp}{geometry}".encode()).hexdigest()[:32]
        file = cache_folder("pixels") / f"{key}.v{FORMAT}"
        file.touch(mode=0o600)
        return file

    @cached_property
    def _rows_kept(self) -> int:
        """How many records there is room for, once the caches that were written longest ago are deleted."""
        used = {file: file.stat() for file in self._file.parent.iterdir()}
        sizes = {file: status.st_blocks * 512 for file, status in used.items()}
        room = min(MAX_CACHE_BYTES, (shutil.disk_usage(self._file).free + sum(sizes.values())) // 2)
        left = room - len(self.paths) * self._record_bytes
        for file in sorted(used.keys() - {self._file}, key=lambda file: -used[file].st_mtime_ns):
            left -= sizes[file]
            if left < 0:
                file.unlink(missing_ok=True)
        return room // self._record_bytes

    def _read(self, rows: Sequence[int]) -> dict[int, Picture]:
        found = {}
        # The cache only saves time: where it cannot be read or written, images are decoded again.
        with contextlib.suppress(OSError), self._file.open("rb", buffering=0) as file:
            for row in rows:
                record = os.pread(file.fileno(), self._record_bytes, row * self._record_bytes)
                body = memoryview(record)[_CHECKSUM_BYTES:]
                if len(record) == self._record_bytes and record[:_CHECKSUM_BYTES] == _checksum(body):
                    width, height, orientation = _HEADER.unpack_from(body)
                    pixels = np.frombuffer(body, np.uint8, offset=_HEADER.size).reshape(self._shape)
                    found[row] = Picture(pixels, (width, height), orientation)
        return found

    def _write(self, pictures: dict[int, Picture]) -> None:
        with contextlib.suppress(OSError), self._file.open("r+b", buffering=0) as file:
            for row, picture in pictures.items():
                if row < self._rows_kept:
                    body = _HEADER.pack(*picture.size, picture.orientation) + picture.pixels.tobytes()
                    os.pwrite(file.fileno(), _checksum(body) + body, row * self._record_bytes)


def _checksum(body: bytes | memoryview) -> bytes:
    # Odd, so that a hole in the file, which reads as zeros, never passes.
    return (zlib.crc32(body) | 1).to_bytes(_CHECKSUM_BYTES, "little")
