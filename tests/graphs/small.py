"""Small ONNX models written by hand, so that these tests need no exporter."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def model_of(nodes, inputs, outputs, weights=None, opset=18):
    graph = helper.make_graph(
        nodes,
        "small",
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in inputs.items()],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in outputs.items()],
        [numpy_helper.from_array(np.asarray(values), name) for name, values in (weights or {}).items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)


def chain(batch=1, activation="Relu", spoil=None, width=8, opset=18):
    """Three convolutions with an activation after each, on 3 x 8 x 12. `spoil` names one whose weights are off."""
    generator = np.random.default_rng(0)
    nodes, weights, source, channels = [], {}, "input", 3
    for module in ("stem", "body.0", "head"):
        weight = generator.standard_normal((width, channels, 3, 3)) / np.sqrt(9 * channels)
        weights[f"{module}.weight"] = (weight * (1.5 if module == spoil else 1)).astype(np.float32)
        made, result = f"{module}/Conv_out", "output" if module == "head" else f"{module}.act/out"
        op = activation if module == "body.0" else "Relu"
        nodes.append(helper.make_node("Conv", [source, f"{module}.weight"], [made], f"{module}/Conv", pads=[1] * 4))
        nodes.append(helper.make_node(op, [made], [result], f"{module}.act/{op}"))
        source, channels = result, width
    return model_of(nodes, {"input": [batch, 3, 8, 12]}, {"output": [batch, width, 8, 12]}, weights, opset)


def saved(model, path, **options):
    onnx.save(model, path, **options)
    return path


def images(count, seed=1):
    return (np.random.default_rng(seed).standard_normal((count, 3, 8, 12), np.float32),)
