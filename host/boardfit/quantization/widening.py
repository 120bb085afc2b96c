"""Adding empty channels around depthwise convolutions, up to a width that ONNX Runtime has a fast kernel for.

On x86 that kernel takes multiples of 16 only, and 56 channels run over twice as long as 64. The added channels are
read with weights of zero, so no output changes.
"""

import numpy as np
import onnx_ir as ir

from boardfit.quantization import nodes
from boardfit.quantization.rewrites import image_channels

_MULTIPLE = 16
_CHANNEL_BY_CHANNEL = frozenset(
    {"Relu", "Clip", "LeakyRelu", "Sigmoid", "HardSigmoid", "HardSwish", "Add", "Mul"}
    | {"MaxPool", "AveragePool", "GlobalAveragePool"}
)


def widen_depthwise(graph: ir.Graph) -> None:
    """Change `graph` in place."""
    for node in graph:
        if not _is_depthwise(node) or not (spare := -image_channels(nodes.operand(node)) % _MULTIPLE):
            continue
        tensors = _tied_to(nodes.operand(node))
        for reader in [reader for value in tensors for reader in value.consumers() if _is_dense(reader)]:
            _pad(reader, 1, axis=1, spare=spare)
        for value in tensors:
            writer = nodes.producer(value)
            if _is_depthwise(writer):
                writer.attributes.add(ir.AttrInt64("group", image_channels(value) + spare))
            if nodes.op(writer) == "Conv":
                _pad(writer, 1, axis=0, spare=spare)
                _pad(writer, 2, axis=0, spare=spare)
            shape = list(value.shape or ())
            value.shape = ir.Shape([shape[0], image_channels(value) + spare, *shape[2:]])


def _is_own_convolution(node: ir.Node) -> bool:
    return nodes.op(node) == "Conv" and nodes.has_weights(node) and nodes.sole_reader(nodes.operand(node, 1)) is node


def _is_dense(node: ir.Node) -> bool:
    return _is_own_convolution(node) and nodes.attribute(node, "group", 1) == 1


def _is_depthwise(node: ir.Node) -> bool:
    return _is_own_convolution(node) and not _is_dense(node) and nodes.kernel(node).shape[1:3] == (1, 1)


def _keeps_channels(node: ir.Node) -> bool:
    if nodes.op(node) in ("Add", "Mul") and len(nodes.activations(node)) != 2:
        return False
    return (nodes.op(node) in _CHANNEL_BY_CHANNEL and len(node.outputs) == 1) or _is_depthwise(node)


def _tied_to(start: ir.Value) -> list[ir.Value]:
    """The tensors that must keep the width of `start`, or none if any of them cannot change."""
    tensors = [start]
    for value in tensors:
        writer = value.producer()
        if writer is None or value.is_graph_output() or not 0 < image_channels(value) == image_channels(start):
            return []
        for node in (writer, *value.consumers()):
            if _keeps_channels(node):
                tensors += [
                    each for each in dict.fromkeys([*nodes.activations(node), *node.outputs]) if each not in tensors
                ]
            elif not _is_dense(node):
                return []
    return tensors


def _pad(layer: ir.Node, index: int, *, axis: int, spare: int) -> None:
    if (array := nodes.constant(layer, index)) is not None:
        nodes.set_constant(layer, index, np.pad(array, [(0, spare * (each == axis)) for each in range(array.ndim)]))
