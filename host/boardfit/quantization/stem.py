"""Refolding a stride-2 first convolution so that ONNX Runtime's VNNI kernels run it well.

Those kernels take input channels four at a time and pay for every tap, so three channels under 49 taps can cost
a pruned network more than all its other layers. Neighbouring pixels are packed into channels here and the integer
weights are spread to match, which leaves every sum, and so every output, exactly as it was.
"""

from typing import Any

import numpy as np
import onnx_ir as ir

from boardfit.quantization import nodes

_KERNEL_WIDTH = 64
"""The output channels that the kernel computes at once. A narrower stem fills it with two pixels' outputs."""


def fold_stems(graph: ir.Graph) -> None:
    for node in list(graph):
        if _is_stem(node):
            width = nodes.dims(nodes.operand(node))[3]
            assert width is not None
            if 2 * len(_levels(node, 1)) <= _KERNEL_WIDTH and width % 4 == 0:
                _pair_outputs(node)
            else:
                _pack_squares(node)


def _is_stem(node: ir.Node) -> bool:
    if nodes.op(node) != "Conv" or len(node.inputs) != 3:
        return False
    if any(nodes.op(nodes.operand(node, index).producer()) != "DequantizeLinear" for index in range(3)):
        return False
    shape, result = nodes.dims(nodes.operand(node)), nodes.dims(node.outputs[0])
    return (
        len(shape) == len(result) == 4
        and shape[1] in (1, 3)
        and all(side and side == 2 * (half or 0) for side, half in zip(shape[2:], result[2:], strict=True))
        and tuple(nodes.attribute(node, "strides", ())) == (2, 2)
        and set(nodes.attribute(node, "dilations", ())) <= {1}
        and nodes.attribute(node, "group", 1) == 1
        and nodes.attribute(node, "auto_pad", "NOTSET") == "NOTSET"
        and nodes.op(nodes.sole_reader(node.outputs[0])) == "QuantizeLinear"
        and nodes.sole_reader(nodes.operand(node)) is node
        and nodes.sole_reader(nodes.operand(node, 1)) is node
    )


def _pack_squares(conv: ir.Node) -> None:
    """Each 2x2 square of pixels becomes one pixel of four times the channels, and the stride becomes 1."""
    weights, (top, left) = _levels(conv, 1), nodes.attribute(conv, "pads", (0, 0))[:2]
    weights, left, right = _spread(weights, 3, left, pack=2, outputs=1)
    weights, top, bottom = _spread(weights, 2, top, pack=2, outputs=1)
    quantize = _producer(_producer(conv, 0), 0)
    packed = nodes.insert_before(quantize, "SpaceToDepth", [nodes.operand(quantize)], f"{conv.name}_pack", blocksize=2)
    quantize.replace_input_with(0, packed)
    _set_kernel(conv, weights, strides=(1, 1), pads=(top, left, bottom, right))


def _pair_outputs(conv: ir.Node) -> None:
    """Each four pixels of a row become one pixel that gives two outputs.

    With channels last, as ONNX Runtime keeps them, both ends of this are reshapes that move no data.
    """
    _, channels, height, width = (size or 0 for size in nodes.dims(nodes.operand(conv)))
    weights, (top, left, bottom, _) = _levels(conv, 1), nodes.attribute(conv, "pads", (0, 0, 0, 0))
    outputs = len(weights)
    weights, left, right = _spread(weights, 3, left, pack=4, outputs=2)
    _set_kernel(conv, weights, strides=(2, 1), pads=(top, left, bottom, right))
    for dequantize, indices in ((_producer(conv, 1), (1, 2)), (_producer(conv, 2), (0, 1))):
        for index in indices:
            nodes.set_constant(dequantize, index, np.tile(np.asarray(nodes.constant(dequantize, index)), 2))
    _refold(_producer(conv, 0), (height, width // 4, 4 * channels), f"{conv.name}_pack")
    (dequantize,) = conv.outputs[0].consumers()[0].outputs[0].consumers()
    _refold(dequantize, (height // 2, width // 2, outputs), f"{conv.name}_unpack")


def _spread(weights: np.ndarray, axis: int, before: int, *, pack: int, outputs: int) -> tuple[np.ndarray, int, int]:
    """The weights for an input packed along `axis`, with the padding that they need before and after."""
    weights = np.moveaxis(weights, axis, -1)
    pixels = [[2 * output + tap - before for tap in range(weights.shape[-1])] for output in range(outputs)]
    first, last = min(pixels[0][0] // pack, 0), max(pixels[-1][-1] // pack, 0)
    spread = np.zeros((outputs, len(weights), pack, *weights.shape[1:-1], last - first + 1), weights.dtype)
    for output, row in enumerate(pixels):
        for tap, pixel in enumerate(row):
            spread[output, :, pixel % pack, :, :, pixel // pack - first] = weights[..., tap]
    spread = spread.reshape(outputs * len(weights), -1, *spread.shape[-2:])
    return np.ascontiguousarray(np.moveaxis(spread, -1, axis)), -first, last


def _refold(dequantize: ir.Node, shape: tuple[int, int, int], label: str) -> None:
    """Reshape the integers that `dequantize` reads to `shape`, given as height, width and channels."""
    assert dequantize.graph is not None

    def step(op_type: str, inputs: list[ir.Value], suffix: int, **attributes: Any) -> ir.Value:
        return nodes.insert_before(dequantize, op_type, inputs, f"{label}{suffix}", **attributes)

    value = step("Transpose", [nodes.operand(dequantize)], 0, perm=(0, 2, 3, 1))
    value = step(
        "Reshape", [value, nodes.store(dequantize.graph, f"{label}.shape", np.array([0, *shape], np.int64))], 1
    )
    dequantize.replace_input_with(0, step("Transpose", [value], 2, perm=(0, 3, 1, 2)))


def _set_kernel(conv: ir.Node, weights: np.ndarray, *, strides: tuple[int, int], pads: tuple[int, ...]) -> None:
    nodes.set_constant(_producer(conv, 1), 0, weights)
    for key, values in (("strides", strides), ("pads", pads), ("kernel_shape", weights.shape[2:])):
        conv.attributes.add(ir.AttrInt64s(key, values))
    nodes.operand(conv).shape = conv.outputs[0].shape = None


def _producer(node: ir.Node, index: int) -> ir.Node:
    return nodes.producer(nodes.operand(node, index))


def _levels(conv: ir.Node, index: int) -> np.ndarray:
    return np.asarray(nodes.constant(_producer(conv, index), 0))
