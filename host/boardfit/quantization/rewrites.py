"""Rewrites of the float graph that leave its outputs as they are and let more of it run in integers."""

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

from boardfit.quantization import nodes
from boardfit.quantization.targets import Target


def rewrite(model: ir.Model, target: Target) -> set[str]:
    """Change `model` in place, and return the names of the tensors that now hold other values."""
    gated = {nodes.name(nodes.operand(node)) for node in model.graph if nodes.op(node) == "HardSigmoid"}
    steps = [_transpose_gemm, _fold_affine, _pool_mean]
    if target.onnxruntime_cpu:
        steps += [_convolve_batch_norm, _split_hard_swish, _clip_hard_sigmoid, _biased_product_as_gemm]
    for step in steps:
        for node in model.graph:
            step(node)
    passes.RemoveUnusedNodesPass()(model)
    return gated if target.onnxruntime_cpu else set()


def scale_outputs(layer: ir.Node, gain: np.ndarray, shift: np.ndarray | float = 0.0) -> None:
    """Make `layer` give `gain * y + shift`, channel by channel, where it gave `y`."""
    kernel, bias = nodes.kernel(layer), nodes.bias(layer)
    gain = np.broadcast_to(gain, bias.shape).astype(np.float32)
    nodes.set_constant(layer, 1, nodes.as_stored(layer, kernel * gain.reshape(*kernel.shape[:2], 1, 1)))
    nodes.set_constant(layer, 2, (bias * gain + shift).astype(np.float32))


def insert_scaling(anchor: ir.Node, label: str, gain: np.ndarray, shift: np.ndarray) -> ir.Value:
    """`gain * x + shift` for the input of `anchor`, as a depthwise 1x1 convolution, which has an integer kernel."""
    assert anchor.graph is not None
    source = nodes.operand(anchor)
    weights = nodes.store(anchor.graph, f"{label}.1", gain.astype(np.float32).reshape(-1, 1, 1, 1))
    bias = nodes.store(anchor.graph, f"{label}.2", shift.astype(np.float32))
    return nodes.insert_before(anchor, "Conv", [source, weights, bias], label, source, group=len(gain))


def image_channels(value: ir.Value) -> int:
    """The channels of a float NCHW tensor, or 0 for anything else."""
    shape = nodes.dims(value)
    return shape[1] or 0 if len(shape) == 4 and value.dtype == ir.DataType.FLOAT else 0


def _transpose_gemm(node: ir.Node) -> None:
    weights = nodes.constant(node, 1)
    if nodes.op(node) == "Gemm" and weights is not None and not nodes.attribute(node, "transB", 0):
        nodes.set_constant(node, 1, np.ascontiguousarray(weights.T))
        node.attributes.add(ir.AttrInt64("transB", 1))


def _biased_product_as_gemm(node: ir.Node) -> None:
    """ONNX Runtime would make this change itself, but too late to quantize the bias, and then run it all in float."""
    adder = nodes.sole_reader(node.outputs[0]) if nodes.op(node) == "MatMul" and nodes.has_weights(node) else None
    if adder is None or nodes.op(adder) != "Add":
        return
    assert node.graph is not None
    shape, weights = nodes.dims(node.outputs[0]), nodes.kernel(node)[0, :, :, 0]
    bias = nodes.operand(adder, int(adder.inputs[0] is node.outputs[0]))
    if bias.const_value is None or nodes.dims(bias) != (len(weights),) or not shape or shape.count(None) > 1:
        return

    def reshaped(value: ir.Value, sizes: list[int], label: str) -> ir.Value:
        assert node.graph is not None
        stored = nodes.store(node.graph, f"{label}.shape", np.array(sizes, np.int64))
        return nodes.insert_before(node, "Reshape", [value, stored], label, value)

    rows = reshaped(nodes.operand(node), [-1, weights.shape[1]], f"{node.name}_rows")
    rows.shape = ir.Shape([None, weights.shape[1]])
    stored = nodes.store(node.graph, f"{node.name}.1", np.ascontiguousarray(weights))
    product = nodes.insert_before(node, "Gemm", [rows, stored, bias], f"{node.name}_product", rows, transB=1)
    product.shape = ir.Shape([None, len(weights)])
    nodes.remove(adder, reshaped(product, [size or -1 for size in shape], nodes.name(adder)))
    node.graph.remove(node, safe=True)
    nodes.producer(product).name = node.name


