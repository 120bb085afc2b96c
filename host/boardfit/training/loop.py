"""The one training loop. Distillation, sparsity and quantization-aware training all run through it."""

import copy
import itertools
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import torch
from torch import nn

from boardfit.models import Task, TorchBatch
from boardfit.spec import events
from boardfit.training.checkpoint import Checkpoint, Position
from boardfit.training.hardware import compute_dtype, training_device
from boardfit.training.heap import reusing_memory
from boardfit.training.optimizer import Optimizer
from boardfit.training.schedule import Schedule
from boardfit.training.team import ALONE, Team
from boardfit.training.terms import Term
from boardfit_core.errors import InputError

_MAX_DIVERGENCES = 3
_SAVE_EVERY_S = 60


def train(
    model: nn.Module,
    batches: Iterable[TorchBatch],
    task: Task,
    schedule: Schedule,
    terms: Sequence[Term] = (),
    *,
    checkpoint: Path | None = None,
    title: str = "Training",
    team: Team = ALONE,
) -> nn.Module:
    """Return a trained copy of `model`, in eval mode and on the device that `model` is on.

    `batches` is gone through as often as the schedule needs. Given `checkpoint`, the state is saved there every
    minute, and a later call carries on from it. Every rank of `team` makes this call, each with batches of its own.
    """
    started = time.monotonic()
    home = next(model.parameters()).device
    device = training_device(schedule.settings)
    dtype = compute_dtype(device, schedule.settings)
    student = _laid_out(copy.deepcopy(model).to(device), torch.channels_last)
    if not any(parameter.requires_grad for parameter in student.parameters()):
        student.requires_grad_(True)
    stream = (batch.to(device) for batch in _endless(batches))
    first = next(stream)

    with reusing_memory(), ExitStack() as stack:
        for term in terms:
            stack.enter_context(term.attached(student, first))
        trained = _Objective(student, task, terms).train()
        for module in student.modules() if schedule.keeps_statistics else ():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.eval()
        loss_of = team.synchronized(trained)
        optimizer = Optimizer(trained, schedule.settings, torch.bfloat16 if dtype == torch.bfloat16 else torch.float32)
        scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)
        saved = Checkpoint(trained, optimizer, checkpoint if team.leads else None)
        at = saved.resume(team)
        started -= at.seconds
        report = stack.enter_context(events.progress(title, 1))
        mean_loss = math.nan

        for batch in itertools.chain([first], stream):
            seconds = team.mean(time.monotonic() - started)
            done = schedule.done(at.steps, seconds)
            if done >= 1:
                break
            with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
                loss = loss_of(batch)
            if not math.isfinite(value := team.mean(loss.item())):
                at = _recover(saved, at)
                continue
            if int(done * 10) > at.tenths or seconds > saved.position.seconds + _SAVE_EVERY_S:
                # A finite loss has just shown these weights to be sound.
                for term in terms if int(done * 10) > at.tenths else ():
                    term.review()
                at = at._replace(tenths=int(done * 10), seconds=seconds)
                saved.keep(at)
            optimizer.set_rate(schedule.rate_at(done, at.steps) * 0.5**at.divergences)
            scaler.scale(loss).backward()
            for part in optimizer.parts:
                scaler.step(part)
            scaler.update()
            trained.zero_grad()
            at = at._replace(steps=at.steps + 1)
            mean_loss = value if math.isnan(mean_loss) else 0.95 * mean_loss + 0.05 * value
            report(done, f"step {at.steps}, loss {mean_loss:.3f}")
        if not all(parameter.isfinite().all() for parameter in student.parameters()):
            saved.restore()
        # Each rank's last batch has moved its own BatchNorm statistics.
        if team.size > 1:
            student.load_state_dict(team.share({key: value.cpu() for key, value in student.state_dict().items()}))
    return _laid_out(student, torch.contiguous_format).to(home).eval()


class _Objective(nn.Module):
    """All that is trained, as one module from a batch to its loss: DistributedDataParallel wraps one call."""

    def __init__(self, model: nn.Module, task: Task, terms: Sequence[Term]) -> None:
        super().__init__()
        self.parts = nn.ModuleList([model, *terms])
        self._given = model, task, terms

    def forward(self, batch: TorchBatch) -> torch.Tensor:
        model, task, terms = self._given
        outputs, own = task.step(model, batch)
        if own is None and not terms:
            raise InputError(
                "These batches have no labels to learn from.", remedy="Give labels, or distil from a teacher."
            )
        parts = [term.loss(model, batch, outputs) for term in terms]
        if own is not None:
            parts.append(own * math.prod(term.label_weight for term in terms))
        return torch.stack([part.float() for part in parts]).sum()


def _recover(saved: Checkpoint, at: Position) -> Position:
    if at.divergences == _MAX_DIVERGENCES:
        raise InputError(
            f"The training loss turned NaN or infinite at step {at.steps + 1}.",
            cause=f"Going back and halving the learning rate did not help, {_MAX_DIVERGENCES} times over.",
            remedy="Check the labels, the normalization and the task's loss. "
            "Then try a lower `training.learning_rate`, or `training.mixed_precision: false`.",
        )
    events.emit(events.Caution("The loss turned NaN or infinite. Going back, at half the learning rate."))
    saved.restore()
    return at._replace(divergences=at.divergences + 1)


def _endless(batches: Iterable[TorchBatch]) -> Iterator[TorchBatch]:
    while True:
        empty = True
        for batch in batches:
            empty = False
            yield batch
        if empty:
            raise InputError(
                "The training data gave no batches.",
                remedy="Pass a DataLoader or a list that is not empty. A generator can be read only once.",
            )


def _laid_out(model: nn.Module, layout: torch.memory_format) -> nn.Module:
    for parameter in model.parameters():
        if parameter.ndim == 4:
            parameter.data = parameter.data.clone(memory_format=layout)
    return model
