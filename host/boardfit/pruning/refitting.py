"""Refits a pruned model to the original, layer by layer, in one forward sweep (after He, Zhang and Sun, 2017).

The original runs first, a batch at a time, and leaves a sample of each layer's outputs. The pruned model then runs on
all the images at once, and each layer is fitted just before it runs, so it sees and mends the errors before it.
"""

import copy
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from boardfit.models.batches import TorchBatch
from boardfit.models.surgery import named_tensors, twin
from boardfit.pruning.cutting import Pruned
from boardfit.pruning.passes import LayerCall, LayerCalls, Pace, as_rows, fastest_pace, first_images, some_rows
from boardfit.pruning.regression import Fit, fit, patches
from boardfit.pruning.tape import Tape, record
from boardfit.pruning.wiring import Wiring, wirings
from boardfit.spec.events import progress

MEMORY_BYTES = 3 * 2**30
"""What the sweep's activations may take. Where the images are large, fewer of them are used."""
MOST_COLUMNS = 8192
ROWS_PER_COLUMN = 24
FEWEST_ROWS, MOST_ROWS = 8192, 32768
DEPTHWISE = True
CHUNK = 32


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
    student, teacher = twin(model), twin(original)
    stream = first_images(batches, images)
    first = next(stream)
    example = Pace(next(student.parameters()).device).placed(TorchBatch(tuple(t[:1] for t in first.inputs))).inputs
    tape = record(student, example)
    layers = {name: wiring for name, wiring in wirings(tape).items() if not wiring.chosen}
    pace = fastest_pace(student, example, _rough_macs(tape))
    largest = max(math.prod(value.shape) for op in tape.ops for value in op.outputs if value.from_input)
    images = min(images, max(1, MEMORY_BYTES // (4 * largest * pace.dtype.itemsize)))
    inputs = _stacked(first_images(chain([first], stream), images), images)
    with progress("Refitting", 2) as report, torch.no_grad():
        aims = _teach(teacher.to(pace.device), named_tensors(student), layers, pruned, inputs, pace)
        report(1)
        with pace.casting():
            _Sweep(student, layers, aims, pace.dtype).run(pace.placed(TorchBatch(inputs)).inputs)
        report(2)
    return replace(pruned, model=model)


def _rough_macs(tape: Tape) -> int:
    ops = [op for op in tape.ops if op.name.startswith(("conv", "linear"))]
    return sum(math.prod(op.outputs[0].shape) * math.prod(op.args["weight"].shape[1:]) for op in ops)


def _stacked(batches: Iterable[TorchBatch], images: int) -> tuple[Tensor, ...]:
    """Batches whose images are not the size of the first are left out."""
    parts = [batch.inputs for batch in batches]
    alike = [part for part in parts if [t.shape[1:] for t in part] == [t.shape[1:] for t in parts[0]]]
    return tuple(torch.cat(tensors)[:images] for tensors in zip(*alike, strict=True))


class _Follower:
    """A model run with its layers' calls in hand, and the shortcuts that they are about to be added to."""

    def __init__(self, model: nn.Module, layers: Mapping[str, Wiring]) -> None:
        self.model, self.layers = model, layers
        self.tensors = named_tensors(model)
        self.mode = LayerCalls({name: self.tensors[name] for name in layers if name in self.tensors}, self._handle)
        self.runs: Counter[str] = Counter()
        self.sources: dict[str, Tensor] = {}
        self.early = False
        self.done: set[str] = set()
        for source in {wiring.shortcut.source for wiring in layers.values() if wiring.shortcut}:
            model.get_submodule(source).register_forward_pre_hook(partial(self._hold, source))

    def _hold(self, source: str, module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        self.sources[source] = inputs[0]

    def _handle(self, call: LayerCall) -> Tensor:
        if call.transposed or call.weight in self.done:
            return call.run(call.input)
        if self.early:
            self.done.add(call.weight)
        self.runs[call.weight] += 1
        return self.visit(call, self.runs[call.weight] - 1)

    def visit(self, call: LayerCall, run: int) -> Tensor:
        raise NotImplementedError

    def run(self, inputs: tuple[Tensor, ...]) -> None:
        self.runs.clear()
        self.done.clear()
        with self.mode:
            self.model(*inputs)

    def shortcut(self, call: LayerCall) -> Tensor | None:
        """A shortcut with a layer of its own is run ahead of its turn."""
        shortcut = self.layers[call.weight].shortcut
        if not shortcut or shortcut.source not in self.sources or self.early:
            return None
        value = self.sources[shortcut.source]
        if shortcut.through:
            self.early = True
            with self.mode:
                value = self.model.get_submodule(shortcut.through)(value.clone())
            self.early = False
        del self.sources[shortcut.source]
        return as_rows(value, call.axis)

    def affine(self, call: LayerCall) -> tuple[Tensor, Tensor]:
        """The scale and shift of the BatchNorm after the layer."""
        name = self.layers[call.weight].norm
        if name is None:
            ones = torch.ones(len(call.arguments["weight"]), device=call.input.device)
            return ones, torch.zeros_like(ones)
        norm: Any = self.model.get_submodule(name)
        scale = norm.weight.float() / (norm.running_var.float() + norm.eps).sqrt()
        return scale, norm.bias - norm.running_mean * scale


def _teach(
    teacher: nn.Module,
    student: Mapping[str, Tensor],
    layers: Mapping[str, Wiring],
    pruned: Pruned,
    inputs: tuple[Tensor, ...],
    pace: Pace,
) -> dict[tuple[str, int], _Aim]:
    aims: dict[tuple[str, int], _Aim] = defaultdict(_Aim)
    random = torch.Generator().manual_seed(0)
    kept = {name: torch.tensor(axes[0], device=pace.device) for name, axes in pruned.plan.kept.items() if 0 in axes}

    class Teacher(_Follower):
        def visit(self, call: LayerCall, run: int) -> Tensor:
            output = call.run(call.input)
            shortcut = self.shortcut(call)
            weight = student[call.weight]
            if weight[0].numel() > MOST_COLUMNS or (not DEPTHWISE and weight.shape[1] == 1):
                return output
            every = as_rows(output, call.axis)
            limit = min(
                max(ROWS_PER_COLUMN * weight[0].numel(), FEWEST_ROWS // (4 if weight.shape[1] == 1 else 1)), MOST_ROWS
            )
            rows = some_rows(len(every), -(-limit * len(chunk[0]) // len(inputs[0])), random, every.device)
            scale, shift = self.affine(call)
            wanted = every[rows] * scale + shift + (0 if shortcut is None else shortcut[rows])
            aim = aims[call.weight, run]
            aim.rows.append(rows + aim.positions)
            aim.wanted.append(wanted[:, kept[call.weight]] if call.weight in kept else wanted)
            aim.positions += len(every)
            aim.leading += len(output)
            aim.size = tuple(output.movedim(call.axis, -1).shape[1:-1])
            return output

    follower = Teacher(teacher, layers)
    for chunk in zip(*(tensor.split(CHUNK) for tensor in inputs), strict=True):
        with pace.casting():
            follower.run(pace.placed(TorchBatch(chunk)).inputs)
    return dict(aims)


class _Sweep(_Follower):
    def __init__(
        self, model: nn.Module, layers: Mapping[str, Wiring], aims: dict[tuple[str, int], _Aim], dtype: torch.dtype
    ) -> None:
        super().__init__(model, layers)
        self.aims, self.dtype = aims, dtype
        self.earlier: dict[str, tuple[Tensor, Tensor]] = {}

    def visit(self, call: LayerCall, run: int) -> Tensor:
        shortcut = self.shortcut(call)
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
        level = shift + scale * (0 if bias is None else bias)
        folded = (weight.flatten(2).mT if weight.ndim > 2 else weight).flatten(1) * scale[:, None]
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
