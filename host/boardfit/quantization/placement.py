"""Which nodes run in INT8, which tensors are rounded for them, and which of those share a scale."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import onnx_ir as ir

from boardfit.quantization import nodes
from boardfit.quantization.targets import MOVERS, Target

_FUSES_CLIP = ("Conv", "ConvTranspose", "Gemm", "MatMul", "Add", "Mul")


@dataclass(frozen=True)
class Placement:
    """Nodes and tensors go by name, so one placement holds for every copy of the graph."""

    target: Target
    integer: frozenset[str]
    scales: Mapping[str, str]
    """Each rounded tensor, with the first of the tensors that share its scale."""
    tail: frozenset[str]

    def is_integer(self, node: ir.Node | None) -> bool:
        return node is not None and node.name in self.integer

    def rounds(self, value: ir.Value, reader: ir.Node | None) -> bool:
        """Whether `reader`, or the model's caller if that is None, gets `value` rounded."""
        born_rounded = self.is_integer(value.producer()) and not self.target.fuses
        return value.name in self.scales and (born_rounded or self.is_integer(reader))

    def is_head(self, value: ir.Value) -> bool:
        """Whether `value` goes to the caller, or to the float nodes after the last layers."""
        readers = [node for node in value.consumers() if nodes.op(node) != "Shape"]
        return value.is_graph_output() or any(node.name in self.tail and not self.is_integer(node) for node in readers)


def rounded_values(graph: ir.Graph, placement: Placement) -> list[ir.Value]:
    values = [*graph.inputs, *(value for node in graph for value in node.outputs)]
    return [value for value in values if value.name in placement.scales]


def decoding_tail(graph: ir.Graph) -> frozenset[str]:
    """The nodes that give no layer its features: the end of a model, and the choice of proposals between two stages.

    Pixel coordinates and 0-1 scores may share one tensor there.
    """
    body: set[ir.Node] = set()
    for node in reversed(graph):
        uses = [use for value in node.outputs if value.dtype in (ir.DataType.FLOAT, None) for use in value.uses()]
        feeds_body = any(reader in body and (nodes.op(reader), index) != ("RoiAlign", 1) for reader, index in uses)
        if feeds_body or (nodes.is_layer(node) and not _takes_expectation(node)):
            body.add(node)
    return frozenset(nodes.name(node) for node in graph if node not in body)


def place(graph: ir.Graph, target: Target, keep_float: Collection[str] = ()) -> Placement:
    """Put every layer in INT8 but those whose nodes are named in `keep_float`, and whatever joins two of them."""
    tail = decoding_tail(graph)
    layers = {
        node
        for node in graph
        if nodes.op(node) in target.layers and nodes.is_layer(node)
        if node.name not in tail and node.name not in keep_float
    }
    if target.fuses:
        shortcuts = {node: value for node in graph if (value := _shortcut(node, layers))}
        integer = layers | set(shortcuts)
        rounded = {nodes.operand(layer) for layer in layers} | set(shortcuts.values())
        scales = {nodes.name(value): nodes.name(value) for value in rounded}
    else:
        integer = _with_nodes_between(graph, layers, target)
        scales = _shared_scales(graph, integer, target)
    return Placement(target, frozenset(map(nodes.name, integer)), scales, tail)


def fused_clip(node: ir.Node) -> ir.Node | None:
    """The Relu or Clip that runs as part of `node`, with no rounding between them."""
    reader = nodes.sole_reader(node.outputs[0]) if nodes.op(node) in _FUSES_CLIP else None
    return reader if nodes.clip_bounds(reader) else None


def moves_values(node: ir.Node) -> bool:
    if nodes.op(node) == "Resize":
        return bool(nodes.attribute(node, "mode", "nearest") == "nearest")
    return nodes.op(node) in MOVERS


def _takes_expectation(node: ir.Node) -> bool:
    """A weighted sum over a softmax is how YOLO's heads turn a distribution into a box side."""
    source = nodes.operand(node).producer()
    while source is not None and moves_values(source):
        source = nodes.operand(source).producer()
    return nodes.op(source) == "Softmax" and nodes.kernel(node).shape[:2] == (1, 1)


def _shortcut(node: ir.Node, layers: set[ir.Node]) -> ir.Value | None:
    """The operand that a residual Add must get in INT8 if it is to be fused into the layer on its other side."""
    if nodes.op(node) != "Add" or len(set(operands := nodes.activations(node))) != 2:
        return None
    for branch, other in (operands, operands[::-1]):
        if branch.producer() in layers and nodes.op(branch.producer()) == "Conv" and nodes.sole_reader(branch):
            return other
    return None


def _can_run_between(node: ir.Node, target: Target) -> bool:
    if nodes.is_gate(node):
        return True
    operands = nodes.activations(node)
    if nodes.op(node) not in target.between or any(value.dtype != ir.DataType.FLOAT for value in node.outputs):
        return False
    if nodes.op(node) in ("Add", "Mul", "Concat"):
        return len(operands) == len(node.inputs)
    if nodes.op(node) == "Clip" and not nodes.clip_bounds(node):
        return False
    return operands == [node.inputs[0]] and (nodes.op(node) != "Resize" or moves_values(node))


def _with_nodes_between(graph: ir.Graph, layers: set[ir.Node], target: Target) -> set[ir.Node]:
    """A node with no weights gains from INT8 only if its inputs are rounded anyway and its output would be."""
    wanted = set(layers)
    for node in reversed(graph):
        if _can_run_between(node, target) and any(r in wanted for value in node.outputs for r in value.consumers()):
            wanted.add(node)

    def rounded_anyway(value: ir.Value) -> bool:
        return value.producer() in integer or any(reader in layers for reader in value.consumers())

    integer: set[ir.Node] = set()
    for node in graph:
        if node in layers or (node in wanted and all(map(rounded_anyway, nodes.activations(node)))):
            integer.add(node)
            if clip := fused_clip(node):
                integer.add(clip)
    return integer


def _shared_scales(graph: ir.Graph, integer: set[ir.Node], target: Target) -> dict[str, str]:
    leaders: dict[ir.Value, ir.Value] = {}

    def leader(value: ir.Value) -> ir.Value:
        while leaders.setdefault(value, value) is not value:
            value = leaders[value]
        return value

    unrounded: set[ir.Value] = set()
    for node in filter(integer.__contains__, graph):
        gives_floats = nodes.op(node) in ("Gemm", "MatMul") and integer.isdisjoint(node.outputs[0].consumers())
        if (gives_floats and target.sums_to_floats) or fused_clip(node):
            unrounded.add(node.outputs[0])
        sources = [leader(value) for value in nodes.activations(node) if value not in unrounded]
        for output in node.outputs:
            if output not in unrounded:
                leaders[output] = sources[0] if moves_values(node) else output
        if nodes.op(node) == "Concat":
            for value in nodes.activations(node):
                # A clip is written as its output's range, which must then stay its own.
                bounded = nodes.clip_bounds(leader(value).producer())
                if nodes.sole_reader(value) and leader(value) is value and not bounded:
                    leaders[value] = node.outputs[0]
    return {nodes.name(value): nodes.name(leader(value)) for value in list(leaders)}
