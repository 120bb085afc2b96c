"""How much error INT8 puts in each layer's output, and how much of the model's error each layer is the cause of.

One float graph holds a switch for each layer's rounding, so a single session answers every question.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from boardfit import graphs
from boardfit.graphs.comparison import probe
from boardfit.quantization import nodes
from boardfit.quantization.arithmetic import Grid
from boardfit.quantization.placement import Placement, fused_clip, rounded_values
from boardfit.quantization.scheme import Scheme
from boardfit.spec import events
from boardfit.spec.arrays import Arrays

_BEST_DB = 100.0

Values = dict[str, np.ndarray]


def in_db(error: float) -> float:
    """The signal-to-noise ratio for a squared relative error."""
    return round(min(-10 * math.log10(error), _BEST_DB) if error else _BEST_DB, 2)


def result_of(layer: ir.Node) -> ir.Value:
    """The layer's output, after the Relu that runs as part of it."""
    return (fused_clip(layer) or layer).outputs[0]


def owners(graph: ir.Graph, placement: Placement) -> dict[str, str]:
    """The layer that each rounded tensor is charged to: the last one before it, or else the one that reads it."""
    layers = [node for node in graph if placement.is_integer(node) and nodes.is_layer(node)]
    order = {layer: index for index, layer in enumerate(layers)}
    after: dict[ir.Value, ir.Node] = {}
    for node in graph:
        earlier = [node] if node in order else [after[value] for value in nodes.activations(node) if value in after]
        if earlier and placement.is_integer(node) and not placement.target.fuses:
            after |= dict.fromkeys(node.outputs, max(earlier, key=order.__getitem__))
    before: dict[ir.Value, ir.Node] = {}
    for node in reversed(graph):
        later = [node] if node in order else [before[value] for value in node.outputs if value in before]
        if later and placement.is_integer(node):
            before |= dict.fromkeys(nodes.activations(node), later[0])
    found = {value: after.get(value) or before.get(value) for value in rounded_values(graph, placement)}
    return {nodes.name(value): nodes.name(layer or layers[-1]) for value, layer in found.items()}


class Simulation:
    """Errors are squared, and relative to the variance of the float values."""

    def __init__(self, scheme: Scheme, pieces: Sequence[Arrays]) -> None:
        self._pieces = pieces
        model = scheme.model.clone()
        graph, placement = model.graph, scheme.placement
        self._inputs = [nodes.name(value) for value in graph.inputs]
        self._layers = [nodes.name(node) for node in graph if placement.is_integer(node) and nodes.is_layer(node)]
        results = {nodes.name(node): result_of(node) for node in graph if nodes.is_layer(node)}
        heads = _heads(graph, placement)
        charged, rounded = owners(graph, placement), rounded_values(graph, placement)

        self._decisions = _freeze_decisions(model, pieces)
        switches = {layer: ir.val(f"{layer}?", ir.DataType.BOOL, ()) for layer in self._layers}
        graph.inputs.extend(switches.values())
        self._weights: dict[str, Values] = {}
        for node in list(graph):
            if node.name in switches:
                self._weights[nodes.name(node)] = _open_weights(node, scheme)
        seen = {
            value: _switched(graph, value, scheme.grid(value), switches[charged[nodes.name(value)]], placement)
            for value in rounded
        }
        # Read before their own rounding, which may clip on purpose what no reader can tell apart.
        self._results = {layer: nodes.name(value) for layer, value in results.items()}
        self._heads = [nodes.name(seen[value] if placement.rounds(value, None) else value) for value in heads]
        made = {value.name: value for node in graph for value in node.outputs}
        graph.outputs.clear()
        graph.outputs.extend(made[name] for name in dict.fromkeys([*self._heads, *self._results.values()]))
        graph.sort()
        model.ir_version = max(model.ir_version, 4)
        self._session = graphs.host_session(ir.to_proto(model))
        self._types = {value.name: value.dtype.numpy() for value in graph.inputs if value.dtype is not None}
        self._exact = list(self._run((), self._heads))

    def output_error(self) -> float:
        return self._output_error(self._layers, len(self._pieces))

    def layer_errors(self) -> dict[str, float]:
        """The error in each layer's output, with all rounding on."""
        names = list(dict.fromkeys(self._results.values()))
        errors = _errors(zip(self._run((), names), self._run(self._layers, names), strict=True))
        return {layer: errors[name] for layer, name in self._results.items()}

    def sensitivities(self, pieces: int) -> dict[str, float]:
        """The output error that each layer causes alone, on that many of the pieces."""
        found = {}
        with events.progress("Measuring each layer's sensitivity", len(self._layers)) as report:
            for layer in self._layers:
                found[layer] = self._output_error([layer], pieces)
                report(len(found))
        return found

    def _output_error(self, layers: Collection[str], pieces: int) -> float:
        errors = _errors(zip(self._exact[:pieces], self._run(layers, self._heads), strict=False))
        return float(np.mean(list(errors.values())))

    def _run(self, layers: Collection[str], names: list[str]) -> Iterator[Values]:
        feeds = {f"{layer}?": np.array(layer in layers) for layer in self._layers}
        for layer in layers:
            feeds |= self._weights[layer]
        for piece, decisions in zip(self._pieces, self._decisions, strict=True):
            given = {
                name: np.asarray(array, self._types[name]) for name, array in zip(self._inputs, piece, strict=True)
            }
            yield dict(zip(names, self._session.run(names, feeds | given | decisions), strict=True))


