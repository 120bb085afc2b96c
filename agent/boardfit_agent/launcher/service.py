"""The agent's process on a board: one for each interpreter, told alive by a lock that it holds.

A lock cannot outlive its process, so neither a reboot nor a reused process id makes a dead agent look alive.
"""

from __future__ import annotations

import argparse
import fcntl
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from boardfit_core.errors import DeviceError

_START_S = 90
_STOP_S = 15
_ESTABLISHED = "01"


@dataclass(frozen=True)
class Running:
    pid: int
    port: int
    build: str
    python: str
    supervised: bool
    """It was started by `serve`, so its owner, usually systemd, decides when it stops."""
    tls: bool
    token_file: str
    clients: int


def _wait_for(condition: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def _clients_of(port: int) -> int:
    """Counted from the kernel's tables, which holds for an agent of any version, even a stuck one."""
    rows: list[list[str]] = []
    for table in ("/proc/net/tcp", "/proc/net/tcp6"):
        with suppress(OSError):
            rows += [line.split() for line in Path(table).read_text().splitlines()[1:]]
    return sum(row[1].endswith(f":{port:04X}") and row[3] == _ESTABLISHED for row in rows)


class Service:
    """The caller holds the home folder's lock, so no two of these calls overlap."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.log = folder / "agent.log"
        self._lock = folder / "alive.lock"
        self._ready = folder / "ready.json"
        self._record = folder / "started.json"

    def is_alive(self) -> bool:
        try:
            with self._lock.open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def running(self) -> Running | None:
        """The agent, once it is ready or gone. One that is neither in time is killed."""
        if not _wait_for(lambda: not self.is_alive() or self._ready.read_text().endswith("\n"), _START_S):
            self._signal(signal.SIGKILL)
            return None
        if not self.is_alive():
            return None
        ready = json.loads(self._ready.read_text().splitlines()[0])
        record = json.loads(self._record.read_text())
        return Running(port=ready["port"], build=ready["build"], clients=_clients_of(ready["port"]), **record)

    def is_busy(self) -> bool:
        """A client that has just left takes a moment to go from the tables."""
        agent = self.running()
        return bool(agent and not _wait_for(lambda: not _clients_of(agent.port), 1))

    def start(self, command: Sequence[str], environment: dict[str, str]) -> None:
        with self._lock.open("w") as lock, self._ready.open("w") as ready, self.log.open("w") as log:
            fcntl.flock(lock, fcntl.LOCK_EX)
            agent = subprocess.Popen(
                command,
                env=environment,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=ready,
                stderr=log,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )
            try:
                self._write_record(agent.pid, command, supervised=False)
            except OSError:
                agent.kill()
                raise
        if not self.running():
            last_words = self.log.read_text(errors="replace").strip().splitlines()[-3:]
            raise DeviceError(
                "The agent did not start.",
                cause="\n".join(last_words) or f"It ended with status {agent.wait()}, and said nothing.",
                remedy=f"Its log is {self.log}. To use another interpreter, set `python:` in the profile.",
            )

    def become(self, command: Sequence[str], environment: dict[str, str]) -> NoReturn:
        """Turn this process into the agent."""
        with self._lock.open("w") as lock, self._ready.open("w") as ready:
            fcntl.flock(lock, fcntl.LOCK_EX)
            os.set_inheritable(lock.fileno(), True)
            self._write_record(os.getpid(), command, supervised=True)
            os.dup2(ready.fileno(), sys.stdout.fileno())
            os.execve(command[0], list(command), environment)

    def stop(self) -> None:
        for number in (signal.SIGTERM, signal.SIGKILL):
            if self.is_alive():
                self._signal(number)
            if _wait_for(lambda: not self.is_alive(), _STOP_S):
                return
        raise DeviceError("The agent does not stop.", cause="It may be stuck in a driver.", remedy="Reboot the board.")

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.kill(json.loads(self._record.read_text())["pid"], number)

    def _write_record(self, pid: int, command: Sequence[str], *, supervised: bool) -> None:
        parser = argparse.ArgumentParser(add_help=False)
        for option in ("--home", "--token-file", "--certificate"):
            parser.add_argument(option, type=lambda name: Path(name).expanduser().resolve())
        options = parser.parse_known_args(command)[0]
        record = {"pid": pid, "python": command[0], "supervised": supervised}
        record.update(tls=bool(options.certificate), token_file=str(options.token_file or options.home / "token"))
        self._record.write_text(json.dumps(record))
