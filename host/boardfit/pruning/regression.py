"""Least squares for one layer: from patches of its input onto what it should have made of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from boardfit.pruning.ordering import damped_cholesky
from boardfit.pruning.passes import LayerCall, as_rows

RIDGE = 0.01
SCARCITY_RIDGE = 0.6
"""More ridge, for each column to a row: the last layers have few positions to an image."""
RELU_ROUNDS = 3
MOMENTUM = 0.7
_BLOCK = 384
_ROWS = 4096


def patches(call: LayerCall, rows: Tensor, output_size: Sequence[int]) -> Tensor:
    """What the layer reads for the given output positions, as rows x taps x channels."""
    source = as_rows(call.input, call.axis)
    kernel = call.arguments["weight"].shape[2:]
    if not kernel:
        return source[rows][:, None]

    def setting(name: str, default: int, axis: int) -> int:
        given = call.arguments.get(name, default)
        return given if isinstance(given, int) else given[axis % len(given)]

    place, *coordinates = (c[:, None] for c in torch.unravel_index(rows, (len(call.input), *output_size)))
    inside = torch.ones_like(place, dtype=torch.bool)
    for axis, (taps, size, coordinate) in enumerate(zip(kernel, call.input.shape[2:], coordinates, strict=True)):
        dilation, named = setting("dilation", 1, axis), call.arguments.get("padding")
        padding = (
            dilation * (taps - 1) // 2 * (named == "same") if isinstance(named, str) else setting("padding", 0, axis)
        )
        along = coordinate * setting("stride", 1, axis) - padding + torch.arange(taps, device=rows.device) * dilation
        place = (place[:, :, None] * size + along.clamp(0, size - 1)[:, None]).flatten(1)
        inside = (inside[:, :, None] & ((along >= 0) & (along < size))[:, None]).flatten(1)
    gathered = source.index_select(0, place.ravel())
    return gathered.index_fill_(0, (~inside).ravel().nonzero()[:, 0], 0).view(*place.shape, -1)


@dataclass(frozen=True)
class Fit:
    weight: Tensor
    """Groups x inputs x outputs."""
    bias: Tensor
    mean: Tensor
    """Of the fitted outputs, as is `variance`."""
    variance: Tensor


def fit(inputs: Tensor, wanted: Tensor, weight: Tensor, bias: Tensor | None, floor: Tensor | None = None) -> Fit:
    """A ridge regression that shrinks toward the present `weight`, for each group of the layer at once.

    `inputs` and `wanted` are groups x rows x columns; `inputs` is overwritten. Where a ReLU follows, `floor` is the
    output below which it gives zero, and there any output below the floor counts as right.
    """
    rows, columns = inputs.shape[1:]
    centre = (
        torch.zeros_like(inputs[:, :1])
        if bias is None
        else _product(inputs.new_ones(len(inputs), 1, rows), inputs).div(rows).to(inputs)
    )
    inputs -= centre
    level = centre.float() @ weight + (0 if bias is None else bias)
    start = _product(inputs, weight.to(inputs)) + level
    gram = _lower_gram(inputs)
    diagonal = gram.diagonal(0, 1, 2)
    diagonal += (RIDGE + SCARCITY_RIDGE * columns / rows) * diagonal.mean(1, keepdim=True) + 1e-12
    factor = damped_cholesky(gram)

    def solve(aim: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        error = aim - start
        lift = error.mean(1, keepdim=True) * (bias is not None)
        change = torch.cholesky_solve(_product(inputs.mT, error.sub_(lift).to(inputs)), factor)
        return change, lift, _product(inputs, change.to(inputs)).add_(start).add_(lift)

    change, lift, fitted = solve(wanted)
    if floor is not None:
        active, previous = wanted > floor, fitted
        for _ in range(RELU_ROUNDS):
            ahead, previous = torch.lerp(previous, fitted, 1 + MOMENTUM), fitted
            change, lift, fitted = solve(torch.where(active, wanted, torch.minimum(ahead, floor)))
    weight = weight + change
    mean = fitted.mean(1)
    return Fit(weight, level + lift - centre.float() @ weight, mean, (fitted - mean[:, None]).square().mean(1))


def _lower_gram(inputs: Tensor) -> Tensor:
    """Summed in FP32 from parts, whose rounding then averages out."""
    groups, _, columns = inputs.shape
    gram = inputs.new_zeros((groups, columns, columns), dtype=torch.float32)
    for part in inputs.split(_ROWS, dim=1):
        turned = part.mT.contiguous()
        for start in range(0, columns, _BLOCK):
            stop = start + _BLOCK
            gram[:, start:stop, :stop] += _product(turned[:, start:stop], turned[:, :stop].mT)
    return gram


def _product(left: Tensor, right: Tensor) -> Tensor:
    # A batched product copies a transposed operand, where a plain one reads it in place.
    return (left @ right if len(left) > 1 else (left[0] @ right[0])[None]).float()
