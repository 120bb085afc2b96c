"""ONNX operators in PyTorch, so that the very graph that will be written can be trained.

Each takes the node's inputs in order and its attributes by name. Rare attributes are not modelled: the whole graph
is compared with ONNX Runtime before any training.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Ints = Sequence[int]


def _padded(x: Tensor, pads: Ints | None, value: float = 0.0) -> tuple[Tensor, Any]:
    """`x`, and the padding that is left for an operator that can only pad both sides alike."""
    if not pads or pads[: len(pads) // 2] == pads[len(pads) // 2 :]:
        return x, list(pads[: len(pads) // 2]) if pads else 0
    return F.pad(x, _last_axis_first(pads), value=value), 0


def _last_axis_first(pads: Ints) -> list[int]:
    rank = len(pads) // 2
    return [pads[axis + side] for axis in reversed(range(rank)) for side in (0, rank)]


def _conv(x: Tensor, weight: Tensor, bias: Tensor | None = None, **a: Any) -> Tensor:
    x, padding = _padded(x, a.get("pads"))
    convolve = (F.conv1d, F.conv2d, F.conv3d)[weight.ndim - 3]
    return convolve(x, weight, bias, a.get("strides", 1), padding, a.get("dilations", 1), a.get("group", 1))


def _conv_transpose(x: Tensor, weight: Tensor, bias: Tensor | None = None, **a: Any) -> Tensor:
    shape = a.get("strides", 1), a.get("pads", [0])[:2], a.get("output_padding", 0)
    return F.conv_transpose2d(x, weight, bias, *shape, a.get("group", 1), a.get("dilations", 1))


def _max_pool(x: Tensor, **a: Any) -> Tensor:
    x, padding = _padded(x, a.get("pads"), -math.inf)
    return F.max_pool2d(
        x, a["kernel_shape"], a.get("strides", 1), padding, a.get("dilations", 1), bool(a.get("ceil_mode"))
    )


def _average_pool(x: Tensor, **a: Any) -> Tensor:
    x, padding = _padded(x, a.get("pads"))
    flags = bool(a.get("ceil_mode")), bool(a.get("count_include_pad"))
    return F.avg_pool2d(x, a["kernel_shape"], a.get("strides", 1), padding, *flags)


def _reducing(reduce: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def run(x: Tensor, axes: Tensor | None = None, /, **a: Any) -> Tensor:
        dims = a.get("axes", range(x.ndim)) if axes is None else axes.tolist()
        return reduce(x, dim=list(dims), keepdim=bool(a.get("keepdims", 1)))

    return run


def _reshape(x: Tensor, shape: Tensor, allowzero: int = 0) -> Tensor:
    return x.reshape([size if size or allowzero else x.shape[axis] for axis, size in enumerate(shape.tolist())])


def _unsqueeze(x: Tensor, axes: Tensor) -> Tensor:
    for axis in sorted([axis % (x.ndim + axes.numel()) for axis in axes.flatten().tolist()]):
        x = x.unsqueeze(axis)
    return x


def _split(x: Tensor, sizes: Tensor | None = None, *, axis: int = 0, num_outputs: int) -> Sequence[Tensor]:
    return x.chunk(num_outputs, axis) if sizes is None else x.split(sizes.tolist(), axis)


def _slice(x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None) -> Tensor:
    index = [slice(None)] * x.ndim
    for place, axis in enumerate(range(len(starts)) if axes is None else axes.tolist()):
        index[axis] = slice(int(starts[place]), int(ends[place]), 1 if steps is None else int(steps[place]))
    return x[tuple(index)]


def _resize(x: Tensor, _: Any = None, scales: Tensor | None = None, sizes: Tensor | None = None, **a: Any) -> Tensor:
    mode = {"nearest": "nearest", "linear": "bilinear", "cubic": "bicubic"}[a.get("mode", "nearest")]
    corners = None if mode == "nearest" else a.get("coordinate_transformation_mode") == "align_corners"
    if sizes is not None:
        return F.interpolate(x, size=sizes.tolist()[-2:], mode=mode, align_corners=corners)
    assert scales is not None
    return F.interpolate(x, scale_factor=scales.tolist()[-2:], mode=mode, align_corners=corners)


def _pad(x: Tensor, pads: Tensor, value: Tensor | None = None, mode: str = "constant") -> Tensor:
    widths = _last_axis_first(pads.tolist())
    if mode == "constant":
        return F.pad(x, widths, value=0 if value is None else float(value))
    return F.pad(x, widths[:4], {"edge": "replicate", "wrap": "circular"}.get(mode, mode))


def _gemm(x: Tensor, weight: Tensor, bias: Tensor | None = None, **a: Any) -> Tensor:
    return F.linear(x, weight if a.get("transB") else weight.T, bias)


def _clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    return F.hardtanh(x, -math.inf if low is None else float(low), math.inf if high is None else float(high))


OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": torch.add,
    "AveragePool": _average_pool,
    "BatchNormalization": lambda x, gain, shift, mean, variance, epsilon=1e-5, **_: F.batch_norm(
        x, mean, variance, gain, shift, eps=epsilon
    ),
    "Cast": lambda x, to, **_: x.to({1: torch.float32, 6: torch.int32, 7: torch.int64, 9: torch.bool}[to]),
    "Clip": _clip,
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Div": lambda a, b: torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc"),
    "Elu": lambda x, alpha=1.0: F.elu(x, alpha),
    "Erf": torch.erf,
    "Exp": torch.exp,
    "Expand": lambda x, shape: x.expand(torch.broadcast_shapes(x.shape, shape.tolist())),
    "Flatten": lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), -1),
    "Gather": lambda x, indices, axis=0: x[(slice(None),) * (axis % x.ndim) + (indices.long(),)],
    "Gelu": lambda x, approximate="none": F.gelu(x, approximate=approximate),
    "Gemm": _gemm,
    "GlobalAveragePool": lambda x: x.mean(list(range(2, x.ndim)), keepdim=True),
    "GlobalMaxPool": lambda x: x.amax(list(range(2, x.ndim)), keepdim=True),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: F.hardtanh(alpha * x + beta, 0, 1),
    "HardSwish": F.hardswish,
    "Identity": lambda x: x,
    "InstanceNormalization": lambda x, gain, shift, epsilon=1e-5: F.group_norm(x, len(gain), gain, shift, epsilon),
    "LayerNormalization": lambda x, gain, shift=None, epsilon=1e-5, **_: F.layer_norm(
        x, gain.shape, gain, shift, epsilon
    ),
    "LeakyRelu": lambda x, alpha=0.01: F.leaky_relu(x, alpha),
    "LogSoftmax": lambda x, axis=-1: x.log_softmax(axis),
    "MatMul": torch.matmul,
    "MaxPool": _max_pool,
    "Mish": F.mish,
    "Mul": torch.mul,
    "Neg": torch.neg,
    "Pad": _pad,
    "Pow": torch.pow,
    "PRelu": lambda x, slope: torch.where(x < 0, x * slope, x),
    "ReduceMax": _reducing(torch.amax),
    "ReduceMean": _reducing(torch.mean),
    "ReduceSum": _reducing(torch.sum),
    "Relu": torch.relu,
    "Reshape": _reshape,
    "Resize": _resize,
    "Shape": lambda x, start=0, end=None: torch.tensor(x.shape[start:end]),
    "Sigmoid": torch.sigmoid,
    "Slice": _slice,
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    "Softplus": F.softplus,
    "Split": _split,
    "Sqrt": torch.sqrt,
    "Squeeze": lambda x, axes=None: x.squeeze() if axes is None else x.squeeze(axes.tolist()),
    "Sub": torch.sub,
    "Tanh": torch.tanh,
    "Transpose": lambda x, perm=None: x.permute(perm or list(reversed(range(x.ndim)))),
    "Unsqueeze": _unsqueeze,
}