def _errors(pairs: Iterator[tuple[Mapping[str, np.ndarray], Mapping[str, np.ndarray]]]) -> dict[str, float]:
    sums: dict[str, np.ndarray] = {}
    for exact, found in pairs:
        for name, array in exact.items():
            wanted = array.ravel().astype(np.float64)
            # A branch that went the other way can leave nothing to compare, and counts as wholly wrong.
            error = wanted - found[name].ravel() if found[name].shape == array.shape else wanted
            sums[name] = sums.get(name, 0) + np.array([wanted.size, wanted.sum(), wanted @ wanted, error @ error])
    errors = {}
    for name, (count, total, squares, error) in sums.items():
        spread = squares - total**2 / max(count, 1)
        errors[name] = float(error / ((spread if spread > 1e-9 * squares else squares) or count or 1))
    return errors


def _heads(graph: ir.Graph, placement: Placement) -> list[ir.Value]:
    """What the last layers give. After them, pixel coordinates could drown the error in the scores beside them."""
    return [
        value
        for node in graph
        if node.name not in placement.tail or placement.is_integer(node)
        for value in node.outputs
        if value.dtype == ir.DataType.FLOAT and placement.is_head(value)
    ]


def _freeze_decisions(model: ir.Model, pieces: Sequence[Arrays]) -> list[Values]:
    """Make inputs of the indices and masks that are chosen from floats, and give the float model's for each piece.

    Otherwise two proposals that swap places would count as a large error.
    """
    deciders = [node for node in model.graph if nodes.activations(node) and nodes.op(node) not in ("Shape", "Size")]
    chosen = [
        value
        for node in deciders
        for value in node.outputs
        if value.uses() and value.dtype in (ir.DataType.INT64, ir.DataType.INT32, ir.DataType.BOOL)
    ]
    if not chosen:
        return [{} for _ in pieces]
    found = map(probe(ir.to_proto(model), map(nodes.name, chosen)), pieces)
    for value in chosen:
        model.graph.inputs.append(ir.Value(name=f"{value.name}!", type=value.type))
        for use in value.uses():
            use.node.replace_input_with(use.idx, model.graph.inputs[-1])
    return [{f"{value.name}!": values[nodes.name(value)] for value in chosen} for values in found]


def _open_weights(layer: ir.Node, scheme: Scheme) -> Values:
    """Make the layer's weights inputs with their float values as defaults, and give the rounded ones to feed."""
    assert layer.graph is not None
    weights = scheme.weights[nodes.name(layer)]
    pairs = [(nodes.as_stored(layer, nodes.kernel(layer)), nodes.as_stored(layer, weights.values))]
    if nodes.op(layer) != "MatMul":
        pairs.append((nodes.bias(layer), weights.bias))
    feeds = {}
    for index, (exact, rounded) in enumerate(pairs, 1):
        nodes.set_constant(layer, index, exact)
        layer.graph.inputs.append(nodes.operand(layer, index))
        feeds[nodes.name(nodes.operand(layer, index))] = rounded.astype(np.float32, copy=False)
    return feeds


def _switched(graph: ir.Graph, value: ir.Value, grid: Grid, switch: ir.Value, placement: Placement) -> ir.Value:
    uses, label = [use for use in value.uses() if placement.rounds(value, use.node)], f"{value.name}?"
    scale = nodes.store(graph, f"{label}scale", np.array(grid.scale, np.float32))
    zero = nodes.store(graph, f"{label}zero", np.array(grid.zero_point, grid.dtype))

    def node(op_type: str, inputs: list[ir.Value], suffix: str, **branches: ir.Graph) -> ir.Node:
        dtype = ir.DataType.from_numpy(np.dtype(grid.dtype)) if op_type == "QuantizeLinear" else ir.DataType.FLOAT
        return ir.node(op_type, inputs, branches, name=label + suffix, outputs=[ir.val(label + suffix, dtype)])

    def branch(*steps: ir.Node) -> ir.Graph:
        return ir.Graph([], steps[-1].outputs, nodes=steps, name=steps[-1].name)

    quantize = node("QuantizeLinear", [value, scale, zero], "levels")
    on = branch(quantize, node("DequantizeLinear", [quantize.outputs[0], scale, zero], "on"))
    choice = node("If", [switch], "seen", then_branch=on, else_branch=branch(node("Identity", [value], "off")))
    graph.append(choice)
    for use in uses:
        use.node.replace_input_with(use.idx, choice.outputs[0])
    return choice.outputs[0]
