"""A call in progress: its work runs in a thread of its own, while the caller is sent heartbeats and then answers."""

from __future__ import annotations

import errno
import logging
import math
import queue
import threading
from typing import Callable, Iterator

from boardfit_core import transport, wire
from boardfit_core.errors import BoardfitError, DeviceError
from boardfit_core.failures import NotStored

_log = logging.getLogger(__name__)


class Cancelled(Exception):
    """The caller has gone."""


class Call:
    def __init__(self) -> None:
        self.phase = ""
        self.patience_s = math.inf
        """Runs down while the work waits on the caller. A caller who has stalled must not hold up the others."""
        self.cancelled = threading.Event()
        self._outbox: queue.Queue[bytes | BoardfitError | None] = queue.Queue()
        self._taken = threading.Semaphore(1)

    def check(self) -> None:
        if self.cancelled.is_set():
            raise Cancelled

    def answer(self, message: bytes) -> None:
        """Waits while an earlier answer is unsent, so that a caller who does not read cannot fill the memory."""
        while not self._taken.acquire(timeout=0.2):
            self.check()
        self._outbox.put(message)

    def events(self, work: Callable[[Call], None]) -> Iterator[wire.Event]:
        threading.Thread(target=self._do, args=(work,)).start()
        try:
            while True:
                try:
                    item = self._outbox.get(timeout=transport.HEARTBEAT_S)
                except queue.Empty:
                    self.patience_s -= transport.HEARTBEAT_S
                    if self.patience_s < 0:
                        raise NotStored("An upload stalled, and the agent gave it up.") from None
                    yield wire.Event(heartbeat=wire.Heartbeat(phase=self.phase))
                    continue
                if item is None:
                    return
                if isinstance(item, BoardfitError):
                    raise item
                yield from (wire.Event(piece=piece) for piece in transport.pieces(item))
                self._taken.release()
        finally:
            self.cancelled.set()

    def _do(self, work: Callable[[Call], None]) -> None:
        try:
            work(self)
        except (Cancelled, transport.grpc.RpcError):
            self._outbox.put(None)
        except BoardfitError as error:
            self._outbox.put(error)
        except Exception as error:
            self._outbox.put(_unforeseen(error))
        else:
            self._outbox.put(None)


def _unforeseen(error: Exception) -> DeviceError:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return DeviceError(
            "The device's disk is full.",
            cause=error.strerror or "",
            remedy="Free some space there, or start the agent with --home on a larger disk.",
        )
    _log.exception("A call failed")
    return DeviceError("The agent failed.", cause=f"{type(error).__name__}: {error}", remedy="Its log has more.")
