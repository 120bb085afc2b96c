"""Proving who the user is, in the order `ssh` does: the agent's keys, key files, then a password."""

import copy
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from paramiko.agent import AgentSSH
from paramiko.pkey import UnknownKeyType

from boardfit.devices.endpoint import Refused
from boardfit.devices.ssh.config import Host
from boardfit.spec import events

_TRIES = 3

# Kept in memory only, so that a night's run can log in again after a reboot with nobody there to ask.
_passwords: dict[tuple[str, str], str] = {}
_unlocked: dict[Path, paramiko.PKey] = {}


def log_in(transport: paramiko.Transport, host: Host) -> None:
    try:
        transport.auth_none(host.user)
        return
    except paramiko.BadAuthenticationType as refusal:
        methods = refusal.allowed_types

    notes: list[str] = []
    if "publickey" in methods:
        with _agent_keys(host) as held:
            for label, key in _keys(host, held, notes):
                with suppress(paramiko.SSHException, EOFError):
                    transport.auth_publickey(host.user, key)
                if transport.is_authenticated():
                    return
                notes.append(f"{label} was not accepted.")
                if not transport.is_active():
                    notes.append("The server then hung up. With many keys, set `IdentityFile` and `IdentitiesOnly`.")
                    break
    if transport.is_active() and {"password", "keyboard-interactive"} & set(methods):
        _try_password(transport, host, notes)
    if not transport.is_authenticated():
        port = "" if host.port == 22 else f"-p {host.port} "
        raise Refused(
            f"{host.name} refused the login of `{host.user}`.",
            cause="\n".join(notes) or "No key was found in ~/.ssh or in an ssh-agent.",
            remedy=f"Check the user's name, and give the board your key: ssh-copy-id {port}{host.user}@{host.hostname}",
        )


def _try_password(transport: paramiko.Transport, host: Host, notes: list[str]) -> None:
    account = (host.user, host.known_as)
    for _ in range(_TRIES):
        password = _passwords.pop(account, None) or _ask(host, f"Password of {host.user}@{host.hostname}: ")
        if password is None:
            notes.append("It takes a password, but that can only be typed at a terminal.")
            return
        with suppress(paramiko.AuthenticationException):
            transport.auth_password(host.user, password)
        if transport.is_authenticated():
            _passwords[account] = password
            return
        if not transport.is_active():
            break
    notes.append("The password was not accepted.")


def _ask(host: Host, question: str) -> str | None:
    return events.ask(question, secret=True) if host.may_ask else None


@contextmanager
def _agent_keys(host: Host) -> Iterator[tuple[paramiko.AgentKey, ...]]:
    """paramiko's `Agent` knows only SSH_AUTH_SOCK, where the configuration may name another socket."""
    agent = AgentSSH()
    with ExitStack() as stack:
        with suppress(OSError, paramiko.SSHException):
            link = stack.enter_context(socket.socket(socket.AF_UNIX))
            link.connect(host.agent_socket)
            agent._connect(link)  # type: ignore[attr-defined]
        yield agent.get_keys()


def _keys(host: Host, held: tuple[paramiko.AgentKey, ...], notes: list[str]) -> Iterator[tuple[str, paramiko.PKey]]:
    """Keys that the configuration names come first, since a server allows only a few attempts."""
    by_public_half = {key.get_base64(): key for key in held}
    files = []
    for path in host.identities:
        if in_agent := by_public_half.pop(_public_half(path), None):
            yield f"The key {path}", in_agent
        elif path.is_file():
            files.append(path)
    locked = []
    for path in files:
        try:
            yield from _from_file(host, path, _unlocked.get(path) or _read(path, None), notes)
        except paramiko.PasswordRequiredException:
            locked.append(path)
    if not host.identities_only:
        yield from ((f"The ssh-agent's key {key.fingerprint}", key) for key in by_public_half.values())
    for path in locked:
        for _ in range(_TRIES):
            passphrase = _ask(host, f"Passphrase of {path}: ")
            if not passphrase or (key := _read(path, passphrase)):
                break
        if passphrase and key:
            _unlocked[path] = key
            yield from _from_file(host, path, key, notes)
        else:
            notes.append(f"The key {path} needs its passphrase. Load it with `ssh-add`.")


def _from_file(
    host: Host, path: Path, key: paramiko.PKey | None, notes: list[str]
) -> Iterator[tuple[str, paramiko.PKey]]:
    if key is None:
        notes.append(f"{path} is not a key that can be read here. Load it with `ssh-add`.")
        return
    for certificate in filter(Path.is_file, (*host.certificates, Path(f"{path}-cert.pub"))):
        certified = copy.copy(key)
        with suppress(ValueError, OSError):
            certified.load_certificate(str(certificate))
            yield f"The certificate {certificate}", certified
    yield f"The key {path}", key


def _public_half(path: Path) -> str:
    with suppress(OSError, ValueError, IndexError):
        return Path(f"{str(path).removesuffix('.pub')}.pub").read_text().split()[1]
    return ""


def _read(path: Path, passphrase: str | None) -> paramiko.PKey | None:
    try:
        key = paramiko.PKey.from_path(path, passphrase.encode() if passphrase else None)  # type: ignore[arg-type]
    except TypeError as error:
        raise paramiko.PasswordRequiredException from error
    except (OSError, ValueError, UnsupportedAlgorithm, paramiko.SSHException, UnknownKeyType):
        return None
    # paramiko attaches a certificate that lies beside the key, and then never offers the key alone.
    key.public_blob = None
    return key
