"""Running a model on this machine for its outputs. Timing is the agent's job."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

from boardfit.graphs.batching import in_batches_of, side_by_side
from boardfit.graphs.files import load_model
from boardfit.graphs.saturation import is_exposed, saturates, unshared
from boardfit.spec.arrays import Arrays, Runner
from boardfit_core.errors import InputError

Model = Path | str | onnx.ModelProto

_FATAL_ONLY = 4
_MAX_STREAMS = 8
"""Each holds activations of its own."""


def host_session(model: Model, *, threads: int | None = None, optimize: bool = True) -> ort.InferenceSession:
    """A CPU session with exact INT8, that sleeps when idle. With `optimize` off, the graph runs as written."""
    options = ort.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = threads or 0
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    proto = model if isinstance(model, onnx.ModelProto) else load_model(model)
    if optimize and is_exposed(proto) and saturates():
        options.add_session_config_entry("session.x64quantprecision", "1")
        proto = unshared(proto)
    content = proto.SerializeToString()
    try:
        return ort.InferenceSession(content, options, providers=["CPUExecutionProvider"], enable_fallback=False)
    except Exception as error:  # ONNX Runtime's exceptions share no base class.
        raise InputError(
            f"ONNX Runtime {ort.__version__} on this machine cannot load {_named(model)}.",
            cause=_reason(error),
            remedy="Export it again with standard operators, at an opset that this version reads.",
        ) from error


def host_runner(model: Model, *, threads: int | None = None, optimize: bool = True, streams: int = 1) -> Runner:
    """Runs batches of any size, whatever batch the model was exported for. Floats take the model's own width."""
    session = host_session(model, threads=threads, optimize=optimize)
    ports = session.get_inputs()
    first = ports[0].shape[0] if ports and ports[0].shape else None
    size = first if isinstance(first, int) and first > 0 else None
    runner = single_runner(session, _named(model))
    return in_batches_of(size, side_by_side(streams, runner) if streams > 1 else runner)


def bulk_runner(model: Model) -> Runner:
    """For a whole data set. One image is too little work to share out, so each core takes images of its own."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    streams = min(cores, _MAX_STREAMS)
    return host_runner(model, threads=cores - streams + 1, streams=streams)


def single_runner(session: ort.InferenceSession, name: str) -> Runner:
    """One inference for each batch, as it comes."""
    ports = session.get_inputs()

    def run(batches: Iterable[Arrays]) -> Iterator[Arrays]:
        for batch in batches:
            if len(batch) != len(ports):
                wanted = ", ".join(port.name for port in ports)
                raise InputError(f"{len(batch)} inputs were given to {name}, which takes {len(ports)}: {wanted}.")
            feeds = {port.name: _as_type(array, port.type) for port, array in zip(ports, batch, strict=True)}
            try:
                outputs = session.run(None, feeds)
            except Exception as error:
                shapes = ", ".join(str(list(array.shape)) for array in batch)
                raise InputError(
                    f"ONNX Runtime could not run {name} on inputs of shape {shapes}.",
                    cause=_reason(error),
                    remedy="The model takes " + ", ".join(f"{port.name} {port.shape}" for port in ports) + ".",
                ) from error
            yield tuple(outputs)

    return run


def _as_type(array: np.ndarray, port_type: str) -> np.ndarray:
    width = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(double)": np.float64}.get(port_type)
    return array.astype(width, copy=False) if width and array.dtype.kind == "f" else array


def _named(model: Model) -> str:
    return "the model" if isinstance(model, onnx.ModelProto) else str(model)


def _reason(error: Exception) -> str:
    return re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", " ".join(str(error).split()))[:600]
