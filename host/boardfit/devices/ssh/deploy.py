"""Keeping a board's agent installed, current and running. Each step sends a bundle, and runs it there."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from shlex import quote

from pydantic import TypeAdapter

from boardfit.devices.endpoint import Endpoint, Refused
from boardfit.devices.ssh import bundle, wheels
from boardfit.devices.ssh.config import look_up
from boardfit.devices.ssh.connection import Connection, Finished, connect
from boardfit.devices.ssh.tunnel import tunnel
from boardfit.spec import events
from boardfit.spec.profile import Profile
from boardfit_agent.launcher.commands import REPLY
from boardfit_agent.launcher.packages import Platform, listed
from boardfit_agent.launcher.status import Status
from boardfit_core import archive
from boardfit_core.errors import InputError

# JetPack 4's python3 is 3.6, with a later one beside it if the user has added that.
_PYTHONS = ("python3", *(f"python3.{minor}" for minor in range(14, 7, -1)))
_NO_PYTHON = 97
_IS_NEW_ENOUGH = "import sys; sys.version_info >= (3, 8) or sys.exit(sys.executable + ' is ' + sys.version.split()[0])"


class Board:
    def __init__(self, profile: Profile, connection: Connection) -> None:
        self.profile = profile
        self.connection = connection
        self.name = connection.host.name

    def status(self) -> Status:
        return self._launch("status")

    def stop(self, *, force: bool = False) -> Status:
        return self._launch("stop --force" if force else "stop")

    def set_up(self, *, start: bool, wheel_folder: Path | None = None) -> Status:
        """Do whatever is still to do. Wheels in `wheel_folder` take the place of those the agent carries."""
        status = self.status()
        carried = {} if wheel_folder else status.carried
        wanted = wheels.requirements(self.profile, status.platform, status.lacking, carried, wheel_folder)
        if status.current and not wanted and (status.agent or not start):
            return status
        with wheels.fetched(wanted, status.platform, wheel_folder) as files:
            if files or status.installed != archive.build():
                doing = "Updating" if status.installed else "Installing"
                names = listed(file.name for file in files)
                events.emit(events.Notice(f"{doing} the agent on {self.name}" + (f", with {names}." if names else ".")))
            return self._launch("start" if start else "install", files, status.platform)

    def _launch(self, verb: str, files: Sequence[Path] = (), platform: Platform | None = None) -> Status:
        """The bundle goes through the command's input, since some boards have no SFTP server."""
        pythons = " ".join(map(_shell_path, [self.profile.python] if self.profile.python else _PYTHONS))
        script = (
            'f=$(mktemp) || exit; trap \'rm -f "$f"\' EXIT; cat > "$f" || exit; '
            f"for p in {pythons}; do "
            f'if command -v "$p" > /dev/null && "$p" -c {quote(_IS_NEW_ENOUGH)}; '
            f'then "$p" "$f" {verb} --reply; exit; fi; '
            f"done; exit {_NO_PYTHON}"
        )
        with tempfile.TemporaryFile() as file:
            bundle.pack(file, files, platform)
            size = file.tell()
            file.seek(0)
            with events.progress(f"Setting up {self.name}" if files else f"Reaching {self.name}", size) as report:
                return self._read(self.connection.run(script, file, sent=report))

    def _read(self, finished: Finished) -> Status:
        replies = [line.removeprefix(REPLY) for line in finished.stdout.splitlines() if line.startswith(REPLY)]
        if replies:
            if error := json.loads(replies[-1]).get("error"):
                raise Refused(f"{self.name}: {error['fact']}", cause=error["cause"], remedy=error["remedy"])
            return TypeAdapter(Status).validate_json(replies[-1])
        said = "\n".join(line[:300] for line in (finished.stderr or finished.stdout).strip().splitlines()[-4:])
        if finished.status == _NO_PYTHON:
            where = f" at {self.profile.python}" if self.profile.python else ""
            raise Refused(
                f"{self.name} has no Python 3.8 or later{where}.",
                cause=said,
                remedy="Set `python:` in the profile to the interpreter on the board that has its runtime.",
            )
        raise Refused(
            f"The agent's set-up failed on {self.name}, with status {finished.status}.",
            cause=said,
            remedy="Check that the account has a shell, and that the board's /tmp has room.",
        )


def _shell_path(path: str) -> str:
    return f'"$HOME"/{quote(path[2:])}' if path.startswith("~/") else quote(path)


@contextmanager
def logged_in(profile: Profile) -> Iterator[Board]:
    if not profile.ssh:
        raise InputError(
            f"The profile {profile.name} does not say where the board is.",
            remedy="Add `--ssh USER@HOST`. On this machine itself, commands start and stop an agent as they need one.",
        )
    with connect(look_up(profile.ssh)) as connection:
        yield Board(profile, connection)


@contextmanager
def endpoint(profile: Profile) -> Iterator[Endpoint]:
    """A way to the board's agent, which is set up first if need be, and stays up afterwards."""
    with logged_in(profile) as board:
        status = board.set_up(start=True)
        assert status.agent
        if status.agent.tls:
            raise Refused(
                f"The agent on {board.name} runs as a service with TLS, which the tunnel does not use.",
                remedy="Reach it with `address`, `token_file` and `certificate` in the profile, in place of `ssh`.",
            )
        with tunnel(board.connection, status.agent.port) as address:
            yield Endpoint(address, status.token)
