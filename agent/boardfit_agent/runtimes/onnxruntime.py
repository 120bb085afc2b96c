"""ONNX Runtime, with any of its providers."""

from __future__ import annotations

import ctypes
import json
import os
import re
import time
from collections import defaultdict
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, Callable, Sequence

import numpy as np
import onnxruntime as ort

from boardfit_agent import system
from boardfit_agent.runtimes.base import Inference, Runtime, Setup
from boardfit_core import wire
from boardfit_core.errors import DeviceError, InputError

_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"
_TENSORRT = "TensorrtExecutionProvider"
_OPENVINO = "OpenVINOExecutionProvider"

_LEVELS = {"disable": "DISABLE_ALL", "basic": "ENABLE_BASIC", "extended": "ENABLE_EXTENDED", "all": "ENABLE_ALL"}
_PROFILED_RUNS = 5
_PROFILED_S = 0.05
# Their time is that of the nodes inside them, which the profile lists too.
_CONTAINERS = ("If", "Loop", "Scan")
_NVIDIA_LIBRARIES = (
    ("cuda", "libcudart.so", ("13", "12", "11.0"), "cudaRuntimeGetVersion"),
    ("cudnn", "libcudnn.so", ("9", "8"), "cudnnGetVersion"),
    ("tensorrt", "libnvinfer.so", ("11", "10", "8"), "getInferLibVersion"),
)


class OnnxRuntime(Runtime):
    @classmethod
    def probe(cls) -> wire.RuntimeInfo:
        # The Azure provider calls a web service, and runs nothing on the device.
        providers = [name for name in ort.get_available_providers() if name != "AzureExecutionProvider"]
        return wire.RuntimeInfo(
            version=ort.__version__,
            providers=providers,
            max_opset=_highest(lambda opset: _tiny_model(opset=opset)),
            max_ir_version=_highest(lambda ir_version: _tiny_model(ir_version=ir_version)),
            versions=_nvidia_versions() if _CUDA in providers else {},
        )

    @classmethod
    def trial(cls, target: wire.Target) -> None:
        Path("tiny.onnx").write_bytes(_tiny_model())
        runtime = cls(Setup(Path("tiny.onnx"), target, Path("engines"), Path("shared")))
        runtime.bind([np.ones((1, 1, 1, 8), np.float32)])()
        if target.providers[0] not in runtime.providers():
            raise DeviceError(f"The session came up with {', '.join(runtime.providers())} instead.")

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self.engine_cached = any(setup.engine_folder.glob("*"))
        self._session = self._open(profiled=False)

    def bind(self, inputs: Sequence[np.ndarray]) -> Inference:
        names = [spec.name for spec in self._session.get_inputs()]
        if len(names) != len(inputs):
            raise InputError(f"The model takes {len(names)} inputs, and was given {len(inputs)}.")
        outputs = [spec.name for spec in self._session.get_outputs()]
        return partial(self._session.run, outputs, dict(zip(names, inputs)))

    def providers(self) -> list[str]:
        return list(self._session.get_providers())

    def placement(self, inputs: Sequence[np.ndarray]) -> wire.Placement:
        del self._session
        self._session = self._open(profiled=True)
        infer = self.bind(inputs)
        infer()
        deadline = time.monotonic() + _PROFILED_S
        for _ in range(_PROFILED_RUNS):
            infer()
            if time.monotonic() > deadline:
                break
        profile = Path(self._session.end_profiling()).read_text(encoding="utf-8", errors="replace")
        return wire.Placement(nodes=read_profile(profile))

    def accelerator_bytes(self) -> int | None:
        active = self.providers()[0]
        if active == _CPU or (active == _OPENVINO and self._options(active).get("device_type", "").startswith("CPU")):
            return 0
        if active not in (_CUDA, _TENSORRT):
            return None
        # A Jetson's driver, and any in a container, lists no process of ours.
        listed = system.output_of("nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits")
        mebibytes = re.findall(rf"^{os.getpid()}, (\d+)$", listed, re.MULTILINE)
        return sum(map(int, mebibytes)) << 20 if mebibytes else None

    def _open(self, *, profiled: bool) -> Any:
        """The runtime's own fallbacks stay on, as in production: the point is to see them happen."""
        target = self._setup.target
        settings = dict(target.runtime_options)
        level = settings.pop("graph_optimization", "all")
        if level not in _LEVELS:
            raise InputError(f"`graph_optimization` is {level[:40]!r}.", remedy=f"Use one of: {', '.join(_LEVELS)}.")
        # CUDA libraries installed by pip are found only by an application that asks for them.
        if settings.pop("preload_dlls", "").lower() in ("true", "1"):
            ort.preload_dlls()
        options = ort.SessionOptions()
        options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, f"ORT_{_LEVELS[level]}")
        options.intra_op_num_threads = target.threads
        options.inter_op_num_threads = 1
        options.enable_profiling = profiled
        for key, value in settings.items():
            options.add_session_config_entry(key, value)
        providers = [(name, self._options(name)) for name in target.providers]
        return ort.InferenceSession(str(self._setup.model), options, providers=providers)

    def _options(self, provider: str) -> dict[str, str]:
        setup = self._setup
        given = (
            dict(setup.target.provider_options[provider].values) if provider in setup.target.provider_options else {}
        )
        if provider not in (_TENSORRT, _OPENVINO):
            return given
        setup.engine_folder.mkdir(parents=True, exist_ok=True)
        if provider == _OPENVINO:
            return {"num_of_threads": str(setup.target.threads), **given, "cache_dir": str(setup.engine_folder)}
        setup.shared_folder.mkdir(parents=True, exist_ok=True)
        # The paths are always ours: TensorRT's own cache key ignores the weights.
        caches = {"trt_engine_cache_path": str(setup.engine_folder)}
        # Older versions refuse this option, and keep the timing cache beside the engines.
        if tuple(map(int, ort.__version__.split(".")[:2])) >= (1, 17):
            caches["trt_timing_cache_path"] = str(setup.shared_folder)
        return {"trt_engine_cache_enable": "True", "trt_timing_cache_enable": "True", **given, **caches}


