"""Carrying gRPC to the board's loopback. This end is a socket in a private folder, so no port opens here either."""

import socket
import socketserver
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import paramiko

from boardfit.devices.ssh.connection import LINK_ERRORS, Connection
from boardfit_core.errors import DeviceError

_CHUNK = 1 << 18
# A socket's path is limited to about 100 bytes.
_MAX_FOLDER_LENGTH = 60


def _copy(source: socket.socket | paramiko.Channel, sink: socket.socket | paramiko.Channel) -> None:
    with suppress(*LINK_ERRORS):
        while data := source.recv(_CHUNK):
            sink.sendall(data)
    # Wake the thread that copies the other way.
    with suppress(*LINK_ERRORS):
        if isinstance(sink, socket.socket):
            sink.shutdown(socket.SHUT_RDWR)
        else:
            sink.close()


@contextmanager
def tunnel(connection: Connection, port: int) -> Iterator[str]:
    """Yield a gRPC address that leads to `port` on the board."""

    class Forward(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with suppress(DeviceError):
                channel = connection.reach("127.0.0.1", port)
                back = threading.Thread(target=_copy, args=(channel, self.request), daemon=True)
                back.start()
                _copy(self.request, channel)
                back.join()

    # gRPC would report a server that forbids forwarding only as a closed socket.
    connection.reach("127.0.0.1", port).close()
    parent = None if len(tempfile.gettempdir().encode()) <= _MAX_FOLDER_LENGTH else "/tmp"
    with (
        tempfile.TemporaryDirectory(prefix="boardfit-", dir=parent) as folder,
        socketserver.ThreadingUnixStreamServer(f"{folder}/agent", Forward) as server,
    ):
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"unix:{folder}/agent"
        finally:
            server.shutdown()
