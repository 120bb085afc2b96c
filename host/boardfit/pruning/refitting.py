"""Refits a pruned model to the original, layer by layer, in one forward sweep (after He, Zhang and Sun, 2017).

The original runs first, a batch at a time, and leaves a sample of each layer's outputs. The pruned model then runs on
all the images at once, and each layer is fitted just before it runs, so it sees and mends the errors before it.
"""

import copy
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from boardfit.models.batches import TorchBatch, first_images
from boardfit.models.surgery import named_tensors, twin
from boardfit.pruning.cutting import Pruned
from boardfit.pruning.following import Follower
from boardfit.pruning.passes import (
    LayerCall,
    Pace,
    as_rows,
    fastest_pace,
    on_device_of,
    some_rows,
)
from boardfit.pruning.regression import Fit, fit, patches
from boardfit.pruning.tape import Tape, record
from boardfit.pruning.wiring import Wiring, wirings
from boardfit.spec.events import progress

MEMORY_BYTES = 3 * 2**30
"""What the sweep's activations may take. Where the images are large, fewer of them are used."""
MOST_COLUMNS = 8192
ROWS_PER_COLUMN = 24
FEWEST_ROWS, MOST_ROWS = 8192, 32768
CHUNK_VALUES = 32 * 3 * 160 * 160
"""The input values that the original takes at a time."""


@dataclass
class _Aim:
    """What one run of a layer should give, at a sample of its positions."""

    rows: list[Tensor] = field(default_factory=list)
    wanted: list[Tensor] = field(default_factory=list)
    """After its BatchNorm and shortcut."""
    positions: int = 0
    leading: int = 0
    size: tuple[int, ...] = ()
    """The output's other axes, but for the channels."""


