"""From floats to integers: the grid of an activation, and a layer's weights and bias."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from boardfit.quantization import nodes
from boardfit.quantization.rounding import Patches
from boardfit.spec.quantization import TensorRange
from boardfit.spec.recipes import Recipe

SMALLEST_SCALE = 1e-9
"""The product or ratio of any three scales then stays far from float32's denormals."""
LARGEST_BIAS = 2**30
"""Leaves half of a 32-bit accumulator for the sum of products."""


@dataclass(frozen=True)
class Grid:
    """The values `scale * (level - zero_point)`, for each level of `dtype`."""

    scale: float
    zero_point: int
    dtype: type[np.integer]

    @property
    def steps(self) -> tuple[int, int]:
        """The lowest and highest value, in steps from zero."""
        levels = np.iinfo(self.dtype)
        return levels.min - self.zero_point, levels.max - self.zero_point

    def round(self, array: np.ndarray) -> np.ndarray:
        return np.rint(array / np.float32(self.scale)).clip(*self.steps) * np.float32(self.scale)


def grid_for(span: TensorRange, recipe: Recipe) -> Grid:
    dtype = np.int8 if recipe.signed_activations else np.uint8
    first = int(np.iinfo(dtype).min)
    if recipe.symmetric_activations:
        return Grid(_usable(max(-span.low, span.high) / 127), first + 128, dtype)
    scale = _usable((span.high - span.low) / 255)
    return Grid(scale, first + min(round(-span.low / scale), 255), dtype)


def _usable(scale: float) -> float:
    # A tensor that was all zeros has no scale of its own. A tiny one would make its readers' biases overflow.
    return float(np.float32(max(scale, SMALLEST_SCALE) if scale else 1 / 255))


@dataclass(frozen=True)
class IntegerWeights:
    """`levels` is shaped as `nodes.kernel` gives it; `scales` and `bias` have one float for each output channel."""

    levels: np.ndarray
    scales: np.ndarray
    bias: np.ndarray

    @property
    def values(self) -> np.ndarray:
        return self.levels * self.scales.reshape(*self.levels.shape[:2], 1, 1)


def top_level(recipe: Recipe) -> int:
    return int(2 ** (recipe.weight_bits - 1) - 1)


def weight_scales(layer: ir.Node, input_scale: float, recipe: Recipe) -> np.ndarray:
    kernel = nodes.kernel(layer)
    filling = np.maximum(kernel.max((2, 3)), -kernel.min((2, 3))).ravel() / top_level(recipe)
    # Sparsity training leaves channels whose weights are all but zero and whose bias is not.
    least = np.maximum(np.abs(nodes.bias(layer)) / input_scale / LARGEST_BIAS, SMALLEST_SCALE)
    return np.maximum(filling, least).astype(np.float32)


def quantize_weights(
    layer: ir.Node, scales: np.ndarray, recipe: Recipe, patches: Patches | None = None, *, correct_bias: bool = False
) -> IntegerWeights:
    """With `correct_bias`, the bias makes up for the mean shift that rounding gives each output on `patches`."""
    kernel, bias = nodes.kernel(layer), nodes.bias(layer)
    exact = (kernel / scales.reshape(*kernel.shape[:2], 1, 1)).reshape(*kernel.shape[:2], -1)
    correct_bias &= nodes.op(layer) != "MatMul"
    levels = patches.round(exact, top_level(recipe), centred=correct_bias) if patches else np.rint(exact)
    if patches and correct_bias:
        bias = bias - ((levels - exact) @ patches.mean()[:, :, None]).ravel() * scales
    return IntegerWeights(levels.astype(np.int8).reshape(kernel.shape), scales, bias)
