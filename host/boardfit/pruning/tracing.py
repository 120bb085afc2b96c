"""Finds what can be cut from a model, and proves it with a trial cut before anything relies on it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from boardfit.models.batches import tensors_in
from boardfit.models.surgery import named_tensors, twin
from boardfit.pruning.flow import Flow
from boardfit.pruning.graph import ChannelGraph
from boardfit.pruning.groups import Group, Skipped, find_groups
from boardfit.pruning.identities import Label
from boardfit.pruning.layers import Work, find_layers
from boardfit.pruning.passes import on_device_of
from boardfit.pruning.tape import Tape, record
from boardfit.pruning.wiring import residual_blocks, within
from boardfit_core.errors import InputError

T = TypeVar("T")

# Wide enough for the TF32 arithmetic of CUDA's convolutions.
TOLERANCE = 5e-3


def trace(model: nn.Module, example: Tensor | Sequence[Tensor], protect: Sequence[str] = ()) -> ChannelGraph:
    """`protect` holds patterns of module names, whose output channels stay."""
    inputs = on_device_of(model, (example,) if isinstance(example, Tensor) else example)
    tape = record(model, inputs)
    flow = Flow(tape)
    protected = _matching(tape, [protect] if isinstance(protect, str) else protect)
    for call in tape.calls:
        if call.module in protected and call.output in flow.labels:
            flow.ids.freeze(flow.labels[call.output].ids, f"`{protected[call.module]}` is protected")
    for op, _, writes in flow.layer_ops:
        if (owner := op.args["weight"].name.rpartition(".")[0]) in protected:
            flow.ids.freeze(writes, f"`{protected[owner]}` is protected")
    units = flow.ids.units()
    layers = find_layers(flow, units, batch=len(inputs[0]))
    groups, skipped = find_groups(flow.ids, units, layers)
    work = sum((layer.work(len(layer.reads), len(layer.writes)) for layer in layers), Work())
    graph = ChannelGraph(
        groups=tuple(groups),
        skipped=tuple(skipped),
        blocks=tuple(b for b in residual_blocks(tape) if not any(within(name, b) for name in protected)),
        layers=tuple(layers),
        work=work._replace(parameters=sum(parameter.numel() for parameter in model.parameters())),
        example=inputs,
        tape=tape,
        unit_count=int(units.max(initial=-1)) + 1,
        tensors={key: units[ids] for key, ids in flow.ids.tensors.items()},
        labels={value: Label(label.axis, units[label.ids]) for value, label in flow.labels.items()},
    )
    return _proven(model, graph)


def _matching(tape: Tape, patterns: Sequence[str]) -> dict[str, str]:
    """The modules that a pattern names, and those inside them, each with its pattern."""
    found: dict[str, str] = {}
    for pattern in patterns:
        names = [name for name in tape.modules if fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")]
        if not names:
            outer = ", ".join(name for name in tape.modules if name and "." not in name)
            raise InputError(
                f"`protect` has the pattern `{pattern}`, which matches no module.",
                cause=f"The model's outermost modules are: {outer}.",
                remedy="Use names as `model.named_modules()` gives them. `*` stands for any text.",
            )
        found |= dict.fromkeys(names, pattern)
    return found


def _proven(model: nn.Module, graph: ChannelGraph) -> ChannelGraph:
    """Set aside the groups and blocks that the model's code cannot do without."""
    exact = [group for group in graph.groups if not group.normalized]
    loose = [group for group in graph.groups if group.normalized]
    failed = _culprits(exact, lambda groups: _try_cut(model, graph, groups, by_value=True))
    failed |= _culprits(loose, lambda groups: _try_cut(model, graph, groups, by_value=False))
    needed = _culprits(graph.blocks, lambda blocks: graph.carve(model, graph.keeping([]), blocks))
    return replace(
        graph,
        groups=tuple(group for group in graph.groups if group not in failed),
        skipped=graph.skipped + tuple(Skipped(g.layers, f"a trial cut failed ({why})") for g, why in failed.items()),
        blocks=tuple(block for block in graph.blocks if block not in needed),
    )


def _culprits(suspects: Sequence[T], attempt: Callable[[Sequence[T]], object]) -> dict[T, str]:
    try:
        if suspects:
            attempt(suspects)
    except Exception as error:  # The user's forward may raise anything.
        if len(suspects) == 1:
            return {suspects[0]: f"{type(error).__name__}: {error}".splitlines()[0].rstrip(": ")}
        half = len(suspects) // 2
        return _culprits(suspects[:half], attempt) | _culprits(suspects[half:], attempt)
    return {}


def _try_cut(model: nn.Module, graph: ChannelGraph, groups: Sequence[Group], *, by_value: bool) -> None:
    """Cutting channels must give what the whole model gives when no layer listens to them."""
    random = np.random.default_rng(0)
    removed = []
    for group in groups:
        narrower = group.widths(1)[1:]
        gone = len(group.units) - narrower[random.integers(len(narrower) // 2 + 1)]
        removed += [
            random.permutation(group.units[cell])[: len(cell) * gone // len(group.units)] for cell in group.cells
        ]
    keep = graph.keeping(removed)
    _, _, result = graph.carve(model, keep)
    if not by_value or any(value.chosen for value in graph.tape.outputs):
        return
    deaf = twin(model)
    tensors = named_tensors(deaf)
    for layer in graph.layers:
        if layer.mixes and not keep[layer.reads].all():
            weight = tensors[layer.weight]
            heard = weight.new_tensor(keep[layer.reads]).view(layer.groups, 1, -1, 1)
            weight.data = layer.from_blocks(layer.as_blocks(weight) * heard, weight)
    _compare(graph.run(deaf), result)


def _compare(expected: Any, result: Any) -> None:
    for wanted, got in zip(tensors_in(expected), tensors_in(result), strict=True):
        if wanted.shape != got.shape:
            raise ValueError(f"an output went from {list(wanted.shape)} to {list(got.shape)}")
        if wanted.is_floating_point() and torch.dist(wanted, got) > TOLERANCE * wanted.norm():
            raise ValueError("the outputs depend on how many there are")
