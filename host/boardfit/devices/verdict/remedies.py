"""What to do about a fallback, where a remedy is known."""

from boardfit.spec.fallback import CPU

_OUTSIDE = "Take it out of the graph and do it in the application, after the model."
_TABLE = "If it only builds a position table, compute that once and store it as a buffer, so that it is a constant."

_EQUIVALENTS = {
    "Hardmax": "Write it as Cast(Equal(x, ReduceMax(x))), which differs only at ties, or do it after the model.",
    "Erf": "If it is part of a GELU, use nn.GELU(approximate='tanh') or Hardswish, and check the accuracy again.",
    "Sin": _TABLE,
    "Cos": _TABLE,
    "LRN": "Replace LocalResponseNorm with BatchNorm and fine-tune.",
    "Celu": "Write it as alpha * Elu(x / alpha), which is the same function.",
    "Mish": "Export at opset 17 or lower, where it becomes x * Tanh(Softplus(x)).",
    "Gelu": "Export at opset 19 or lower, where it becomes simpler operators.",
    "HardSwish": "Export at opset 13 or lower, where it becomes x * HardSigmoid(x).",
    "LayerNormalization": "Export at opset 16 or lower, where it becomes simpler operators.",
    "Einsum": "Write it with matmul and permute.",
    "NonMaxSuppression": _OUTSIDE,
    "TopK": _OUTSIDE,
    "ArgMax": _OUTSIDE,
    "NonZero": "Its output's shape depends on the data. Keep a fixed-size mask, and select after the model.",
    "ScatterND": "It comes from assigning to a slice. Build the tensor with torch.cat instead.",
    "If": "It often comes from squeeze() on a dynamic axis. Export with fixed shapes, or use reshape.",
}

_NEEDS = {
    "CUDAExecutionProvider": "an onnxruntime-gpu build for the device's CUDA, with CUDA and cuDNN on the library path",
    "TensorrtExecutionProvider": "an onnxruntime-gpu build for the device's TensorRT, with that on the library path",
    "OpenVINOExecutionProvider": "onnxruntime-openvino, in an environment with no other onnxruntime package",
}


def node_remedy(op: str, requested: str) -> str:
    if op.startswith("QLinear") or op in ("QGemm", "ConvInteger", "MatMulInteger"):
        if requested == "CUDAExecutionProvider":
            return "The CUDA provider has no INT8 kernel for it. Use an FP16 file, or TensorRT with a QDQ file."
        return "Quantize in the QDQ format, as `boardfit quantize` does: accelerators do not take integer operators."
    return _EQUIVALENTS.get(op, "")


def float_remedy(op: str, provider: str) -> str:
    if provider == "CUDAExecutionProvider":
        return "The CUDA provider computes QDQ layers in float. Use an FP16 file, or the TensorRT provider."
    if provider == CPU and op == "ConvTranspose":
        return "The CPU provider has no integer ConvTranspose. Leave it in float, or use Resize and a convolution."
    return (
        "A layer fuses only if its input, weights and output are all quantized, in types that the target takes "
        "(on x86, unsigned activations). "
        "Quantize the FP32 file for this device with `boardfit quantize`."
    )


def loading_remedy(requested: str) -> str:
    needs = _NEEDS.get(requested, "an onnxruntime build that has this provider, and check the name's spelling")
    return f"Install {needs}. `boardfit doctor` shows what loads."
