"""What the ONNX file says of each node, for the two questions that a runtime's profile cannot answer alone."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import onnx

INTEGER_LAYERS = frozenset(
    {
        "ConvInteger",
        "DynamicQuantizeMatMul",
        "MatMulInteger",
        "MatMulIntegerToFloat",
        "QGemm",
        "QLinearConv",
        "QLinearConvTranspose",
        "QLinearMatMul",
    }
)
_CONVOLUTIONS = frozenset({"Conv", "ConvTranspose"})
_PRODUCTS = frozenset({"Gemm", "MatMul"})
_REARRANGING = frozenset({"Transpose", "Reshape"})
# What ONNX Runtime, and then RKNN, add to a node's name.
_OPTIMIZER_MARKS = re.compile(
    r"^fused |(_nchwc|_nhwc|_token_\d+|/[A-Za-z]+Fusion/?|#\d+|_(Conv|Add)[A-Z][A-Za-z]*|_tile\d+|_2conv\d+){1,8}$"
)


@dataclass(frozen=True)
class Role:
    name: str
    op: str
    shape_only: bool
    """Its result depends on the inputs' shapes at most, never on their values."""
    int8: bool
    """A convolution or matrix product that the file asks to be run on integers."""


@dataclass(frozen=True)
class Roles:
    by_name: dict[str, Role] = field(default_factory=dict)
    int8_layers: int = 0

    def of(self, kernel_name: str) -> Role | None:
        """The optimizer names a kernel after its node or that node's output, and adds marks of its own."""
        return self.by_name.get(kernel_name) or self.by_name.get(_OPTIMIZER_MARKS.sub("", kernel_name))


def read_roles(model: Path) -> Roles:
    graph = onnx.load(model, format="protobuf", load_external_data=False).graph
    from_data = {value.name for value in graph.input} - {tensor.name for tensor in graph.initializer}
    dequantized: set[str] = set()
    by_node: dict[str, Role] = {}
    by_output: dict[str, Role] = {}
    int8_layers = 0
    for node in _nodes(graph, from_data):
        reads_data = node.op_type not in ("Shape", "Size") and (_has_body(node) or not from_data.isdisjoint(node.input))
        if reads_data:
            from_data.update(filter(None, node.output))
        if node.op_type == "DequantizeLinear" or (node.op_type in _REARRANGING and node.input[0] in dequantized):
            dequantized.add(node.output[0])
        int8 = reads_data and _asks_for_integers(node, dequantized)
        int8_layers += int8
        role = Role(
            node.name or next(iter(node.output), ""), node.op_type, not reads_data and _may_be_shapes(node), int8
        )
        by_node[node.name] = role
        by_output.update(dict.fromkeys(node.output, role))
    return Roles({name: role for name, role in (by_output | by_node).items() if name}, int8_layers)


def _nodes(graph: onnx.GraphProto, from_data: set[str]) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                from_data.update(value.name for value in attribute.g.input)
                yield from _nodes(attribute.g, from_data)


def _has_body(node: onnx.NodeProto) -> bool:
    return any(attribute.HasField("g") for attribute in node.attribute)


def _may_be_shapes(node: onnx.NodeProto) -> bool:
    """Unpacking weights and drawing random numbers read no input either, yet they are work."""
    return node.op_type != "DequantizeLinear" and not node.op_type.startswith("Random")


def _asks_for_integers(node: onnx.NodeProto, dequantized: set[str]) -> bool:
    if node.op_type in _CONVOLUTIONS:
        return node.input[1] in dequantized
    if node.op_type in _PRODUCTS:
        return dequantized.issuperset(node.input[:2])
    return node.op_type in INTEGER_LAYERS
