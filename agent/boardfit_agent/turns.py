"""One thing runs on the device at a time. Callers queue in order, and agents that share a home share the turn."""

from __future__ import annotations

import fcntl
import threading
from collections import deque
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Iterator

from boardfit_agent.calls import Call


class Turns:
    def __init__(self, home: Path) -> None:
        self._lock_file = home / "turn.lock"
        self._queue: deque[Call] = deque()
        self._moved = threading.Condition()

    @contextmanager
    def taken(self, call: Call) -> Iterator[None]:
        with self._moved:
            self._queue.append(call)
        try:
            with self._moved:
                while self._queue[0] is not call:
                    call.phase = f"queued behind {self._queue.index(call)}"
                    self._moved.wait(0.5)
                    call.check()
            with self._lock_file.open("ab") as file:
                while not _try_lock(file):
                    call.phase = "queued behind another boardfit on this device"
                    call.cancelled.wait(0.05)
                    call.check()
                yield
        finally:
            with self._moved:
                self._queue.remove(call)
                self._moved.notify_all()


def _try_lock(file: IO[bytes]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
