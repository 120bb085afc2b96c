"""Reading and editing single nodes: their constants, their weights and their place in the graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

OUTPUT_AXES = {"Conv": 0, "Gemm": 0, "MatMul": 1, "ConvTranspose": 1}
"""The axis of each layer's weights that runs over its output channels. Every Gemm has been given `transB`."""

GATE = "/Gate"
"""Ends the name of a per-channel scaling that quantization itself put before a sigmoid or a clip."""


def op(node: ir.Node | None) -> str:
    """The operator, or "" for no node and for one outside the standard domain."""
    return node.op_type if node is not None and node.domain == "" else ""


def name(item: ir.Node | ir.Value) -> str:
    return item.name or ""


def attribute(node: ir.Node, key: str, default: Any = None) -> Any:
    return node.attributes[key].value if key in node.attributes else default


def operand(node: ir.Node, index: int = 0) -> ir.Value:
    value = node.inputs[index]
    assert value is not None
    return value


def producer(value: ir.Value) -> ir.Node:
    node = value.producer()
    assert node is not None
    return node


def constant(node: ir.Node, index: int) -> np.ndarray | None:
    value = node.inputs[index] if index < len(node.inputs) else None
    return None if value is None or value.const_value is None else value.const_value.numpy()


def activations(node: ir.Node) -> list[ir.Value]:
    """The float inputs that are computed when the model runs."""
    return [v for v in node.inputs if v is not None and v.const_value is None and v.dtype == ir.DataType.FLOAT]


def sole_reader(value: ir.Value) -> ir.Node | None:
    readers = value.consumers()
    return readers[0] if len(readers) == 1 and not value.is_graph_output() else None


def dims(value: ir.Value) -> tuple[int | None, ...]:
    """`None` for an axis of unknown size; empty when even the rank is unknown."""
    return tuple(size if isinstance(size, int) else None for size in value.shape or ())


def is_gate(node: ir.Node | None) -> bool:
    return node is not None and op(node) == "Conv" and name(node).endswith(GATE)


def has_weights(node: ir.Node | None) -> bool:
    """Whether `node` multiplies its first input by stored float weights, in a form that can be quantized."""
    if node is None or op(node) not in OUTPUT_AXES or constant(node, 0) is not None:
        return False
    weights = constant(node, 1)
    if weights is None or weights.dtype != np.float32 or not weights.size:
        return False
    if len(node.inputs) > 2 and node.inputs[2] is not None:
        bias = constant(node, 2)
        if bias is None or bias.shape != (weights.shape[OUTPUT_AXES[op(node)]],):
            return False
    if op(node) == "Gemm":
        form = [
            attribute(node, key, default) for key, default in (("transA", 0), ("transB", 0), ("alpha", 1), ("beta", 1))
        ]
        return form == [0, 1, 1, 1]
    return weights.ndim == 2 if op(node) == "MatMul" else op(node) == "Conv" or attribute(node, "group", 1) == 1


def is_layer(node: ir.Node | None) -> bool:
    """A node with weights that the user's model has too."""
    return has_weights(node) and not is_gate(node)


def kernel(node: ir.Node) -> np.ndarray:
    """The weights as [groups, outputs per group, inputs per group, taps], whatever the operator."""
    weights = constant(node, 1)
    assert weights is not None
    weights = np.moveaxis(weights, OUTPUT_AXES[op(node)], 0)
    groups = attribute(node, "group", 1)
    return weights.reshape(groups, len(weights) // groups, weights.shape[1], -1)


def as_stored(node: ir.Node, grouped: np.ndarray) -> np.ndarray:
    """The inverse of `kernel`."""
    weights, axis = constant(node, 1), OUTPUT_AXES[op(node)]
    assert weights is not None
    return np.ascontiguousarray(np.moveaxis(grouped.reshape(np.moveaxis(weights, axis, 0).shape), 0, axis))


def bias(node: ir.Node) -> np.ndarray:
    stored = constant(node, 2)
    return np.zeros(np.prod(kernel(node).shape[:2]), np.float32) if stored is None else stored


def clip_bounds(node: ir.Node | None) -> tuple[float, float] | None:
    """The bounds of a Relu, or of a Clip whose bounds are stored and have zero between them."""
    if node is None or op(node) != "Clip":
        return (0.0, np.inf) if op(node) == "Relu" else None
    bounds = [-np.inf, np.inf]
    for index, value in enumerate(node.inputs[1:]):
        if value is not None:
            if value.const_value is None:
                return None
            bounds[index] = float(value.const_value.numpy().item())
    return (bounds[0], bounds[1]) if bounds[0] <= 0 < bounds[1] else None


def store(graph: ir.Graph, label: str, array: np.ndarray) -> ir.Value:
    """A new initializer, named `label` if that is free."""
    while label in graph.initializers:
        label += "_"
    tensor = ir.tensor(array, name=label)
    value = ir.Value(name=label, const_value=tensor, type=ir.TensorType(tensor.dtype), shape=ir.Shape(array.shape))
    graph.register_initializer(value)
    return value


def set_input(node: ir.Node, index: int, value: ir.Value) -> None:
    node.resize_inputs(max(len(node.inputs), index + 1))
    node.replace_input_with(index, value)


def set_constant(node: ir.Node, index: int, array: np.ndarray) -> None:
    """Give `node` an initializer of its own: the present one may be shared with other nodes or other copies."""
    assert node.graph is not None
    label, present = f"{name(node)}.{index}", node.inputs[index] if index < len(node.inputs) else None
    if present is not None and len(present.uses()) == 1 and not present.is_graph_output():
        label = name(node.graph.initializers.pop(name(present)))
    set_input(node, index, store(node.graph, label, array))


def insert_before(
    anchor: ir.Node,
    op_type: str,
    inputs: Sequence[ir.Value],
    label: str,
    like: ir.Value | None = None,
    **attributes: Any,
) -> ir.Value:
    """Add a node named `label`, and return its output, which has the type and shape of `like`."""
    node = ir.node(op_type, inputs, attributes, name=label)
    output = node.outputs[0]
    output.name = f"{label}_value"
    if like is not None:
        output.type, output.shape = like.type, like.shape
    anchor.prepend(node)
    return output


def remove(node: ir.Node, replacement: ir.Value) -> None:
    """Take `node` out. `replacement` takes over its output's readers, and its name."""
    assert node.graph is not None
    old = node.outputs[0]
    old.replace_all_uses_with(replacement, replace_graph_outputs=True)
    node.graph.remove(node, safe=True)
    replacement.name, replacement.type, replacement.shape = old.name, old.type, old.shape