def read_profile(text: str) -> list[wire.NodeRun]:
    """Each kernel's median time over the profiled runs, but for the first, cold one."""
    runs: list[dict[tuple[str, str], float]] = [defaultdict(float)]
    details: dict[tuple[str, str], dict[str, Any]] = {}
    for event in json.loads(text, strict=False):
        if event.get("cat") == "Session" and event["name"] == "model_run":
            runs.append(defaultdict(float))
        elif event.get("cat") == "Node" and event["name"].endswith("_kernel_time"):
            key = event["name"][: -len("_kernel_time")], event["args"].get("node_index", "")
            details.setdefault(key, event["args"])
            runs[-1][key] += 0 if event["args"]["op_name"] in _CONTAINERS else event["dur"] / 1000
    warm = runs[1:-1] or runs[:1]
    return [
        wire.NodeRun(
            name=key[0],
            op=node["op_name"],
            provider=node["provider"],
            time_ms=median(run[key] for run in warm),
            input_types=[kind for tensor in node.get("input_type_shape", []) for kind in tensor],
            output_types=[kind for tensor in node.get("output_type_shape", []) for kind in tensor],
            output_elements=sum(int(np.prod(*tensor.values())) for tensor in node.get("output_type_shape", [])),
        )
        for key, node in details.items()
    ]


def _tiny_model(opset: int = 7, ir_version: int = 7) -> bytes:
    """One Relu on 1x1x1x8 floats, as ONNX's protobuf: boards have no onnx package. Numbers are below 128."""

    def field(number: int, *parts: bytes) -> bytes:
        return bytes([number << 3 | 2, sum(map(len, parts))]) + b"".join(parts)

    def integer(number: int, value: int) -> bytes:
        return bytes([number << 3, value])

    tensor = field(2, field(1, integer(1, 1), field(2, *(field(1, integer(1, size)) for size in (1, 1, 1, 8)))))
    node = field(1, field(1, b"x"), field(2, b"y"), field(4, b"Relu"))
    graph = field(7, node, field(2, b"g"), field(11, field(1, b"x"), tensor), field(12, field(1, b"y"), tensor))
    return integer(1, ir_version) + graph + field(8, integer(2, opset))


def _highest(model_at: Callable[[int], bytes]) -> int:
    """The highest version that loads. The runtime does not tell, and a table of releases would go stale."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    loads, fails = 7, 64
    while fails - loads > 1:
        middle = (loads + fails) // 2
        try:
            ort.InferenceSession(model_at(middle), options, providers=[_CPU])
            loads = middle
        except Exception:
            fails = middle
    return loads


def _nvidia_versions() -> dict[str, str]:
    """As the libraries that the loader finds give them, such as 100300 for TensorRT 10.3."""
    versions = {}
    for name, stem, majors, function in _NVIDIA_LIBRARIES:
        for major in majors:
            try:
                version_of = getattr(ctypes.CDLL(f"{stem}.{major}"), function)
            except (OSError, AttributeError):
                continue
            # CUDA's function fills in its argument. The others take none, and return the version.
            written = ctypes.c_int()
            returned = version_of(ctypes.byref(written))
            versions[name] = str(written.value or returned)
            break
    return versions


RUNTIME = OnnxRuntime
