"""How library code reports progress. It emits events; whoever is listening decides what to show."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import count


class Event:
    """Something that happened."""


@dataclass(frozen=True)
class Notice(Event):
    text: str


@dataclass(frozen=True)
class Caution(Event):
    """Something the user should know before trusting the result."""

    text: str


@dataclass(frozen=True)
class Progress(Event):
    key: int
    title: str
    done: float
    total: float | None
    detail: str = ""
    finished: bool = False


Listener = Callable[[Event], None]

_listeners: ContextVar[tuple[Listener, ...]] = ContextVar("listeners", default=())
_keys = count()


def emit(event: Event) -> None:
    for listener in _listeners.get():
        listener(event)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Send the events of the enclosed calls to `listener`."""
    token = _listeners.set((*_listeners.get(), listener))
    try:
        yield
    finally:
        _listeners.reset(token)


@contextmanager
def progress(title: str, total: float | None = None) -> Iterator[Callable[..., None]]:
    """Yield `report(done, detail="")`, which says how much of `total` is done so far."""
    key = next(_keys)
    latest = Progress(key, title, 0, total)

    def report(done: float, detail: str = "") -> None:
        nonlocal latest
        latest = Progress(key, title, done, total, detail)
        emit(latest)

    emit(latest)
    try:
        yield report
    finally:
        emit(Progress(key, title, latest.done, total, latest.detail, finished=True))
