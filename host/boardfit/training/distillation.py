"""Learning from a teacher's outputs (Hinton et al., 2015) and its features (FitNets: Romero et al., 2015)."""

import copy
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from boardfit.models import Task, TorchBatch
from boardfit.spec import events
from boardfit.spec.training import DistillationSettings
from boardfit.training import features
from boardfit.training.terms import Term

_RIDGE = 1e-3
_MAX_FIT_ROWS = 8192
_LEAST_STEPS_TO_JUDGE = 20


def _resized(feature: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    if feature.shape[2:] == like.shape[2:]:
        return feature
    return functional.interpolate(feature, like.shape[2:], mode="bilinear")


class Adapter(nn.Module):
    """Maps a student's features to a teacher's width and resolution, and gives the share of variance left over.

    It starts as the least-squares fit on one batch. For channels kept from the teacher that is the identity, and
    the removed ones start as their best guess from those.
    """

    variance: torch.Tensor

    def __init__(self, ours: torch.Tensor, theirs: torch.Tensor) -> None:
        super().__init__()
        x, y = (each.float().movedim(1, -1).flatten(0, 2) for each in (_resized(ours, theirs), theirs))
        stride = len(x) // _MAX_FIT_ROWS | 1
        x, y = x[::stride], y[::stride]
        centred = x - x.mean(0)
        gram = centred.T @ centred
        # With few rows for each channel, a weak ridge would fit the noise.
        ridge = (_RIDGE + (x.shape[1] / len(x)) ** 2) * gram.diagonal().mean() + 1e-8
        weight = torch.linalg.solve(gram + ridge * torch.eye(len(gram), device=x.device), centred.T @ y).T
        self.weight = nn.Parameter(weight.contiguous())
        self.bias = nn.Parameter(y.mean(0) - weight @ x.mean(0))
        self.register_buffer("variance", y.var(0, correction=0).mean().clamp_min(1e-8))

    def forward(self, ours: torch.Tensor, theirs: torch.Tensor) -> torch.Tensor:
        guess = functional.linear(_resized(ours, theirs).movedim(1, -1), self.weight, self.bias)
        return functional.mse_loss(guess, theirs.movedim(1, -1)) / self.variance


class Distillation(Term):
    """Works on its own copy of `teacher`, so the caller's keeps its mode and its BatchNorm statistics."""

    feature_weight: torch.Tensor

    def __init__(self, teacher: nn.Module, task: Task, settings: DistillationSettings) -> None:
        super().__init__()
        # In a tuple, the teacher is no submodule: it is neither trained nor saved.
        self._teacher = (copy.deepcopy(teacher).eval().requires_grad_(False),)
        self._task = task
        self._settings = settings
        self._pairs: list[tuple[features.Tap, features.Tap]] = []
        self._ours: dict[str, Any] = {}
        self._theirs: dict[str, Any] = {}
        self._recent: list[torch.Tensor] = []
        self._output_losses: list[float] = []
        self.label_weight = 1 - settings.output_weight
        self.adapters = nn.ModuleList()
        weight = task.feature_weight if settings.feature_weight is None else settings.feature_weight
        self.register_buffer("feature_weight", torch.tensor(weight))

    @property
    def boundaries(self) -> list[tuple[str, str]]:
        """The student's and the teacher's module at each place where features are compared."""
        return [(ours.name, theirs.name) for ours, theirs in self._pairs]

    @contextmanager
    def attached(self, model: nn.Module, batch: TorchBatch) -> Iterator[None]:
        device = batch.inputs[0].device
        (teacher,) = self._teacher
        teacher.to(device)
        for module in teacher.modules():
            if isinstance(module, nn.Conv2d):
                module.to(memory_format=torch.channels_last)
        if self._settings.feature_weight != 0:
            few = tuple(tensor[:2] for tensor in batch.inputs)
            self._pairs = features.pairs(model, features.taps(model, few), teacher, features.taps(teacher, few))
        with ExitStack() as stack:
            for side, (network, seen) in enumerate(((model, self._ours), (teacher, self._theirs))):
                stack.enter_context(features.recording(network, [p[side] for p in self.boundaries], seen.__setitem__))
            if self._pairs:
                with torch.no_grad():
                    model.eval()(*batch.inputs)
                    teacher(*batch.inputs)
                    self.adapters = nn.ModuleList(Adapter(*maps) for maps in self._maps())
            self.to(device)
            yield
        self._ours.clear()
        self._theirs.clear()

    def loss(self, model: nn.Module, batch: TorchBatch, outputs: Any) -> torch.Tensor:
        with torch.no_grad():
            wanted = self._task.teach(self._teacher[0], batch)
        on_outputs = self._task.distillation_loss(outputs, wanted, self._settings.temperature).float()
        # Without labels the outputs are all there is to learn from, whatever their weight.
        on_outputs = on_outputs * (1 if batch.targets is None else self._settings.output_weight)
        if not self._pairs:
            return on_outputs
        left_over = [adapter(*maps) for adapter, maps in zip(self.adapters, self._maps(), strict=True)]
        on_features = self.feature_weight * torch.stack(left_over).sum()
        self._recent.append(torch.stack([on_outputs, on_features]).detach())
        return on_outputs + on_features

    def review(self) -> None:
        if len(self._recent) < _LEAST_STEPS_TO_JUDGE:
            return
        on_outputs, on_features = torch.stack(self._recent).mean(0).tolist()
        self._recent.clear()
        self._output_losses.append(on_outputs)
        # The first tenth is left out: the loss rises there with the learning rate.
        stalled = len(self._output_losses) >= 4 and on_outputs >= self._output_losses[1]
        if stalled and on_features > on_outputs > 0:
            self.feature_weight = self.feature_weight / 2
            del self._output_losses[:-2]
            weight = float(self.feature_weight)
            events.emit(events.Notice(f"The feature loss was stalling the training, so its weight is now {weight:g}."))

    def _maps(self) -> list[tuple[torch.Tensor, torch.Tensor]]:
        return [(a.as_map(self._ours[a.name]), b.as_map(self._theirs[b.name])) for a, b in self._pairs]
