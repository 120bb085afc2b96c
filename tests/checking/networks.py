"""Small ONNX files, each with one known trait."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def save(path, nodes, weights, shape, output):
    graph = helper.make_graph(
        nodes,
        "network",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info(output, TensorProto.FLOAT, [None] * len(shape))],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path


def convolutions(path, layers=2, *, channels=8, size=16, between=None, seed=0, batch=1):
    """A chain of 3x3 convolutions, with the operator `between` after the first."""
    random = np.random.default_rng(seed)
    nodes, weights, value = [], {}, "image"
    for index in range(layers):
        weights[f"w{index}"] = random.normal(0, (9 * channels) ** -0.5, (channels, channels, 3, 3)).astype(np.float32)
        nodes.append(helper.make_node("Conv", [value, f"w{index}"], [f"c{index}"], f"conv{index}", pads=[1] * 4))
        value = f"c{index}"
        if between and index == 0:
            nodes.append(helper.make_node(between, [value], ["odd_out"], "odd"))
            value = "odd_out"
    return save(path, nodes, weights, [batch, channels, size, size], value)


def quantized(path, layers=("int8", "int8"), *, channels=8, size=16, names=None):
    """A QDQ chain. A layer is `int8`, `float`, or `unfused`: INT8 with a float Sigmoid before its output's Q."""
    random = np.random.default_rng(0)
    weights = {"scale": np.float32(0.04), "zero": np.uint8(128), "w_scale": np.float32(0.002), "w_zero": np.int8(0)}
    nodes = []

    def pair(value):
        nodes.append(helper.make_node("QuantizeLinear", [value, "scale", "zero"], [f"{value}_q"]))
        nodes.append(helper.make_node("DequantizeLinear", [f"{value}_q", "scale", "zero"], [f"{value}_dq"]))
        return f"{value}_dq"

    value = pair("image")
    for index, kind in enumerate(layers):
        levels = random.integers(-63, 64, (channels, channels, 3, 3))
        if kind == "float":
            weights[f"w{index}"] = (levels * 0.002).astype(np.float32)
        else:
            weights[f"q{index}"] = levels.astype(np.int8)
            nodes.append(helper.make_node("DequantizeLinear", [f"q{index}", "w_scale", "w_zero"], [f"w{index}"]))
        name = names[index] if names else f"conv{index}"
        nodes.append(helper.make_node("Conv", [value, f"w{index}"], [f"c{index}"], name, pads=[1] * 4))
        value = f"c{index}"
        if kind == "unfused":
            nodes.append(helper.make_node("Sigmoid", [value], [f"s{index}"]))
            value = f"s{index}"
        value = pair(value)
    return save(path, nodes, weights, [1, channels, size, size], value)


def with_shape_arithmetic(path):
    """A convolution, then a reshape to sizes worked out from its output's, then a softmax over few values."""
    weights = {"w": np.ones((4, 4, 1, 1), np.float32), "first": np.array([0]), "rest": np.array([4, 1, -1])}
    nodes = [
        helper.make_node("Conv", ["image", "w"], ["c"], "conv"),
        helper.make_node("Shape", ["c"], ["sizes"], "shape"),
        helper.make_node("Gather", ["sizes", "first"], ["batch"], "pick"),
        helper.make_node("Concat", ["batch", "rest"], ["target"], "join", axis=0),
        helper.make_node("Reshape", ["c", "target"], ["rows"], "view"),
        helper.make_node("Softmax", ["rows"], ["scores"], "softmax"),
    ]
    return save(path, nodes, weights, ["batch", 4, 2, 2], "scores")
