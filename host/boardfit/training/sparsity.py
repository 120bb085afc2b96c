"""Network slimming's sparsity training: an L1 penalty on BatchNorm's gammas (Liu et al., 2017)."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from boardfit.models import Task, TorchBatch
from boardfit.spec import events
from boardfit.spec.training import SparsitySettings
from boardfit.training.loop import train
from boardfit.training.schedule import Schedule
from boardfit.training.team import ALONE, Team
from boardfit.training.terms import Term
from boardfit_core.errors import InputError

_PARTS = 4
_LEAST_SHRINKAGE = 0.02


def gammas(model: nn.Module) -> list[torch.Tensor]:
    norms = (module for module in model.modules() if isinstance(module, nn.modules.batchnorm._BatchNorm))
    return [norm.weight for norm in norms if norm.weight is not None]


def _mean_gamma(model: nn.Module) -> float:
    return float(torch.cat(gammas(model)).detach().abs().mean())


class GammaPenalty(Term):
    def __init__(self, penalty: float) -> None:
        super().__init__()
        self._penalty = penalty

    def loss(self, model: nn.Module, batch: TorchBatch, outputs: Any) -> torch.Tensor:
        return self._penalty * torch.cat(gammas(model)).float().abs().sum()


def make_sparse(
    model: nn.Module,
    batches: Iterable[TorchBatch],
    task: Task,
    schedule: Schedule,
    settings: SparsitySettings,
    drop_of: Callable[[nn.Module], float],
    terms: Iterable[Term] = (),
    team: Team = ALONE,
) -> nn.Module:
    """Train in four parts, and correct the penalty after each.

    `drop_of` gives the points that a model has lost. A part that loses too many is undone.
    Only the first rank of `team` asks it.
    """
    if not gammas(model):
        raise InputError(
            "This model has no trainable BatchNorm layer, so sparsity training has nothing to act on.",
            remedy="Leave out `sparsity`, and prune with the default criterion, `loss`.",
        )
    part = replace(
        schedule,
        steps=schedule.steps and max(1, schedule.steps // _PARTS),
        seconds=schedule.seconds and schedule.seconds / _PARTS,
    )
    penalty, too_high, at_first = settings.penalty, float("inf"), _mean_gamma(model)
    for number in range(1, _PARTS + 1):
        title = f"Sparsity training {number}/{_PARTS}"
        sparser = train(model, batches, task, part, [GammaPenalty(penalty), *terms], title=title, team=team)
        said = f"With a penalty of {penalty:.2g}"
        if (drop := team.share(drop_of(sparser) if team.leads else 0.0)) > settings.tolerated_drop:
            too_high, penalty = penalty, penalty / 3
            events.emit(events.Notice(f"{said} the score fell {drop:.1f} points. Going back, with {penalty:.2g}."))
            continue
        if _mean_gamma(sparser) > (1 - _LEAST_SHRINKAGE) * _mean_gamma(model) and number < _PARTS:
            penalty = min(10 * penalty, (penalty * too_high) ** 0.5)
            events.emit(events.Notice(f"{said} the gammas did not move. Raising it to {penalty:.2g}."))
        model = sparser
    shrinkage = 1 - _mean_gamma(model) / at_first
    if shrinkage < _LEAST_SHRINKAGE:
        remedy = "Train for more epochs, or prune with the `loss` criterion."
        events.emit(
            events.Caution(f"Sparsity training did not move the gammas, so they rank channels poorly. {remedy}")
        )
    else:
        events.emit(events.Notice(f"Sparsity training shrank the gammas by {shrinkage:.0%} on average."))
    return model
