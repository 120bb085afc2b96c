"""Looking inside a running graph, and holding what is there against reference values."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress

import numpy as np
import onnx

from boardfit.graphs.agreement import Difference, compare_outputs
from boardfit.graphs.batching import pieces_of
from boardfit.graphs.divergence import LayerError
from boardfit.graphs.host import host_session, single_runner
from boardfit.graphs.summary import Layer, Summary
from boardfit.spec.arrays import Arrays
from boardfit_core.errors import InputError

Values = Mapping[str, np.ndarray]
Probe = Callable[[Arrays], dict[str, np.ndarray]]

_PLUMBING = {"Constant", "ConstantOfShape", "Shape", "QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"}


def probe(model: onnx.ModelProto, tensors: Iterable[str], cuts: Mapping[str, np.dtype] | None = None) -> Probe:
    """Runs `model` as written, and gives its outputs and those inner `tensors`, by name.

    The readers of each tensor in `cuts` read a new input of that type instead. These follow the model's own inputs.
    """
    names = list(dict.fromkeys([*(value.name for value in model.graph.output), *tensors]))
    opened = onnx.ModelProto()
    opened.CopyFrom(model)
    opened.graph.ClearField("output")
    opened.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    given = {name: f"{name} as given" for name in cuts or {}}
    for name, dtype in (cuts or {}).items():
        kind = onnx.helper.np_dtype_to_tensor_dtype(dtype)
        opened.graph.input.append(onnx.helper.make_tensor_value_info(given[name], kind, None))
    for node in opened.graph.node:
        node.input[:] = [given.get(name, name) for name in node.input]
    run = single_runner(host_session(opened, optimize=False), "the model")
    return lambda batch: dict(zip(names, next(run([batch])), strict=True))


class Tally:
    """The worst error so far of each tensor of `model` that is given a reference, as it runs and on its own."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = model
        self._isolated: dict[tuple[str, ...], Probe] = {}
        self._whole: defaultdict[tuple[str, str], Difference] = defaultdict(Difference)
        self._own: defaultdict[tuple[str, str], Difference] = defaultdict(Difference)

    def add(self, batch: Arrays, actual: Values, references: Iterable[tuple[str, str, np.ndarray]]) -> None:
        """`actual` is what the model gave for `batch`. Each reference has a label, a tensor's name, and its values."""
        references = list(references)
        given = {
            tensor: values.astype(actual[tensor].dtype, copy=False)
            for _, tensor, values in references
            if values.shape == actual[tensor].shape
        }
        alone = actual
        # Tensors whose sizes follow the data may not fit the reference's. Their layers keep the error they were handed.
        with suppress(InputError):
            if (key := tuple(given)) not in self._isolated:
                self._isolated = {key: probe(self._model, given, {name: given[name].dtype for name in given})}
            alone = {**actual, **self._isolated[key]((*batch, *given.values()))}
        for label, tensor, values in references:
            self._whole[label, tensor] |= compare_outputs((values,), (actual[tensor],))
            self._own[label, tensor] |= compare_outputs((values,), (alone[tensor],))

    def __iter__(self) -> Iterator[tuple[str, str]]:
        return iter(self._whole)

    def error(self, label: str, tensor: str, module: str, layer: Layer) -> LayerError:
        whole, own = self._whole[label, tensor], self._own[label, tensor]
        figures = whole.relative, own.relative, whole.max_abs, whole.mismatch
        return LayerError(module, layer.name, layer.op, tensor, *figures)


def each_piece(batches: Iterable[Arrays], size: int | None) -> Iterator[Arrays]:
    """`size` samples at a time, or each batch whole."""
    empty = True
    for batch in batches:
        empty = False
        yield from pieces_of(size, batch) if size else [batch]
    if empty:
        raise InputError("There are no inputs to compare the models on.", remedy="Give at least one batch.")


def computing_layers(summary: Summary) -> list[Layer]:
    """The nodes that work on the input's values, without those that prepare weights or shapes, or that quantize."""
    live, layers = {port.name for port in summary.inputs}, []
    for layer in summary.layers:
        # A branch or a loop can read tensors that are not among its inputs.
        if layer.op != "Shape" and (not live.isdisjoint(layer.inputs) or layer.op in ("If", "Loop")):
            live.update(filter(None, layer.outputs))
            if layer.op not in _PLUMBING and ("Sequence" not in layer.op or layer.op == "SequenceAt"):
                layers.append(layer)
    return layers


def as_seen(summary: Summary) -> dict[str, str]:
    """For each tensor that is quantized, its value after the round trip. That also applies a ReLU folded into it."""
    quantized = {layer.outputs[0]: layer.inputs[0] for layer in summary.layers if layer.op == "QuantizeLinear"}
    return {
        quantized[layer.inputs[0]]: layer.outputs[0]
        for layer in summary.layers
        if layer.op == "DequantizeLinear" and layer.inputs[0] in quantized
    }
