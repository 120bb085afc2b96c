"""Rescaling channels so that they fill their tensor's one range, with the layers on both sides making up for it.

After Nagel et al., "Data-Free Quantization Through Weight Equalization and Bias Correction" (2019), and Xiao et al.,
"SmoothQuant" (2023). Here the strength is chosen for each set of tensors, from the noise it would leave.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from boardfit.quantization import nodes, rewrites
from boardfit.quantization.arithmetic import top_level
from boardfit.quantization.observing import Channels
from boardfit.quantization.placement import Placement
from boardfit.quantization.ranges import useful_bounds
from boardfit.spec.recipes import Recipe

_STRENGTHS = (0.25, 0.5, 0.75)
_SMALLEST_SHARE = 1 / 64
"""A channel that calibration found quieter than this may only have been waiting for another image."""
_WORTH_RESCALING = 1.2
"""The factor by which the noise must fall."""
_WORTH_A_CEILING = 2
"""Under a Relu6, a raised channel meets the ceiling on images that the float model would have passed whole."""
_WORTH_A_GATE = 16
"""A sigmoid needs its input on the old scale, which takes an extra node."""
_GATED_SHARE = 0.35
"""Of all the values that pass through sigmoids. The extra nodes then add under a tenth to those activations' time."""
_FREE_GATE_VALUES = 100_000
"""About ten microseconds' worth."""
_COMMUTING = ("Relu", "LeakyRelu", "MaxPool", "AveragePool", "GlobalAveragePool", "Resize")


@dataclass
class _Span:
    """Tensors whose channels can be rescaled only together, and the nodes at their edges."""

    tensors: list[ir.Value] = field(default_factory=list)
    writers: list[ir.Node] = field(default_factory=list)
    readers: list[ir.Node] = field(default_factory=list)
    sigmoids: list[ir.Node] = field(default_factory=list)
    movable: bool = True


def equalize(graph: ir.Graph, placement: Placement, channels: Mapping[str, Channels], recipe: Recipe) -> set[str]:
    """Change `graph` in place, and return the names of the tensors that were rescaled."""
    rescaled: set[str] = set()
    seen: set[ir.Value] = set()
    gated: list[tuple[float, _Span, np.ndarray]] = []

    def apply(span: _Span, by: np.ndarray) -> None:
        _divide(span, by)
        rescaled.update(map(nodes.name, span.tensors))

    for layer in graph:
        if not placement.is_integer(layer) or not nodes.has_weights(layer) or nodes.operand(layer) in seen:
            continue
        span = _span_of(nodes.operand(layer), placement)
        seen.update(span.tensors)
        if span.movable and (best := _best_divisors(span, channels, recipe)):
            by, gain = best
            if span.sigmoids:
                gated.append((math.log(gain) / _size(span.sigmoids), span, by))
            else:
                apply(span, by)

    allowed = max(_GATED_SHARE * _size(node for node in graph if nodes.op(node) == "Sigmoid"), _FREE_GATE_VALUES)
    for _, span, by in sorted(gated, key=lambda each: -each[0]):
        if _size(span.sigmoids) <= allowed:
            allowed -= _size(span.sigmoids)
            apply(span, by)
    return rescaled


def _size(sigmoids: Iterable[ir.Node]) -> int:
    return sum(math.prod(size or 1 for size in nodes.dims(node.outputs[0])) for node in sigmoids)


def _span_of(start: ir.Value, placement: Placement) -> _Span:
    span = _Span([start])
    for value in span.tensors:
        linked: list[ir.Value] = []
        writer = value.producer()
        if writer is not None and _can_write(writer):
            span.writers.append(writer)
        elif writer is not None and (carried := _carried(writer, placement)):
            linked += carried
        else:
            span.movable = False
        for reader in value.consumers():
            if _can_read(reader, value):
                span.readers.append(reader)
            elif value in _carried(reader, placement):
                linked.append(reader.outputs[0])
            elif nodes.op(reader) == "Sigmoid" and placement.target.onnxruntime_cpu and placement.is_integer(reader):
                span.sigmoids.append(reader)
                span.movable &= bool(rewrites.image_channels(value)) and not _channels_last(value)
            else:
                span.movable &= nodes.op(reader) == "Shape"
        span.movable &= not value.is_graph_output()
        span.tensors += [other for other in dict.fromkeys(linked) if other not in span.tensors]
    return span


def _owns_weights(node: ir.Node) -> bool:
    return nodes.has_weights(node) and nodes.sole_reader(nodes.operand(node, 1)) is node


def _can_write(node: ir.Node) -> bool:
    if nodes.op(node) == "LayerNormalization":
        stored = [nodes.constant(node, index) for index in range(1, len(node.inputs))]
        return all(array is not None and array.shape == nodes.dims(node.outputs[0])[-1:] for array in stored)
    return _owns_weights(node) and nodes.op(node) != "MatMul"


def _can_read(node: ir.Node, value: ir.Value) -> bool:
    same_axis = len(nodes.dims(value)) == 2 or _channels_last(value) == (nodes.op(node) == "MatMul")
    return _owns_weights(node) and nodes.operand(node) is value and same_axis


