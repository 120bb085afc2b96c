"""How library code reports progress. It emits events; whoever is listening decides what to show."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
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


@dataclass
class Question(Event):
    """A listener that has a person to ask fills in the answer."""

    text: str
    secret: bool = False
    answer: str | None = field(default=None, repr=False)


Listener = Callable[[Event], None]

_listeners: ContextVar[tuple[Listener, ...]] = ContextVar("listeners", default=())
_keys = count()


def emit(event: Event) -> None:
    for listener in _listeners.get():
        listener(event)


def ask(text: str, *, secret: bool = False) -> str | None:
    """The user's answer, or None where there is nobody to give one."""
    question = Question(text, secret)
    emit(question)
    return question.answer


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
