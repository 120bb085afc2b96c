"""A search's trainings as orders, which the first rank hands to the others. They need no folder in common."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from torch import nn

from boardfit.models.surgery import apply_plan
from boardfit.search.setting import Setting
from boardfit.spec.device import Record
from boardfit.spec.pruning import PruningPlan
from boardfit.spec.training import DistillationSettings, SparsitySettings
from boardfit.training import Schedule, train
from boardfit.training.sparsity import make_sparse
from boardfit_core.errors import InputError


class Manner(Record):
    """How a student is distilled. `rate` multiplies the job's learning rate."""

    rate: float = 1
    keeps_statistics: bool = False
    distillation: DistillationSettings


@dataclass(frozen=True)
class Lesson:
    """A distillation or, given `sparsity`, sparsity training. `name` seeds the order of its images."""

    name: str
    schedule: Schedule
    distillation: DistillationSettings
    size: int | None
    architecture: int | None
    plan: PruningPlan
    title: str = ""
    sparsity: SparsitySettings | None = None


def lead(
    setting: Setting,
    lesson: Lesson,
    model: nn.Module,
    *,
    checkpoint: Path | None = None,
    drop_of: Callable[[nn.Module], float] = lambda _: 0.0,
) -> nn.Module:
    setting.team.share((lesson, model.state_dict()))
    return _take(setting, lesson, model, checkpoint, drop_of)


def follow(setting: Setting) -> None:
    """Train with the first rank until it dismisses the others."""
    while order := setting.team.share(None):
        lesson, weights = order
        model = apply_plan(setting.unpruned(lesson.architecture), lesson.plan)
        model.load_state_dict(weights)
        _take(setting, lesson, model.requires_grad_(True), None, lambda _: 0.0)


def dismiss(setting: Setting) -> None:
    setting.team.share(None)


def check_alike(setting: Setting) -> None:
    """Paths and file times differ between hosts, so the data is compared by its labels."""
    if setting.team.size == 1:
        return
    workload, job = setting.workload, setting.job
    ours = {
        "model": workload.model_digest,
        "data": (workload.splits.train.strata().tolist(), workload.splits.preprocess, job.data.augment),
        "job": (job.training, len(job.architectures)),
    }
    theirs = setting.team.share(ours)
    if differing := [part for part in ours if ours[part] != theirs[part]]:
        raise InputError(
            f"Rank {setting.team.rank} has another {' and '.join(differing)} than the first rank.",
            remedy="Give every host the same job, weights and images.",
        )


def _take(
    setting: Setting, lesson: Lesson, model: nn.Module, checkpoint: Path | None, drop_of: Callable[[nn.Module], float]
) -> nn.Module:
    workload, team = setting.workload, setting.team
    given = model, setting.training_batches(lesson.size, lesson.name), workload.task, lesson.schedule
    terms = [] if lesson.sparsity and workload.splits.train.labelled else [setting.distillation(lesson.distillation)]
    if lesson.sparsity:
        return make_sparse(*given, lesson.sparsity, drop_of, terms, team)
    return train(*given, terms, checkpoint=checkpoint, title=lesson.title, team=team)
