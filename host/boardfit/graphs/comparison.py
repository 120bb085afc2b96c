"""Two ONNX models, compared layer by layer."""

import difflib
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import onnx

from boardfit.graphs.agreement import Difference, compare_outputs
from boardfit.graphs.batching import pieces_of
from boardfit.graphs.divergence import TOLERANCES, Divergence, Reading, attribute
from boardfit.graphs.files import load_model
from boardfit.graphs.host import Model, host_runner
from boardfit.graphs.summary import Layer, Summary, inspect
from boardfit.spec.arrays import Arrays
from boardfit_core.errors import InputError

Probe = Callable[[Arrays], dict[str, np.ndarray]]

_PLUMBING = {"Constant", "ConstantOfShape", "Shape", "QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"}


def layer_errors(
    reference: Model, other: Model, batches: Iterable[Arrays] | None = None, *, tolerance: float | None = None
) -> Divergence:
    """Run both on `batches`, or on seeded noise. A quantized tensor is read as the next layer sees it."""
    models = [model if isinstance(model, onnx.ModelProto) else load_model(model) for model in (reference, other)]
    first, second = map(inspect, models)
    _check_inputs(first, second)
    pairs = _pair(first, second)
    seen = _as_seen(first), _as_seen(second)
    names = {mine: (seen[0].get(mine, mine), seen[1].get(theirs, theirs)) for mine, theirs in pairs.items()}
    probes = [probe(model, [pair[side] for pair in names.values()]) for side, model in enumerate(models)]
    ports = _output_pairs(first, second)

    found, outputs, samples = dict.fromkeys(names, Difference()), Difference(), 0
    size = first.batch or second.batch or 1
    for piece in each_piece([first.random_inputs()] if batches is None else batches, size):
        expected, actual = (run(piece) for run in probes)
        for tensor, (mine, theirs) in names.items():
            found[tensor] |= compare_outputs((expected[mine],), (actual[theirs],))
        outputs |= compare_outputs(tuple(expected[n] for n in ports[0]), tuple(actual[n] for n in ports[1]))
        samples += size

    layers = computing_layers(first)
    readings = [Reading(layer.module, name, found[name]) for layer in layers for name in layer.outputs if name in found]
    return Divergence(
        attribute(first.layers, readings),
        outputs,
        tolerance or max(TOLERANCES[first.precision], TOLERANCES[second.precision]),
        samples,
        unmatched=tuple(layer.name or layer.outputs[0] for layer in layers if found.keys().isdisjoint(layer.outputs)),
    )


def probe(model: onnx.ModelProto, tensors: Iterable[str]) -> Probe:
    """Runs `model` as written, and gives its outputs and those inner `tensors`, by name."""
    outputs = model.graph.output
    names = list(dict.fromkeys([*(value.name for value in outputs), *tensors]))
    opened = onnx.ModelProto()
    opened.CopyFrom(model)
    opened.graph.ClearField("output")
    opened.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    run = host_runner(opened, optimize=False)
    return lambda batch: dict(zip(names, next(run([batch])), strict=True))


def each_piece(batches: Iterable[Arrays], size: int) -> Iterator[Arrays]:
    """Every layer's output is held at once, so models are fed as few samples as they take."""
    empty = True
    for batch in batches:
        empty = False
        yield from pieces_of(size, batch)
    if empty:
        raise InputError("There are no inputs to compare the models on.", remedy="Give at least one batch.")


def computing_layers(summary: Summary) -> list[Layer]:
    """The nodes that work on the input's values, without those that prepare weights or shapes, or that quantize."""
    live, layers = {port.name for port in summary.inputs}, []
    for layer in summary.layers:
        # A branch or a loop can read tensors that are not among its inputs.
        if layer.op != "Shape" and (not live.isdisjoint(layer.inputs) or layer.op in ("If", "Loop")):
            live.update(filter(None, layer.outputs))
            port = summary.tensors.get(layer.outputs[0])
            if layer.op not in _PLUMBING and "Sequence" not in layer.op and (port is None or port.dtype):
                layers.append(layer)
    return layers


def _as_seen(summary: Summary) -> dict[str, str]:
    """For each tensor that is quantized, its value after the round trip. That also applies a ReLU folded into it."""
    quantized = {layer.outputs[0]: layer.inputs[0] for layer in summary.layers if layer.op == "QuantizeLinear"}
    return {
        quantized[layer.inputs[0]]: layer.outputs[0]
        for layer in summary.layers
        if layer.op == "DequantizeLinear" and layer.inputs[0] in quantized
    }


def _pair(first: Summary, second: Summary) -> dict[str, str]:
    """Tensors are matched by name. Where most names differ, as between exporters, they are matched by position."""
    mine, theirs = computing_layers(first), computing_layers(second)
    made = {name for layer in second.layers for name in layer.outputs if name}
    pairs = {name: name for layer in mine for name in layer.outputs if name in made}
    if 2 * len(pairs) < min(len(mine), len(theirs)):
        pairs = dict(_aligned(mine, theirs))
    computed = {name for layer in mine for name in layer.outputs}
    pairs |= {name: other for name, other in zip(*_output_pairs(first, second), strict=False) if name in computed}
    return {name: other for name, other in pairs.items() if _fit(first, name, second, other)}


def _aligned(mine: Sequence[Layer], theirs: Sequence[Layer]) -> Iterator[tuple[str, str]]:
    keys = ([(layer.op, layer.output_shape) for layer in layers] for layers in (mine, theirs))
    for start, other_start, length in difflib.SequenceMatcher(None, *keys, autojunk=False).get_matching_blocks():
        for step in range(length):
            yield mine[start + step].outputs[0], theirs[other_start + step].outputs[0]


def _fit(first: Summary, name: str, second: Summary, other: str) -> bool:
    """False for a layer that was pruned on one side, and for a name that the two graphs use for different things."""
    if name not in first.tensors or other not in second.tensors:
        return True
    shapes = first.tensors[name].shape, second.tensors[other].shape
    return _agree(shapes[0][1:], shapes[1][1:])


def _agree(mine: Sequence[int | str], theirs: Sequence[int | str]) -> bool:
    return len(mine) == len(theirs) and all(
        a == b or isinstance(a, str) or isinstance(b, str) for a, b in zip(mine, theirs, strict=True)
    )


def _output_pairs(first: Summary, second: Summary) -> tuple[list[str], list[str]]:
    mine, theirs = ([port.name for port in summary.outputs] for summary in (first, second))
    return (mine, mine) if set(mine) == set(theirs) else (mine, theirs)


def _check_inputs(first: Summary, second: Summary) -> None:
    if len(first.inputs) != len(second.inputs) or not all(
        _agree(mine.shape, theirs.shape) for mine, theirs in zip(first.inputs, second.inputs, strict=True)
    ):
        shapes = [" and ".join(str(list(port.shape)) for port in summary.inputs) for summary in (first, second)]
        raise InputError(
            "The two models take different inputs, so they cannot be compared.",
            cause=f"The first takes {shapes[0]}, and the second {shapes[1]}.",
            remedy="Export both at one input size.",
        )
