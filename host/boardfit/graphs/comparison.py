"""Two ONNX models, compared layer by layer."""

import difflib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import onnx

from boardfit.graphs.agreement import Difference, compare_outputs
from boardfit.graphs.divergence import TOLERANCES, Divergence
from boardfit.graphs.files import load_model
from boardfit.graphs.host import Model
from boardfit.graphs.probing import Tally, as_seen, computing_layers, each_piece, probe
from boardfit.graphs.summary import Layer, Summary, inspect
from boardfit.spec.arrays import Arrays
from boardfit_core.errors import InputError


def layer_errors(
    reference: Model, other: Model, batches: Iterable[Arrays] | None = None, *, tolerance: float | None = None
) -> Divergence:
    """Run both on `batches`, or on seeded noise. A quantized tensor is read as the next layer sees it."""
    models = [model if isinstance(model, onnx.ModelProto) else load_model(model) for model in (reference, other)]
    first, second = map(inspect, models)
    _check_inputs(first, second)
    pairs = _pair(first, second)
    seen = as_seen(first), as_seen(second)
    names = {mine: (seen[0].get(mine, mine), seen[1].get(theirs, theirs)) for mine, theirs in pairs.items()}
    probes = [probe(model, [pair[side] for pair in names.values()]) for side, model in enumerate(models)]
    ports = _output_pairs(first, second)

    tally, outputs, samples = Tally(models[1]), Difference(), 0
    # Every layer's output is held at once, so the models are fed as few samples as they take.
    size = first.batch or second.batch or 1
    for piece in each_piece([first.random_inputs()] if batches is None else batches, size):
        expected, actual = (run(piece) for run in probes)
        tally.add(piece, actual, ((label, theirs, expected[mine]) for label, (mine, theirs) in names.items()))
        ends = tuple(expected[name] for name in ports[0]), tuple(actual[name] for name in ports[1])
        outputs |= compare_outputs(*ends, any_order=first.has_nms)
        samples += size

    errors, unmatched = [], []
    for layer in computing_layers(first):
        matched = [name for name in layer.outputs if name in names]
        errors += [replace(tally.error(name, names[name][1], layer.module, layer), tensor=name) for name in matched]
        unmatched += [] if matched else [layer.name or layer.outputs[0]]
    tolerance = tolerance or max(TOLERANCES[first.precision], TOLERANCES[second.precision])
    return Divergence(tuple(errors), outputs, tolerance, samples, tuple(unmatched))


def _pair(first: Summary, second: Summary) -> dict[str, str]:
    """Tensors are matched by name. Where most names differ, as between exporters, they are matched by position."""
    mine, theirs = computing_layers(first), computing_layers(second)
    made = {name for layer in second.layers for name in layer.outputs if name}
    nodes = {layer.name for layer in theirs if layer.name}
    if 2 * sum(layer.name in nodes or layer.outputs[0] in made for layer in mine) < min(len(mine), len(theirs)):
        pairs = dict(_aligned(mine, theirs))
    else:
        pairs = {name: name for layer in mine for name in layer.outputs if name in made}
    computed = {name for layer in mine for name in layer.outputs}
    pairs |= {name: other for name, other in zip(*_output_pairs(first, second), strict=False) if name in computed}

    # A quantizer whose range starts at zero does a ReLU's work, and the file may have dropped the ReLU for it.
    readers, rounded = Counter(name for layer in mine for name in layer.inputs), as_seen(second)
    for layer in mine:
        source = layer.inputs[0] if layer.op in ("Relu", "Clip") else ""
        if readers[source] == 1 and pairs.get(source) in rounded and layer.name not in nodes:
            pairs.setdefault(layer.outputs[0], pairs.pop(source))
    return {name: other for name, other in pairs.items() if _fit(first, name, second, other)}


def _aligned(mine: Sequence[Layer], theirs: Sequence[Layer]) -> Iterator[tuple[str, str]]:
    a, b = ([(layer.op, layer.output_shape) for layer in layers] for layers in (mine, theirs))
    for start, other_start, length in difflib.SequenceMatcher(None, a, b, autojunk=False).get_matching_blocks():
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