def _channels_last(value: ir.Value) -> bool:
    return nodes.op(value.producer()) == "LayerNormalization"


def _carried(node: ir.Node, placement: Placement) -> list[ir.Value]:
    """The inputs of `node` whose channels, if rescaled, come out rescaled alike."""
    operands, shape = nodes.activations(node), nodes.dims(node.outputs[0])
    if len(shape) < 2 or not shape[1] or any(len(nodes.dims(value)) < 2 for value in operands):
        return []
    if any(map(_channels_last, operands)):
        makes_rows = nodes.op(node) == "Reshape" and shape[1:] == nodes.dims(operands[0])[-1:]
        return operands if makes_rows else []
    if nodes.op(node) == "Mul":
        operands = [value for value in operands if not _is_gate_value(value)]
        commutes = len(operands) == 1
    elif nodes.op(node) == "Add":
        commutes = len(operands) == 2
    elif nodes.op(node) in ("Flatten", "Reshape"):
        commutes = len(shape) == 2 and all(set(nodes.dims(value)[2:]) <= {1} for value in operands)
    elif nodes.op(node) == "Clip":
        # No channel is raised past the largest value seen in a rounded tensor, so a ceiling is met no sooner.
        commutes = (nodes.clip_bounds(node) or (None,))[0] == 0 and node.outputs[0].name in placement.scales
    else:
        commutes = nodes.op(node) in _COMMUTING and len(node.outputs) == 1 and operands == [node.inputs[0]]
    alike = all(nodes.dims(value)[1] == shape[1] for value in operands)
    same_rank = nodes.op(node) not in ("Add", "Mul") or all(len(nodes.dims(v)) == len(shape) for v in operands)
    return operands if commutes and alike and same_rank else []


def _is_gate_value(value: ir.Value) -> bool:
    gate = value.producer()
    return nodes.op(gate) in ("Sigmoid", "HardSigmoid") or nodes.clip_bounds(gate) == (0, 1)


def _best_divisors(span: _Span, channels: Mapping[str, Channels], recipe: Recipe) -> tuple[np.ndarray, float] | None:
    """With the factor by which they would cut the noise."""
    extents = {}
    for value in span.tensors:
        if (seen := channels.get(nodes.name(value))) and seen.count:
            low, high = useful_bounds(value)
            extents[value] = seen.low.clip(low, 0), seen.high.clip(0, high)
    readers = [layer for layer in span.readers if nodes.operand(layer) in extents and not nodes.is_gate(layer)]
    if not readers:
        return None
    sizes = [np.maximum(-low, high) for low, high in extents.values()]
    shares = np.max([size / (size.max() or 1) for size in sizes], axis=0).clip(min=_SMALLEST_SHARE)
    candidates = np.array([shares**strength for strength in (0, *_STRENGTHS)], np.float32)

    noise = np.zeros(len(candidates))
    for layer in readers:
        low, high = extents[nodes.operand(layer)]
        steps = ((high / candidates).max(1) - (low / candidates).min(1)) / 255
        own = _noise(layer, candidates, steps, channels[nodes.name(nodes.operand(layer))].power, recipe)
        noise += own / (own[0] or 1)
    best = int(noise.argmin())
    capped = any(nodes.op(value.producer()) == "Clip" for value in span.tensors)
    worth = _WORTH_A_GATE if span.sigmoids else _WORTH_A_CEILING if capped else _WORTH_RESCALING
    gain = noise[0] / max(noise[best], 1e-12)
    return (candidates[best], gain) if gain > worth else None


def _noise(layer: ir.Node, candidates: np.ndarray, steps: np.ndarray, power: np.ndarray, recipe: Recipe) -> np.ndarray:
    """For each candidate, the noise that rounding its input and its weights would put in the layer's output."""
    kernel = nodes.kernel(layer)
    groups, taps = len(kernel), kernel.shape[3]
    gains, peaks = (
        np.einsum("goit,goit->gi", kernel, kernel).ravel(),
        np.abs(kernel.transpose(3, 0, 1, 2), order="C").max(0),
    )
    from_weights = []
    for by in candidates:
        weight_steps = (peaks * by.reshape(groups, 1, -1)).max(2) / top_level(recipe)
        from_weights.append(taps * (weight_steps**2).sum(1) @ (power / by**2).reshape(groups, -1).sum(1))
    return steps**2 * (candidates**2 @ gains) + np.array(from_weights)


def _divide(span: _Span, by: np.ndarray) -> None:
    for writer in span.writers:
        if nodes.op(writer) != "LayerNormalization":
            rewrites.scale_outputs(writer, 1 / by)
            continue
        for index in range(1, len(writer.inputs)):
            nodes.set_constant(writer, index, nodes.constant(writer, index) / by)
    for reader in span.readers:
        kernel = nodes.kernel(reader)
        nodes.set_constant(reader, 1, nodes.as_stored(reader, kernel * by.reshape(len(kernel), 1, -1, 1)))
    for sigmoid in span.sigmoids:
        sigmoid.replace_input_with(0, rewrites.insert_scaling(sigmoid, nodes.name(sigmoid) + nodes.GATE, by, 0 * by))
