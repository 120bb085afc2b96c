"""An ONNX model as the toolkit needs it, or the reason that it cannot be."""

from pathlib import Path

import numpy as np
import onnx

from boardfit import graphs
from boardfit.graphs.files import nodes_in
from boardfit.graphs.names import spoken
from boardfit.graphs.summary import fix_batch
from boardfit_core.errors import InputError

MAX_OPSET = 19
MAX_IR_VERSION = 10

_SIZED_BY_VALUES = ("NonMaxSuppression", "NonZero", "Unique", "Compress")


def fitted(path: Path) -> onnx.ModelProto:
    """The model at `path`, computing the same. A dynamic batch becomes 1."""
    model = graphs.load_model(path)
    _refuse_what_cannot_compile(model, path)
    fix_batch(model)
    _state_zero_points(model.graph)
    # Nothing up to that opset needs a later IR version, though the onnx package stamps its newest on every file.
    model.ir_version = min(model.ir_version, MAX_IR_VERSION)
    return model


def _refuse_what_cannot_compile(model: onnx.ModelProto, path: Path) -> None:
    summary = graphs.inspect(model)
    if summary.opset > MAX_OPSET:
        raise InputError(
            f"{path} has opset {summary.opset}, and rknn-toolkit2 reads {MAX_OPSET} at most.",
            remedy=f"Export it again at opset {MAX_OPSET} or lower; `boardfit.export_onnx` does so by default.",
        )
    for port in summary.inputs:
        if any(isinstance(size, str) for size in port.shape[1:]):
            raise InputError(
                f"The input {port.name} of {path} has the dynamic shape {list(port.shape)}.",
                cause="The NPU's program is compiled for one shape.",
                remedy="Export it again at the size that you will deploy.",
            )
    if sized := [node for node in nodes_in(model.graph) if node.op_type in _SIZED_BY_VALUES]:
        places = dict.fromkeys(f"{node.op_type} in {spoken(graphs.module_of(node))}" for node in sized)
        raise InputError(
            f"RKNN cannot run {path}: it has {', '.join(list(places)[:3])}.",
            cause="The size of what these give depends on the image, and the NPU's program has fixed shapes.",
            remedy="Keep the final NMS out of the graph. A two-stage detector needs these between its stages, with "
            "RoiAlign: run it with `--device rk3588-cpu`, or use a one-stage detector.",
        )


def _state_zero_points(graph: onnx.GraphProto) -> None:
    """ONNX lets a zero point of 0 go unsaid, as it usually does for biases. The toolkit then fails to index it."""
    stored = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "DequantizeLinear" and not any(node.input[2:]) and stored.keys() >= set(node.input[:2]):
            values, scale = (stored[name] for name in node.input[:2])
            zeros = np.zeros(scale.dims, onnx.helper.tensor_dtype_to_np_dtype(values.data_type))
            graph.initializer.append(onnx.numpy_helper.from_array(zeros, f"{node.output[0]}_unsaid_zero_point"))
            node.input[2:] = [graph.initializer[-1].name]
