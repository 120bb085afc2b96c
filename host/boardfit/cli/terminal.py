"""What reaches the terminal: results on standard output; events, progress and errors on standard error."""

import json
import re
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from rich import box, progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from boardfit.spec import events
from boardfit_core.errors import BoardfitError

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_LOG_EVERY_S = 20


def _console(*, stderr: bool) -> Console:
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    return console


out = _console(stderr=False)
err = _console(stderr=True)


def plain(text: object, style: str = "") -> Text:
    """Users' names stay text: no markup, and no control characters."""
    return Text(_CONTROL.sub("\N{REPLACEMENT CHARACTER}", str(text)), style=style)


def show(text: str = "", style: str = "") -> None:
    out.print(plain(text, style), soft_wrap=True)


def show_table(header: Sequence[str], rows: Sequence[Sequence[object]], *, text_columns: int = 1) -> None:
    """The first `text_columns` are set to the left, and the figures after them to the right."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index, title in enumerate(header):
        table.add_column(plain(title), justify="left" if index < text_columns else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(plain, row))
    out.print(table)


def show_json(document: Any) -> None:
    sys.stdout.write(json.dumps(document, indent=2, allow_nan=False) + "\n")


def show_error(error: BoardfitError) -> None:
    err.print(plain("error: ", "bold red") + plain(error), soft_wrap=True)


@contextmanager
def showing_events() -> Iterator[None]:
    """Show the events of the enclosed calls: bars on a terminal, and a line now and then in a log."""
    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(bar_width=24),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[detail]}", markup=False),
        console=err,
        transient=True,
        disable=not err.is_terminal,
        refresh_per_second=2,
        redirect_stdout=False,
    )
    tasks: dict[int, progress.TaskID] = {}
    logged_at: dict[int, float] = {}

    def show_progress(event: events.Progress) -> None:
        if event.key not in tasks:
            tasks[event.key] = bars.add_task(plain(event.title).plain, total=event.total, detail="")
            logged_at[event.key] = time.monotonic()
        bars.update(tasks[event.key], completed=event.done, detail=plain(event.detail).plain)
        if event.finished:
            bars.remove_task(tasks.pop(event.key))
        elif bars.disable and time.monotonic() - logged_at[event.key] > _LOG_EVERY_S:
            logged_at[event.key] = time.monotonic()
            share = f" {min(event.done / event.total, 1):.0%}" if event.total else ""
            err.print(plain(f"  {event.title}{share} {event.detail}".rstrip()), soft_wrap=True)

    asking = threading.Lock()

    def answer(question: events.Question) -> None:
        with asking, suppress(EOFError):
            bars.stop()
            try:
                question.answer = err.input(plain(question.text), password=question.secret)
            finally:
                bars.start()

    def listener(event: events.Event) -> None:
        if isinstance(event, events.Progress):
            show_progress(event)
        elif isinstance(event, events.Question) and sys.stdin.isatty() and sys.stderr.isatty():
            answer(event)
        elif isinstance(event, events.Caution):
            err.print(plain(f"warning: {event.text}", "yellow"), soft_wrap=True)
        elif isinstance(event, events.Notice):
            err.print(plain(event.text), soft_wrap=True)

    with bars, events.listening(listener):
        yield
