"""Training as single calls, on a user's own model and loader. Each returns a new model."""

import math
from collections.abc import Callable, Iterable, Sized
from typing import Any

from torch import nn

from boardfit.models import Classification, Task, as_batches
from boardfit.spec.settings import parse
from boardfit.spec.training import DistillationSettings, SparsitySettings, TrainingSettings
from boardfit.training.distillation import Distillation
from boardfit.training.loop import train
from boardfit.training.schedule import Schedule
from boardfit.training.sparsity import make_sparse
from boardfit.training.team import joined
from boardfit_core.errors import InputError


def finetune(
    model: nn.Module,
    *,
    data: Iterable[Any],
    epochs: float | None = None,
    minutes: float | None = None,
    task: Task | None = None,
    **training: Any,
) -> nn.Module:
    """Train on the labels, for `epochs` or `minutes`, whichever ends first.

    `data` yields `(inputs, targets)`. Other keywords are those of the job file's `training` section.
    """
    schedule = schedule_for(data, epochs, minutes, training)
    return train(model, as_batches(data), task or Classification(), schedule, team=joined())


def distill(
    student: nn.Module,
    *,
    teacher: nn.Module,
    data: Iterable[Any],
    epochs: float | None = None,
    minutes: float | None = None,
    task: Task | None = None,
    **settings: Any,
) -> nn.Module:
    """Train `student` on the teacher's outputs and features, and on the labels if `data` has any.

    Other keywords are those of the job file's `distillation` and `training` sections.
    """
    own = {key: settings.pop(key) for key in DistillationSettings.model_fields if key in settings}
    task = task or Classification()
    term = Distillation(teacher, task, parse(DistillationSettings, own, origin="The call"))
    schedule = schedule_for(data, epochs, minutes, settings)
    return train(student, as_batches(data), task, schedule, [term], title="Distilling", team=joined())


def sparsify(
    model: nn.Module,
    *,
    data: Iterable[Any],
    epochs: float | None = None,
    minutes: float | None = None,
    penalty: float = 1e-4,
    score: Callable[[nn.Module], float] | None = None,
    tolerated_drop: float = 2.0,
    task: Task | None = None,
    **training: Any,
) -> nn.Module:
    """Train with an L1 penalty on BatchNorm's gammas, to prune with `criterion="gamma"` afterwards.

    The penalty is raised while the gammas do not move. Given `score`, a model's accuracy in points, it is lowered
    when that falls by more than `tolerated_drop`.
    """
    settings = parse(SparsitySettings, {"penalty": penalty, "tolerated_drop": tolerated_drop}, origin="The call")
    schedule = schedule_for(data, epochs, minutes, training)
    before = score(model) if score else 0.0

    def drop_of(sparser: nn.Module) -> float:
        return before - score(sparser) if score else 0.0

    return make_sparse(model, as_batches(data), task or Classification(), schedule, settings, drop_of, team=joined())


def schedule_for(
    data: Iterable[Any], epochs: float | None, minutes: float | None, training: dict[str, Any]
) -> Schedule:
    settings = parse(TrainingSettings, {"epochs": epochs, **training}, origin="The call")
    if "batch_size" in training:
        raise InputError("`batch_size` has no effect on your own loader.", remedy="Set it on the loader.")
    if (epochs is None and minutes is None) or (minutes is not None and not minutes > 0):
        raise InputError("The training has no length.", remedy="Give `epochs`, `minutes` or both, above zero.")
    if epochs is None:
        return Schedule(settings, None, minutes and 60 * minutes)
    if not isinstance(data, Sized):
        raise InputError("`data` has no length, so epochs cannot be counted.", remedy="Give `minutes` instead.")
    return Schedule(settings, max(1, math.ceil(epochs * len(data))), minutes and 60 * minutes)
