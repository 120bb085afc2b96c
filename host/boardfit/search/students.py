"""The models that a search makes on its way. Each is a snapshot in the run's folder, and a record of its past."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import nn

from boardfit.models import torch_runner
from boardfit.models.snapshots import load_snapshot, save_snapshot, snapshot_plan
from boardfit.scoring import Score
from boardfit.search.context import Search
from boardfit.spec.device import Record
from boardfit.spec.files import sha256
from boardfit.spec.pruning import PruningPlan

ORIGINAL = "original"


class Student(Record):
    name: str
    sha256: str
    parameters: int
    ratio: float = 0
    size: int | None = None
    architecture: int | None = None
    self_taught: bool = False
    """Another architecture that came with weights."""
    work_share: float = 1
    """Its multiplications over the original's."""
    cut_as: "Student | None" = None
    """Itself straight after its last cut, where it has been trained since."""
    trained: bool = False
    ready: bool = True
    """False while it has had neither a refit nor a training since its last cut, or since it was built."""
    skipped: tuple[tuple[tuple[str, ...], str], ...] = ()

    @property
    def is_original(self) -> bool:
        return self.name == ORIGINAL and self.size is None


def snapshot_of(search: Search, name: str) -> Path:
    folder = "stages" if name == ORIGINAL else "candidates"
    return search.run.path / folder / f"{name}.safetensors"


def keep(
    search: Search, name: str, model: nn.Module, plan: PruningPlan, parent: Student | None = None, **changes: Any
) -> Student:
    """Save `model`, whose structure is `plan`. Its record is `parent`'s, with `changes`."""
    past = (dict(parent) if parent else {}) | changes
    path = snapshot_of(search, name)
    save_snapshot(path, model, [plan], search.source(past.get("architecture")))
    parameters = sum(parameter.numel() for parameter in model.parameters())
    return Student.model_validate(past | {"name": name, "sha256": sha256(path), "parameters": parameters})


def is_intact(search: Search, student: Student) -> bool:
    path = snapshot_of(search, student.name)
    return path.exists() and sha256(path) == student.sha256


def once(search: Search, name: str, make: Callable[[], Student]) -> Student:
    return search.run.remember(name, Student, make, lambda student: is_intact(search, student))


def plan_of(search: Search, student: Student) -> PruningPlan:
    return PruningPlan() if student.name == ORIGINAL else snapshot_plan(snapshot_of(search, student.name))


def model_of(search: Search, student: Student) -> nn.Module:
    """A model of the caller's own. What the user froze to train the original is free to learn here."""
    model = search.unpruned(student.architecture)
    if student.name != ORIGINAL:
        model = load_snapshot(snapshot_of(search, student.name), model)
    return model.requires_grad_(True).eval()


def selection_score(search: Search, model: nn.Module, size: int | None, samples: int) -> Score:
    workload = search.at(size)
    return workload.task.scorer.score(torch_runner(model), workload.splits.selection, limit=samples)


def score_of(search: Search, student: Student, samples: int) -> Score:
    """In PyTorch, on the first `samples` of the selection set."""
    key = f"score/{student.name}/{student.size}"
    return search.run.remember(
        key, Score, lambda: selection_score(search, model_of(search, student), student.size, samples)
    )
