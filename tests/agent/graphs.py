"""Small ONNX models for the agent to run: sound ones, and ones that misbehave on a real runtime."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

FLOAT = TensorProto.FLOAT
SIGNED_ZERO = np.int8(0)


def save(path, nodes, inputs, outputs, constants=None, *, opset=17, ir_version=8, **saving):
    """`inputs` and `outputs` map names to (element type, shape)."""
    ports = [[helper.make_tensor_value_info(name, *port) for name, port in side.items()] for side in (inputs, outputs)]
    stored = [numpy_helper.from_array(np.asarray(value), name) for name, value in (constants or {}).items()]
    graph = helper.make_graph(nodes, "test", *ports, stored)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=ir_version)
    onnx.save(model, path, **saving)
    return path


def convolutions(path, *, channels=8, side=16, layers=2, batch=1, seed=0, between=None, name="conv", **saving):
    """`between` names an operator to put after the first layer."""
    generator = np.random.default_rng(seed)
    nodes, weights, tensor, width = [], {}, "x", 3
    for index in range(layers):
        weights[f"w{index}"] = generator.normal(0, (4.5 * width) ** -0.5, (channels, width, 3, 3)).astype(np.float32)
        nodes.append(helper.make_node("Conv", [tensor, f"w{index}"], [f"c{index}"], f"{name}{index}", pads=[1] * 4))
        operator = between if between and index == 0 else "Relu"
        nodes.append(helper.make_node(operator, [f"c{index}"], [f"r{index}"], f"{operator.lower()}{index}"))
        tensor, width = f"r{index}", channels
    nodes.append(helper.make_node("GlobalAveragePool", [tensor], ["y"], "pool"))
    inputs, outputs = {"x": (FLOAT, [batch, 3, side, side])}, {"y": (FLOAT, [batch, channels, 1, 1])}
    return save(path, nodes, inputs, outputs, weights, **saving)


def matrix(path, megabytes, *, seed=0, **saving):
    """One product with weights of that size."""
    width = int((megabytes * 1e6 / 4) ** 0.5)
    weights = {"w": np.random.default_rng(seed).random((width, width), np.float32)}
    ports = [{name: (FLOAT, [1, width])} for name in "xy"]
    return save(path, [helper.make_node("MatMul", ["x", "w"], ["y"])], *ports, weights, **saving)


def doubler(path, shape=("n", 4), kind=FLOAT, name=""):
    ports = [{port: (kind, list(shape))} for port in "xy"]
    return save(path, [helper.make_node("Add", ["x", "x"], ["y"], name)], *ports)


def endless(path):
    body = helper.make_graph(
        [helper.make_node("Identity", ["go"], ["still"]), helper.make_node("Neg", ["before"], ["after"])],
        "body",
        [
            helper.make_tensor_value_info(*port)
            for port in (("i", TensorProto.INT64, []), ("go", TensorProto.BOOL, []), ("before", FLOAT, [1]))
        ],
        [helper.make_tensor_value_info(*port) for port in (("still", TensorProto.BOOL, []), ("after", FLOAT, [1]))],
    )
    loop = helper.make_node("Loop", ["trips", "true", "x"], ["y"], body=body)
    return save(path, [loop], {"x": (FLOAT, [1])}, {"y": (FLOAT, [1])}, {"trips": np.int64(2**62), "true": True})


def glutton(path, megabytes):
    """Holds that much in one activation."""
    nodes = [helper.make_node("Expand", ["x", "size"], ["wide"]), helper.make_node("ReduceSum", ["wide"], ["y"])]
    return save(path, nodes, {"x": (FLOAT, [1])}, {"y": (FLOAT, [1])}, {"size": np.array([megabytes * 250_000])})


def quantized(path, *, zero_point=SIGNED_ZERO, weight_peak=127, bias=None):
    """One convolution in the QDQ format."""
    constants = {
        "s": np.float32(0.05),
        "z": zero_point,
        "wz": np.int8(0),
        "w": np.full((4, 3, 1, 1), weight_peak, "i1"),
    }
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "s", "z"], ["q"], "quantize"),
        helper.make_node("DequantizeLinear", ["q", "s", "z"], ["d"]),
        helper.make_node("DequantizeLinear", ["w", "s", "wz"], ["wd"]),
    ]
    if bias is not None:
        constants["b"] = bias
        nodes.append(helper.make_node("DequantizeLinear", ["b", "s"], ["bd"], "bias"))
    nodes.append(helper.make_node("Conv", ["d", "wd", *(["bd"] if bias is not None else [])], ["y"], "conv"))
    return save(path, nodes, {"x": (FLOAT, [1, 3, 4, 4])}, {"y": (FLOAT, [1, 4, 4, 4])}, constants)
