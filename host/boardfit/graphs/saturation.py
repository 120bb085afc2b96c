"""Exact INT8 on an x86 host without VNNI, whose fast kernels saturate on 8-bit weights.

ONNX Runtime has exact kernels behind an option. They are slower, so they are asked for only where they are needed.
"""

from functools import cache

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper

_SAFE_LEVEL = 64


@cache
def saturates() -> bool:
    """Found by multiplying the largest values, since the runtime does not say which kernels it chose."""
    depth = 64
    graph = helper.make_graph(
        [helper.make_node("MatMulInteger", ["x", "w"], ["y"])],
        "largest",
        [helper.make_tensor_value_info("x", TensorProto.UINT8, [4, depth])],
        [helper.make_tensor_value_info("y", TensorProto.INT32, None)],
        [numpy_helper.from_array(np.full((depth, 16), 127, np.int8), "w")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    (sums,) = session.run(None, {"x": np.full((4, depth), 255, np.uint8)})
    return bool((sums != depth * 255 * 127).any())


def is_exposed(model: onnx.ModelProto) -> bool:
    """Whether any signed weights take more than 7 bits."""
    weights = (numpy_helper.to_array(tensor) for tensor in model.graph.initializer if _is_signed(tensor))
    return any(values.size and max(int(values.max()), -int(values.min())) > _SAFE_LEVEL for values in weights)


def unshared(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy in which each layer has signed weights of its own.

    The option rewrites them once for each layer under one name, and the session then fails to load wherever a head
    is used at several levels.
    """
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    graph = copy.graph
    signed = {tensor.name: tensor for tensor in model.graph.initializer if _is_signed(tensor)}
    unpacking = {
        node.output[0]: node
        for node in model.graph.node
        if node.op_type == "DequantizeLinear" and node.input[0] in signed
    }

    def with_own_weights(node: onnx.NodeProto, mark: str) -> None:
        for index, name in enumerate(node.input):
            if name in signed and signed[name].dims:
                node.input[index] = name + mark
                graph.initializer.add().CopyFrom(signed[name])
                graph.initializer[-1].name = name + mark

    # The originals stay for whatever else reads them; the runtime drops those that nothing does.
    for number, node in enumerate(list(graph.node)):
        if node.output and node.output[0] not in unpacking:
            with_own_weights(node, f"@{number}")
        for index, name in enumerate(node.input):
            if name in unpacking:
                mark, own = f"@{number}.{index}", graph.node.add()
                own.CopyFrom(unpacking[name])
                own.name = own.output[0] = node.input[index] = name + mark
                with_own_weights(own, mark)
    return copy


def _is_signed(tensor: TensorProto) -> bool:
    return tensor.data_type == TensorProto.INT8
