"""Deciding whether a server is the board it claims to be.

paramiko's own reader stops at `@revoked` and takes wildcards literally, which would make a known host look new.
"""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import paramiko

from boardfit.devices.endpoint import Refused
from boardfit.devices.ssh.config import Host
from boardfit.spec import events


@dataclass(frozen=True)
class Entry:
    kind: str
    key: str
    revoked: bool
    file: Path
    line: int


def _matches(patterns: str, name: str) -> bool:
    if patterns.startswith("|1|"):
        try:
            return paramiko.HostKeys.hash_host(name, patterns) == patterns
        except (ValueError, AssertionError):
            return False

    def fits(pattern: str) -> bool:
        expression = re.escape(pattern.removeprefix("!")).replace(r"\*", ".*").replace(r"\?", ".")
        return bool(re.fullmatch(expression, name, re.IGNORECASE))

    fitting = list(filter(fits, patterns.split(",")))
    return bool(fitting) and not any(pattern.startswith("!") for pattern in fitting)


def entries_for(host: Host) -> Iterator[Entry]:
    for file in (*host.own_known_hosts, *host.system_known_hosts):
        try:
            lines = file.read_text(encoding="utf-8-sig", errors="replace").splitlines()
        except FileNotFoundError:
            continue
        except OSError as error:
            raise Refused(f"{file} could not be read.", cause=str(error), remedy="Check its permissions.") from error
        for number, line in enumerate(lines, 1):
            words = line.split()
            marker = words.pop(0) if words and words[0].startswith("@") else ""
            usable = len(words) >= 3 and marker in ("", "@revoked") and not words[0].startswith("#")
            if usable and _matches(words[0], host.known_as):
                yield Entry(words[1], words[2], bool(marker), file, number)


def verify(host: Host, key: paramiko.PKey) -> None:
    """A changed key is always refused. A new one is taken only if the user, or their configuration, says so."""
    entries = list(entries_for(host))
    offered = f"{key.get_name()} {key.fingerprint}"
    same = [entry for entry in entries if entry.key == key.get_base64()]
    if revoked := next((entry for entry in same if entry.revoked), None):
        raise Refused(
            f"The host key of {host.name} has been revoked.",
            cause=f"{revoked.file}, line {revoked.line}, revokes {offered}.",
            remedy="Give the board a new host key.",
        )
    if same:
        return
    if known := next((entry for entry in entries if not entry.revoked), None):
        forget = shlex.join(["ssh-keygen", "-f", str(known.file), "-R", host.known_as])
        raise Refused(
            f"The host key of {host.name} has changed, so nothing was sent to it.",
            cause=f"It offers {offered}, which is not the key in {known.file}, line {known.line}.\n"
            "Either the board was reflashed, or another machine is answering in its place.",
            remedy=f"If you know why it changed, forget the old key: {forget}",
        )
    if not _is_accepted(host, offered):
        raise Refused(
            f"{host.name} is not a known host.",
            cause=f"It offers the key {offered}.",
            remedy=f"Run `ssh {_as_ssh_takes_it(host)}` once and confirm that key. "
            "For unattended jobs, put it in known_hosts beforehand.",
        )
    _remember(host, key)


def _as_ssh_takes_it(host: Host) -> str:
    return f"ssh://{host.name.removeprefix('ssh://')}" if host.name.endswith(f":{host.port}") else host.name


def _is_accepted(host: Host, offered: str) -> bool:
    if host.unknown_key == "ask" and host.may_ask:
        answer = events.ask(f"{host.name} is not a known host. Its key is {offered}.\nTrust it? (yes/no): ")
        return (answer or "").strip().lower() in ("y", "yes")
    return host.unknown_key == "accept"


def _remember(host: Host, key: paramiko.PKey) -> None:
    name = paramiko.HostKeys.hash_host(host.known_as) if host.hash_name else host.known_as
    for file in host.own_known_hosts[:1]:
        try:
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            unfinished = file.exists() and file.read_bytes()[-1:] not in (b"", b"\n")
            with file.open("a", encoding="utf-8") as lines:
                lines.write("\n" * unfinished + f"{name} {key.get_name()} {key.get_base64()}\n")
        except OSError as error:
            events.emit(events.Caution(f"The key of {host.name} could not be added to {file}: {error.strerror}."))
        else:
            events.emit(events.Notice(f"Added the key of {host.name} ({key.fingerprint}) to {file}."))