def _as_affine(node: ir.Node) -> tuple[ir.Value, np.ndarray, np.ndarray] | None:
    """The input, gain and shift of a node that treats each channel of an image alike."""
    sources = nodes.activations(node)
    channels = image_channels(sources[0]) if len(sources) == 1 else 0
    if not channels or len(node.outputs) != 1:
        return None
    stored = [array for index in range(len(node.inputs)) if (array := nodes.constant(node, index)) is not None]
    if nodes.op(node) == "BatchNormalization" and len(stored) == 4:
        gamma, beta, mean, variance = stored
        gain = gamma / np.sqrt(variance + nodes.attribute(node, "epsilon", 1e-5))
        return sources[0], gain, beta - gain * mean
    if nodes.op(node) in ("Mul", "Add") and len(stored) == 1 and stored[0].ndim <= 4:
        if stored[0].size > 1 and stored[0].shape not in ((1, channels, 1, 1), (channels, 1, 1)):
            return None
        each = np.broadcast_to(stored[0].ravel(), channels)
        return (
            (sources[0], each, np.zeros(channels)) if nodes.op(node) == "Mul" else (sources[0], np.ones(channels), each)
        )
    return None


def _private_convolution(value: ir.Value) -> ir.Node | None:
    """The convolution that gives `value`, if its weights can be changed without harm to any other node."""
    layer = value.producer()
    if layer is None or nodes.op(layer) != "Conv" or not nodes.has_weights(layer) or not nodes.sole_reader(value):
        return None
    return layer if nodes.sole_reader(nodes.operand(layer, 1)) else None


def _fold_affine(node: ir.Node) -> None:
    if (affine := _as_affine(node)) and (layer := _private_convolution(affine[0])):
        scale_outputs(layer, *affine[1:])
        nodes.remove(node, affine[0])


def _convolve_batch_norm(node: ir.Node) -> None:
    if nodes.op(node) == "BatchNormalization" and (affine := _as_affine(node)):
        nodes.remove(node, insert_scaling(node, nodes.name(node), *affine[1:]))


def _pool_mean(node: ir.Node) -> None:
    if nodes.op(node) != "ReduceMean" or not image_channels(source := nodes.operand(node)):
        return
    axes = nodes.attribute(node, "axes", nodes.constant(node, 1))
    if axes is not None and {axis % 4 for axis in axes} == {2, 3}:
        pooled = nodes.insert_before(node, "GlobalAveragePool", [source], nodes.name(node), source)
        pooled.shape = ir.Shape([*nodes.dims(source)[:2], 1, 1])
        if not nodes.attribute(node, "keepdims", 1):
            pooled = nodes.insert_before(node, "Flatten", [pooled], f"{node.name}_flat")
        nodes.remove(node, pooled)


def _split_hard_swish(node: ir.Node) -> None:
    if nodes.op(node) == "HardSwish" and image_channels(source := nodes.operand(node)):
        gate = nodes.insert_before(node, "HardSigmoid", [source], f"{node.name}_gate", source, alpha=1 / 6, beta=0.5)
        nodes.remove(node, nodes.insert_before(node, "Mul", [source, gate], nodes.name(node)))


def _clip_hard_sigmoid(node: ir.Node) -> None:
    """ONNX Runtime has no integer HardSigmoid, but a clipped convolution is one kernel."""
    if nodes.op(node) != "HardSigmoid" or not (channels := image_channels(source := nodes.operand(node))):
        return
    assert node.graph is not None
    gain = np.full(channels, nodes.attribute(node, "alpha", 0.2))
    shift = np.full(channels, nodes.attribute(node, "beta", 0.5))
    if layer := _private_convolution(source):
        scale_outputs(layer, gain, shift)
    else:
        source = insert_scaling(node, nodes.name(node) + nodes.GATE, gain, shift)
    bounds = [nodes.store(node.graph, f"{node.name}.{bound}", np.array(bound, np.float32)) for bound in (0, 1)]
    nodes.remove(node, nodes.insert_before(node, "Clip", [source, *bounds], nodes.name(node)))
