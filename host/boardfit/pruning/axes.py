"""Where an axis of a tensor ends up, after an operator that moves axes or works along other ones."""

import math
from collections.abc import Sequence
from itertools import accumulate
from operator import mul

import numpy as np

from boardfit.pruning.identities import Label
from boardfit.pruning.tape import Op

_REDUCTIONS = {"mean", "sum", "amax", "amin", "max", "min", "var", "std", "var_mean", "norm", "linalg_vector_norm"}
_ALONG_DIM = {"softmax", "_softmax", "log_softmax", "cumsum", "index_select", "narrow", "slice", "split", "chunk"}
_OVER_SPACE = ("upsample_", "_upsample_", "roi_align", "roi_pool", "grid_sampler")
_POOLS = ("max_pool", "avg_pool", "adaptive_avg_pool", "adaptive_max_pool", "_adaptive_avg_pool")


def moved_axis(op: Op, axis: int) -> int | None:
    """Where `axis` of the first input is in the outputs. None if the operator mixes its entries, or is not known."""
    name, args, rank = op.name, op.args, len(op.inputs[0].shape)
    grown = len(op.outputs[0].shape) - rank

    def axes(given: int | Sequence[int] | None) -> list[int]:
        return [a % rank for a in ([given] if isinstance(given, int) else given or range(rank))]

    def unless(touched: Sequence[int]) -> int | None:
        return None if axis in touched else axis - (sum(a < axis for a in touched) if grown else 0)

    if name in _REDUCTIONS | _ALONG_DIM | {"select", "unbind", "split_with_sizes", "flip", "roll"}:
        return unless(axes(args.get("dim", args.get("dims"))))
    if name.startswith(_OVER_SPACE):
        return axis if axis == 1 else None
    if name.startswith(_POOLS):
        return unless(range(rank - int(name.partition("pool")[2][0]), rank))
    if name in ("pad", "constant_pad_nd"):
        return unless([rank - 1 - place // 2 for place, amount in enumerate(args["pad"]) if amount])
    if name == "permute":
        return axes(args["dims"]).index(axis)
    if name in ("transpose", "swapaxes", "t"):
        first, second = axes(list(args.values())[1:] or [0, -1])
        return {first: second, second: first}.get(axis, axis)
    if name in ("movedim", "moveaxis"):
        moves = dict(zip(axes(args["source"]), axes(args["destination"]), strict=True))
        rest = zip(sorted({*range(rank)} - {*moves}), sorted({*range(rank)} - {*moves.values()}), strict=True)
        return (moves | dict(rest))[axis]
    if name in ("expand", "repeat"):
        return axis + grown if op.outputs[0].shape[axis + grown] == op.inputs[0].shape[axis] else None
    if name == "index" and axis >= len(args["indices"]):
        return axis + grown
    return None


def reshaped(label: Label, before: Sequence[int], after: Sequence[int]) -> tuple[list[int], np.ndarray]:
    """The axes of the new shape that the labelled axis is spread over, and the identities across them."""
    strides_before, strides_after = (
        list(accumulate(reversed(shape), mul, initial=1))[::-1] for shape in (before, after)
    )
    stride = math.prod(before[label.axis + 1 :])
    shared = {*strides_before} & {*strides_after}
    low = max(edge for edge in shared if edge <= stride)
    high = min(edge for edge in shared if edge >= stride * len(label.ids))
    spread = [
        a for a, size in enumerate(after) if size > 1 and strides_after[a + 1] >= low and strides_after[a] <= high
    ]
    ids = label.ids[np.arange(0, high, low) // stride % len(label.ids)]
    return spread, ids.reshape([after[axis] for axis in spread])
