"""A run's folder. It belongs to one job and one process at a time, and remembers each step that was finished."""

import json
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, TypeVar

from filelock import FileLock, Timeout
from pydantic import BaseModel, TypeAdapter, ValidationError

from boardfit.runs.candidates import write_candidates
from boardfit.runs.result import RESULT, Iteration
from boardfit.spec import events
from boardfit.spec.files import write_text
from boardfit_core.errors import InputError

T = TypeVar("T")

JOURNAL = "journal.json"
_LOCK = ".lock"
_ITERATION = "iteration:"
_ANOTHER_FOLDER = "Give another folder with --out, or leave --out off to get one named after the job."


class _Journal(BaseModel):
    format: Literal[1] = 1
    identity: dict[str, str]
    elapsed_s: float = 0
    has_trained: bool = False
    cautions: list[str] = []
    steps: dict[str, Any] = {}


class RunFolder:
    def __init__(self, path: Path, journal: _Journal, started: float) -> None:
        self.path = path
        self._journal = journal
        self._started = started - journal.elapsed_s

    @property
    def elapsed_s(self) -> float:
        """With the time of earlier attempts, up to their last finished step."""
        return time.monotonic() - self._started

    @property
    def is_finished(self) -> bool:
        return (self.path / RESULT).exists()

    @property
    def iterations(self) -> tuple[Iteration, ...]:
        return tuple(Iteration(**step) for key, step in self._journal.steps.items() if key.startswith(_ITERATION))

    @property
    def cautions(self) -> tuple[str, ...]:
        return tuple(self._journal.cautions)

    def candidate(self, name: str) -> Path:
        return self.path / "candidates" / name

    def scratch(self, name: str) -> Path:
        """A path for a file that the finished run does not need."""
        (self.path / "scratch").mkdir(exist_ok=True)
        return self.path / "scratch" / name

    def remember(self, key: str, kind: type[T], work: Callable[[], T], intact: Callable[[T], bool] | None = None) -> T:
        """Do `work`, unless an earlier attempt finished it.

        `intact` says whether the files it made are as it left them. If not, it is done again, and so is all after it.
        """
        adapter, steps = TypeAdapter(kind), self._journal.steps
        if key in steps and intact and not intact(adapter.validate_python(steps[key])):
            events.emit(
                events.Caution(f"A file of the step `{key}` is damaged or missing, so the run goes on from there.")
            )
            while steps.popitem()[0] != key:
                pass
        if key not in steps:
            value = adapter.dump_python(work(), mode="json")
            steps[key] = value
            self._save()
        return adapter.validate_python(steps[key])

    def log(self, key: str, iteration: Iteration) -> None:
        if _ITERATION + key not in self._journal.steps:
            numbered = iteration.model_copy(update={"number": len(self.iterations) + 1})
            self.remember(_ITERATION + key, Iteration, lambda: numbered)
            events.emit(numbered)
        write_candidates(self.path / "candidates.csv", self.iterations)

    def begin_training(self) -> None:
        """From here on the folder holds work worth keeping, so another job may not take it over."""
        self._journal.has_trained = True
        self._save()

    def tidy(self) -> None:
        shutil.rmtree(self.path / "scratch", ignore_errors=True)
        for partial in self.path.rglob(".partial-*"):
            partial.unlink()

    def _note(self, event: events.Event) -> None:
        if isinstance(event, events.Caution) and event.text not in self._journal.cautions:
            self._journal.cautions.append(event.text)

    def _save(self) -> None:
        self._journal.elapsed_s = self.elapsed_s
        write_text(self.path / JOURNAL, self._journal.model_dump_json())


@contextmanager
def open_run(path: Path, identity: Mapping[str, str], started: float) -> Iterator[RunFolder]:
    """`identity` has a digest of each thing that the results depend on. `started` is by `time.monotonic`."""
    lock = FileLock(path / _LOCK, timeout=0)
    try:
        path.mkdir(parents=True, exist_ok=True)
        if not (path / JOURNAL).exists() and any(not entry.name.startswith(".") for entry in path.iterdir()):
            raise InputError(f"{path} holds files that are not a run's.", remedy=_ANOTHER_FOLDER)
        lock.acquire()
    except Timeout as error:
        raise InputError(f"Another boardfit is running in {path}.", remedy=f"Wait for it. {_ANOTHER_FOLDER}") from error
    except OSError as error:
        raise InputError(
            f"{path} cannot be a run's folder.", cause=error.strerror or "", remedy=_ANOTHER_FOLDER
        ) from error
    try:
        run = RunFolder(path, _journal_for(path, dict(identity)), started)
        if not run.is_finished:
            run._save()
        with events.listening(run._note):
            yield run
    finally:
        lock.release()


def _journal_for(path: Path, identity: dict[str, str]) -> _Journal:
    if not (path / JOURNAL).exists():
        return _Journal(identity=identity)
    try:
        journal = _Journal.model_validate(json.loads((path / JOURNAL).read_bytes()))
    except (ValueError, ValidationError) as error:
        raise InputError(
            f"{path / JOURNAL} is damaged or from a newer boardfit, so this run cannot be resumed.",
            remedy=_ANOTHER_FOLDER,
        ) from error
    changed = [part for part in identity if journal.identity.get(part) != identity[part]]
    finished = (path / RESULT).exists()
    if not changed:
        if journal.steps and not finished:
            events.emit(events.Notice(f"Resuming the run in {path}."))
        return journal
    if finished or journal.has_trained:
        raise InputError(
            f"{path} holds {'a finished' if finished else 'an interrupted'} run of something else.",
            cause=f"What differs: {', '.join(changed)}.",
            remedy=_ANOTHER_FOLDER,
        )
    for folder in ("candidates", "scratch", "stages"):
        shutil.rmtree(path / folder, ignore_errors=True)
    (path / "candidates.csv").unlink(missing_ok=True)
    return _Journal(identity=identity)
