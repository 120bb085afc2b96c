"""What the user's SSH configuration says about a host.

OpenSSH itself reads it (`ssh -G`), since paramiko's reader knows neither `Include` nor the system's file.
"""

import os
import pwd
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from boardfit_core.errors import InputError

_DESTINATION = re.compile(
    r"""(?:ssh://)?
        (?:(?P<user>\w[\w.@+-]*)@)?
        (?:(?:(?P<host>\w[\w.+-]*)|\[(?P<bracketed>[\w:][\w:.%-]*)\])(?::(?P<port>\d{1,5}))?
          |(?P<ipv6>[\da-fA-F]*:[\da-fA-F]*:[\w:.%]*))""",
    re.VERBOSE,
)
_CONNECT_S = 10
_MAX_JUMPS = 8


@dataclass(frozen=True)
class Host:
    name: str
    """As the user gave it."""
    hostname: str
    port: int
    user: str
    known_as: str
    """Its name in known_hosts files."""
    own_known_hosts: tuple[Path, ...]
    system_known_hosts: tuple[Path, ...]
    unknown_key: str
    """What to do on first meeting it: `ask`, `accept` or `refuse`."""
    hash_name: bool
    identities: tuple[Path, ...]
    certificates: tuple[Path, ...]
    identities_only: bool
    agent_socket: str
    may_ask: bool
    connect_s: float
    jump: "Host | None"
    proxy_command: str | None


def look_up(destination: str, jumps: str = "", depth: int = 0) -> Host:
    """`destination` is `[USER@]HOST[:PORT]`, where HOST may be an alias. `jumps` are the hosts on the way to it."""
    parts = _DESTINATION.fullmatch(destination.strip())
    if not parts or not 0 < int(parts["port"] or 22) < 65536:
        raise InputError(
            f"{destination!r} is not an SSH destination.",
            remedy="Write USER@HOST, USER@HOST:PORT or an alias. Other options belong in ~/.ssh/config.",
        )
    if depth > _MAX_JUMPS:
        raise InputError(
            f"The way to {destination} leads through over {_MAX_JUMPS} jump hosts.",
            remedy="Give the jump host `ProxyJump none` in ~/.ssh/config, so that it is not reached through itself.",
        )
    alias = parts["host"] or parts["bracketed"] or parts["ipv6"]
    given = {"-l": parts["user"], "-p": parts["port"], "-J": jumps}
    settings = _settings(alias, [word for flag, value in given.items() if value for word in (flag, value)])

    def one(key: str, default: str = "") -> str:
        value = settings.get(key, ["none"])[0]
        return default if value == "none" else value

    hostname, port, user = one("hostname"), int(one("port")), one("user")
    tokens = {"%": "%", "h": hostname, "n": alias, "p": str(port), "r": user, "d": str(Path.home())}
    tokens |= {"u": os.environ.get("USER", ""), "i": str(os.getuid()), "k": one("hostkeyalias", alias)}

    def expand(text: str) -> str:
        return re.sub(r"%(.)", lambda token: tokens.get(token[1], token[0]), text)

    def path(text: str) -> Path:
        return Path(os.path.expanduser(os.path.expandvars(expand(text))))  # noqa: PTH111 (Path's raises on ~nobody)

    def files(key: str) -> tuple[Path, ...]:
        # They are printed on one line with no quotes, and a name may hold spaces.
        names = re.split(r" (?=[/~])", one(key).replace(f"{_account_home()}/.ssh/", "~/.ssh/"))
        return tuple(path(name) for name in names if name)

    agent = settings.get("identityagent", ["SSH_AUTH_SOCK"])[0]
    earlier, _, jump = expand(one("proxyjump")).rpartition(",")
    return Host(
        name=destination.strip(),
        hostname=hostname,
        port=port,
        user=user,
        known_as=one("hostkeyalias", hostname if port == 22 else f"[{hostname}]:{port}"),
        own_known_hosts=files("userknownhostsfile"),
        system_known_hosts=files("globalknownhostsfile"),
        unknown_key={"ask": "ask", "true": "refuse"}.get(one("stricthostkeychecking"), "accept"),
        hash_name=one("hashknownhosts") == "yes",
        identities=tuple(map(path, settings.get("identityfile", []))),
        certificates=tuple(map(path, settings.get("certificatefile", []))),
        identities_only=one("identitiesonly") == "yes",
        agent_socket={"none": "", "SSH_AUTH_SOCK": os.environ.get("SSH_AUTH_SOCK", "")}.get(agent, str(path(agent))),
        may_ask=one("batchmode") != "yes",
        connect_s=float(one("connecttimeout", "0")) or _CONNECT_S,
        jump=look_up(jump, earlier, depth + 1) if jump else None,
        proxy_command=expand(one("proxycommand")) or None,
    )


def _account_home() -> Path:
    try:
        return Path(pwd.getpwuid(os.getuid()).pw_dir)
    except KeyError:
        return Path.home()


def _settings(alias: str, options: list[str]) -> dict[str, list[str]]:
    # OpenSSH finds the home folder in the account database. Containers and CI jobs move it with HOME.
    config = Path.home() / ".ssh/config"
    if Path.home() != _account_home():
        options = ["-F", str(config) if config.exists() else "none", *options]
    try:
        done = subprocess.run(["ssh", "-G", "-T", *options, "--", alias], capture_output=True, stdin=subprocess.DEVNULL)
    except FileNotFoundError as error:
        raise InputError(
            "The `ssh` program is not installed.",
            cause="boardfit asks it what your SSH configuration says.",
            remedy="Install OpenSSH's client: `apt install openssh-client`.",
        ) from error
    if done.returncode != 0:
        raise InputError(
            f"The SSH configuration for {alias} cannot be used.",
            cause=os.fsdecode(done.stderr).strip(),
            remedy=f"Mend it until `ssh -G {alias}` works.",
        )
    settings: dict[str, list[str]] = {}
    for line in os.fsdecode(done.stdout).splitlines():
        key, _, value = line.partition(" ")
        settings.setdefault(key, []).append(value)
    return settings
