"""An SSH connection to a board, directly or through a jump host, and the commands run over it."""

import logging
import select
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from shlex import quote
from typing import IO

import paramiko

from boardfit.devices.endpoint import Refused
from boardfit.devices.ssh import known_hosts
from boardfit.devices.ssh.config import Host
from boardfit.devices.ssh.login import log_in
from boardfit_core.errors import DeviceError

# With no handler, paramiko's thread prints a traceback for each failure that is also raised to us.
logging.getLogger("paramiko").addHandler(logging.NullHandler())

LINK_ERRORS = (OSError, EOFError, paramiko.SSHException)
KEPT_BYTES = 1 << 20
_CHUNK = 1 << 15
_KEEPALIVE_S = 15
_UNANSWERED_MS = 60_000


@dataclass(frozen=True)
class Finished:
    """How a remote command ended, with the last `KEPT_BYTES` of each stream."""

    status: int
    stdout: str
    stderr: str


class Connection:
    def __init__(self, host: Host, transport: paramiko.Transport) -> None:
        self.host = host
        self._transport = transport

    def run(
        self,
        script: str,
        feed: IO[bytes] | None = None,
        *,
        sent: Callable[[int], None] = lambda _: None,
        patience_s: float = 300,
    ) -> Finished:
        """Run `script` in `sh`, whatever the login shell is. It is given up after `patience_s` with nothing moving."""
        try:
            with self._transport.open_session(timeout=self.host.connect_s) as channel:
                channel.exec_command(f"sh -c {quote(script)}")
                return _converse(channel, feed, sent, patience_s)
        except LINK_ERRORS as error:
            raise DeviceError(
                f"The connection to {self.host.name} was lost.",
                cause=_reason(error),
                remedy="Check the board and the network, then run the same command again.",
            ) from error

    def reach(self, hostname: str, port: int) -> paramiko.Channel:
        """A TCP connection, made from the other end."""
        try:
            return self._transport.open_channel(
                "direct-tcpip", (hostname, port), ("127.0.0.1", 0), timeout=self.host.connect_s
            )
        except LINK_ERRORS as error:
            fact = f"{self.host.name} could not connect to {hostname}:{port}."
            if isinstance(error, paramiko.ChannelException) and error.code == 1:
                raise Refused(
                    fact,
                    cause="Its SSH server forbids forwarding.",
                    remedy="Set `AllowTcpForwarding local` in its sshd_config, and take `restrict` or "
                    "`no-port-forwarding` off your key in authorized_keys.",
                ) from error
            raise DeviceError(fact, cause=_reason(error), remedy="Check that the other end is up.") from error


def _converse(
    channel: paramiko.Channel, feed: IO[bytes] | None, sent: Callable[[int], None], patience_s: float
) -> Finished:
    """Write and read in turn: a command that fills any one stream would otherwise wait for ever."""
    out, err = bytearray(), bytearray()
    streams = ((channel.recv_ready, channel.recv, out), (channel.recv_stderr_ready, channel.recv_stderr, err))
    pending, total, feeding = b"", 0, True
    moved_at = time.monotonic()
    while True:
        # The status can overtake the last of the output; the end of the streams cannot.
        ended = channel.closed or (channel.eof_received and channel.exit_status_ready())
        moved = False
        for ready, receive, kept in streams:
            if ready():
                kept += receive(_CHUNK * 8)
                del kept[:-KEPT_BYTES]
                moved = True
        if feeding and not channel.closed and channel.send_ready():
            pending = pending or (feed.read(_CHUNK) if feed else b"")
            try:
                count = channel.send(pending) if pending else 0
            except OSError:
                count = 0
            pending, total, moved, feeding = pending[count:], total + count, True, count > 0
            sent(total)
            if not feeding:
                channel.shutdown_write()
        if moved:
            moved_at = time.monotonic()
        elif ended:
            break
        elif time.monotonic() - moved_at > patience_s:
            raise TimeoutError(f"Nothing came from it for {patience_s:g} s.")
        else:
            select.select([] if channel.eof_received else [channel], [], [], 0.005)
    if not channel.get_transport().is_active() and channel.exit_status < 0:
        raise EOFError
    return Finished(channel.exit_status, out.decode(errors="replace"), err.decode(errors="replace"))


@contextmanager
def connect(host: Host) -> Iterator[Connection]:
    with ExitStack() as stack:
        proxy_errors = stack.enter_context(tempfile.TemporaryFile())
        try:
            transport = stack.enter_context(paramiko.Transport(_link(host, stack, proxy_errors)))
            _greet(transport, host)
            known_hosts.verify(host, transport.get_remote_server_key())
            log_in(transport, host)
        except LINK_ERRORS as error:
            proxy_errors.seek(0)
            raise DeviceError(
                f"{host.name} could not be reached through SSH ({host.hostname}, port {host.port}).",
                cause=proxy_errors.read(2000).decode(errors="replace").strip() or _reason(error),
                remedy="Check the address, and that the board is on and runs an SSH server.",
            ) from error
        transport.set_keepalive(_KEEPALIVE_S)
        yield Connection(host, transport)


def _link(host: Host, stack: ExitStack, proxy_errors: IO[bytes]) -> socket.socket | paramiko.Channel:
    if host.jump:
        return stack.enter_context(connect(host.jump)).reach(host.hostname, host.port)
    if host.proxy_command:
        # paramiko's ProxyCommand runs no shell, leaves the command's errors unread, and spins once it has ended.
        ours, theirs = socket.socketpair()
        with theirs:
            command = f"exec {host.proxy_command}"
            proxy = subprocess.Popen(
                command, shell=True, stdin=theirs.fileno(), stdout=theirs.fileno(), stderr=proxy_errors
            )
        stack.callback(proxy.wait)
        stack.callback(proxy.kill)
        return stack.enter_context(ours)
    link = stack.enter_context(socket.create_connection((host.hostname, host.port), host.connect_s))
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # Linux would otherwise block a write to a board that has lost power for a quarter of an hour.
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _UNANSWERED_MS)
    return link


def _greet(transport: paramiko.Transport, host: Host) -> None:
    """Ask for a kind of host key that is on record, or a known board could answer with one that is not."""
    known = {entry.kind for entry in known_hosts.entries_for(host) if not entry.revoked}
    options = transport.get_security_options()
    options.key_types = sorted(options.key_types, key=lambda kind: ("ssh-rsa" if "rsa" in kind else kind) not in known)
    transport.banner_timeout = host.connect_s
    transport.start_client(timeout=host.connect_s * 3)


def _reason(error: BaseException) -> str:
    if "protocol banner" in str(error):
        return "What answers there did not greet us as an SSH server does."
    if isinstance(error, paramiko.ChannelException):
        return error.text
    return getattr(error, "strerror", None) or str(error) or "The other end closed the connection."
