"""ONNX Runtime as the host sees it: each provider's recipes, and the files that it would mishandle."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto

from boardfit import graphs
from boardfit.devices.backend import Package
from boardfit.graphs.files import nodes_in
from boardfit.spec import events
from boardfit.spec.arrays import Runner
from boardfit.spec.device import DeviceInfo
from boardfit.spec.fallback import CPU, Evidence
from boardfit.spec.profile import Profile
from boardfit.spec.recipes import Precision, Recipe
from boardfit_core.errors import InputError

_TARGETS = {
    "TensorrtExecutionProvider": "tensorrt",
    "CUDAExecutionProvider": "cuda",
    "OpenVINOExecutionProvider": "openvino",
}
_VNNI = {"avx512_vnni", "avx_vnni", "amx_int8"}
# The GPUs of the Jetson Nano and TX2 have no fast INT8.
_NO_INT8 = {"nvidia,tegra210", "nvidia,tegra186"}
_REQUANTIZE = "Quantize the FP32 file for this device with `boardfit quantize`."


class OnnxBackend:
    def __init__(self, profile: Profile, info: DeviceInfo) -> None:
        self._info = info
        self._provider = profile.providers[0]
        self.is_accelerator = self._provider != CPU
        self._is_x86 = info.hardware.architecture.lower() in ("x86_64", "amd64", "i686")
        self._saturates = self._is_x86 and not _VNNI.intersection(info.hardware.cpu_features)
        if self.is_accelerator:
            self._target = _TARGETS.get(self._provider, self._provider.removesuffix("ExecutionProvider").lower())
        else:
            self._target = "arm" if not self._is_x86 else "x86" if self._saturates else "x86-vnni"
        options = profile.provider_options.get(self._provider, {})
        on_cpu = options.get("device_type", "CPU").startswith("CPU")
        # OpenVINO's GPU and NPU devices take FP16 unless told otherwise.
        self._narrows = options.get("precision", "FP32" if on_cpu else "FP16") == "FP16" or any(
            options.get(flag, "").lower() in ("true", "1") for flag in ("trt_fp16_enable", "trt_bf16_enable")
        )
        self._saturates &= not self.is_accelerator or (self._target == "openvino" and on_cpu)

    def recipe(self, precision: Precision) -> Recipe | None:
        hardware, runtime = self._info.hardware, self._info.runtime
        recipe = Recipe(self._target, precision, runtime.max_opset, runtime.max_ir_version)
        if precision == "fp16" and self._is_x86 and not self.is_accelerator:
            return None  # It would be cast to FP32 around every layer.
        if precision != "int8":
            return recipe
        if self._target == "cuda" or (self.is_accelerator and _NO_INT8.intersection(hardware.compatible)):
            return None
        if self._target == "tensorrt":
            return replace(recipe, signed_activations=True, symmetric_activations=True, float_bias=True)
        # Arm's dot-product instructions take two signed operands; x86's take one of each.
        return replace(recipe, signed_activations=self._target == "arm", weight_bits=7 if self._saturates else 8)

    def package(self, path: Path) -> Package:
        if path.suffix.lower() == ".rknn":
            raise InputError(
                f"{path} is an RKNN model, and the profile {self._info.name} uses ONNX Runtime.",
                remedy="Use `--device rk3588`, or give the ONNX file.",
            )
        summary = graphs.inspect(path)
        self._check_versions(path, summary)
        if summary.precision == "int8":
            self._check_int8(path, summary)
        sides = tuple(file.relative_to(path.parent).as_posix() for file in summary.side_files)
        package = Package(
            path, summary.inputs, summary.precision, sides, onnx=path, has_nms=summary.has_nms, narrowed=self._narrows
        )
        if self._target != "tensorrt" or summary.precision == "fp32":
            return package
        options = {"trt_fp16_enable": "True"}
        if summary.precision == "fp16":
            return replace(package, provider_options={self._provider: options})
        return replace(
            package,
            provider_options={self._provider: options | {"trt_int8_enable": "True"}},
            # ONNX Runtime's own rewrites would quantize the biases before TensorRT saw the graph.
            runtime_options={"graph_optimization": "disable"},
        )

    def deployable(self, path: Path) -> Path:
        return path

    def evidence(self, package: Package, reported: Evidence) -> Evidence:
        return reported

    def reference(self, package: Package) -> Runner:
        return graphs.host_runner(package.path, threads=1)

    def _check_versions(self, path: Path, summary: graphs.Summary) -> None:
        runtime = self._info.runtime
        for what, has, most in (
            ("opset", summary.opset, runtime.max_opset),
            ("IR version", summary.ir_version, runtime.max_ir_version),
        ):
            if has > most:
                raise InputError(
                    f"{path} has {what} {has}, too new for {self._info.name}.",
                    cause=f"ONNX Runtime {runtime.version} reads up to {what} {most}.",
                    remedy=f"Export it with `boardfit.export_onnx(..., max_opset={runtime.max_opset}, "
                    f"max_ir_version={runtime.max_ir_version})`, or update the device's runtime.",
                )

    def _check_int8(self, path: Path, summary: graphs.Summary) -> None:
        """A file that would merely be slow is let through, since the placement then shows it."""
        if self._target == "tensorrt" and (fault := next(_tensorrt_faults(graphs.load_model(path)), None)):
            raise InputError(f"{path} is not quantized as TensorRT requires.", cause=fault, remedy=_REQUANTIZE)
        if self._saturates and any(abs(weight.astype(int)).max() > 64 for weight in _signed_weights(path)):
            text = f"{path.name} has full 8-bit weights, which can saturate on this CPU: it has no VNNI. {_REQUANTIZE}"
            events.emit(events.Caution(text))


def _constants(model: onnx.ModelProto) -> dict[str, TensorProto]:
    nodes = [node for node in nodes_in(model.graph) if node.op_type == "Constant"]
    return {tensor.name: tensor for tensor in model.graph.initializer} | {n.output[0]: n.attribute[0].t for n in nodes}


def _signed_weights(path: Path) -> Iterator[np.ndarray]:
    for tensor in _constants(graphs.load_model(path)).values():
        if tensor.data_type == TensorProto.INT8 and len(tensor.dims) > 1 and all(tensor.dims):
            yield onnx.numpy_helper.to_array(tensor)


def _tensorrt_faults(model: onnx.ModelProto) -> Iterator[str]:
    constants = _constants(model)
    for node in nodes_in(model.graph):
        name = node.name or node.op_type
        if node.op_type.startswith(("QLinear", "QGemm", "DynamicQuantize")) or node.op_type.endswith("Integer"):
            yield f"{name} is a {node.op_type}, and TensorRT takes only QuantizeLinear and DequantizeLinear."
        if node.op_type not in ("QuantizeLinear", "DequantizeLinear"):
            continue
        values, zero = (constants.get(node.input[i]) if i < len(node.input) else None for i in (0, 2))
        # With no zero point, QuantizeLinear gives unsigned values unless `output_dtype` says otherwise.
        untyped = len(node.input) < 3 and all(attribute.name != "output_dtype" for attribute in node.attribute)
        if values and values.data_type == TensorProto.INT32:
            yield f"{name} holds a quantized bias, and TensorRT takes biases in float."
        elif (zero and zero.data_type == TensorProto.UINT8) or (untyped and node.op_type == "QuantizeLinear"):
            yield f"{name} is unsigned, and TensorRT takes signed values only."
        elif zero and onnx.numpy_helper.to_array(zero).any():
            yield f"{name} has a zero point other than 0."