def refit(pruned: Pruned, original: nn.Module, batches: Iterable[TorchBatch], *, images: int = 512) -> Pruned:
    """`original` is the model that `pruned.plan` starts from. Labels are not needed."""
    if not images:
        return pruned
    model = copy.deepcopy(pruned.model)
    student = twin(model)
    stream = first_images(batches, images)
    first = next(stream)
    example = on_device_of(student, [tensor[:1] for tensor in first.inputs])
    tape = record(student, example)
    layers = {name: wiring for name, wiring in wirings(tape).items() if not wiring.chosen}
    pace = fastest_pace(student, example, _rough_macs(tape))
    largest = max(math.prod(value.shape) for op in tape.ops for value in op.outputs if value.from_input)
    images = min(images, max(1, MEMORY_BYTES // (4 * largest * pace.dtype.itemsize)))
    inputs = _stacked(first_images(chain([first], stream), images), images)
    teacher = _Teacher(twin(original).to(pace.device), layers, pruned)
    with progress("Refitting", 2 * len(inputs[0])) as report, torch.no_grad(), pace.casting():
        teacher.teach(inputs, pace, report)
        _Sweep(student, teacher, pace.dtype).run(pace.placed(TorchBatch(inputs)).inputs)
        report(2 * len(inputs[0]))
    return replace(pruned, model=model)


def _rough_macs(tape: Tape) -> int:
    ops = [op for op in tape.ops if op.name.startswith(("conv", "linear"))]
    return sum(math.prod(op.outputs[0].shape) * math.prod(op.args["weight"].shape[1:]) for op in ops)


def _stacked(batches: Iterable[TorchBatch], images: int) -> tuple[Tensor, ...]:
    """Batches whose images are not the size of the first are left out."""
    parts = [batch.inputs for batch in batches]
    alike = [part for part in parts if [t.shape[1:] for t in part] == [t.shape[1:] for t in parts[0]]]
    return tuple(torch.cat(tensors)[:images] for tensors in zip(*alike, strict=True))


class _Teacher(Follower):
    """Runs the original, and samples each layer's outputs in the channels that the pruned model kept."""

    def __init__(self, model: nn.Module, layers: Mapping[str, Wiring], pruned: Pruned) -> None:
        super().__init__(model, layers)
        self.kept = {name: list(axes[0]) for name, axes in pruned.plan.kept.items() if 0 in axes}
        self.columns = {
            name: tensor[0].numel() for name, tensor in named_tensors(pruned.model).items() if name in layers
        }
        self.random = torch.Generator().manual_seed(0)
        self.aims: dict[tuple[str, int], _Aim] = {}
        self.share = 1.0

    def teach(self, inputs: tuple[Tensor, ...], pace: Pace, report: Callable[[float], None]) -> None:
        size = max(1, CHUNK_VALUES // inputs[0][0].numel())
        for number, chunk in enumerate(zip(*(tensor.split(size) for tensor in inputs), strict=True)):
            self.share = len(chunk[0]) / len(inputs[0])
            self.run(pace.placed(TorchBatch(chunk)).inputs)
            report(number * size + len(chunk[0]))

    def visit(self, call: LayerCall, run: int, shortcut: Tensor | None) -> Tensor:
        output = call.run(call.input)
        columns = self.columns[call.weight]
        # Refitting a depthwise layer gains nothing: the layer after it can mend all that it could.
        if columns > MOST_COLUMNS or 1 < call.arguments.get("groups", 1) == call.input.shape[1]:
            return output
        every = as_rows(output, call.axis)
        limit = min(max(ROWS_PER_COLUMN * columns, FEWEST_ROWS), MOST_ROWS)
        rows = some_rows(len(every), math.ceil(limit * self.share), self.random, every.device)
        scale, shift = self.affine(call)
        wanted = (every[rows] * scale + shift + (0 if shortcut is None else shortcut[rows])).float()
        aim = self.aims.setdefault((call.weight, run), _Aim())
        aim.rows.append(rows + aim.positions)
        aim.wanted.append(wanted[:, self.kept[call.weight]] if call.weight in self.kept else wanted)
        aim.positions += len(every)
        aim.leading += len(output)
        aim.size = tuple(output.movedim(call.axis, -1).shape[1:-1])
        return output


class _Sweep(Follower):
    """Runs the pruned model, and fits each layer before it runs."""

    def __init__(self, model: nn.Module, teacher: _Teacher, dtype: torch.dtype) -> None:
        super().__init__(model, teacher.layers)
        self.aims, self.dtype = teacher.aims, dtype
        self.earlier: dict[str, tuple[Tensor, Tensor]] = {}

    def visit(self, call: LayerCall, run: int, shortcut: Tensor | None) -> Tensor:
        aim = self.aims.pop((call.weight, run), None)
        # Rows line up between the two models only where the batch is on the first axis.
        if aim and aim.positions and aim.leading == len(call.input):
            with torch.autocast(call.input.device.type, enabled=False):
                self._refit(call, run, aim, shortcut)
        return call.run(call.input)

    def _refit(self, call: LayerCall, run: int, aim: _Aim, shortcut: Tensor | None) -> None:
        wiring, weight, bias = self.layers[call.weight], call.arguments["weight"], call.arguments.get("bias")
        rows, groups = torch.cat(aim.rows), call.arguments.get("groups", 1)
        inputs, wanted = patches(call, rows, aim.size), torch.cat(aim.wanted)
        floor = torch.zeros_like(wanted) if shortcut is None else -shortcut[rows].float()
        wanted += floor
        # A layer that runs several times, such as a detector's head, is fitted to all its runs so far.
        if earlier := self.earlier.pop(call.weight, None):
            inputs, wanted = torch.cat([earlier[0], inputs]), torch.cat([earlier[1], wanted])
        if (call.weight, run + 1) in self.aims:
            self.earlier[call.weight] = inputs.clone(), wanted

        def by_group(matrix: Tensor) -> Tensor:
            return matrix.view(len(matrix), groups, -1).transpose(0, 1)

        scale, shift = self.affine(call)
        level = shift + scale * (0 if bias is None else bias.float())
        folded = (weight.flatten(2).mT if weight.ndim > 2 else weight).flatten(1).float() * scale[:, None]
        columns = inputs.unflatten(2, (groups, -1)).permute(2, 0, 1, 3).flatten(2).contiguous()
        found = fit(
            columns.to(self.dtype if groups == 1 else torch.float32),
            by_group(wanted),
            folded.view(groups, -1, folded.shape[1]).mT,
            by_group(level[None]) if wiring.norm or wiring.bias else None,
            by_group(floor) if wiring.rectified else None,
        )
        if found.weight.isfinite().all():
            self._store(wiring, weight, bias, found)

    def _store(self, wiring: Wiring, weight: Tensor, bias: Tensor | None, found: Fit) -> None:
        rows = found.weight.mT.reshape(len(weight), -1, weight.shape[1]).mT.reshape(len(weight), -1)
        if wiring.norm is None:
            weight.copy_(rows.view_as(weight))
            if bias is not None:
                bias.copy_(found.bias.ravel())
            return
        # The BatchNorm is set to the statistics of the fit, so that it does the same once training starts.
        norm: Any = self.model.get_submodule(wiring.norm)
        before, after = weight.flatten(1).float().norm(dim=1), rows.norm(dim=1)
        scale = torch.where((before > 1e-12) & (after > 1e-12), after / before, 1) * torch.where(norm.weight < 0, -1, 1)
        mean, variance = found.mean.ravel(), found.variance.ravel()
        weight.copy_((rows / scale[:, None]).view_as(weight))
        norm.running_mean.copy_((mean - found.bias.ravel()) / scale + (0 if bias is None else bias))
        norm.running_var.copy_(variance / scale**2)
        norm.weight.copy_(scale * (norm.running_var + norm.eps).sqrt())
        norm.bias.copy_(mean)
