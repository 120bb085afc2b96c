"""How far one set of outputs is from another."""

import math
from dataclasses import dataclass

import numpy as np

from boardfit.graphs.rows import rows_matched
from boardfit.spec.arrays import Arrays


@dataclass(frozen=True)
class Difference:
    """Each figure is that of the worst output. All are infinite when there is a `mismatch`."""

    relative: float = 0.0
    """The error's norm over the expected output's: the measure for FP16 and INT8, whose noise is everywhere."""
    worst: float = 0.0
    """The largest error of any element, over that element's size: the measure for exports, which must be exact."""
    max_abs: float = 0.0
    mismatch: str = ""
    """Why the values could not be compared: other shapes, or NaN on one side alone."""

    def __or__(self, other: "Difference") -> "Difference":
        """The worse of the two on each count, as over several batches."""
        return Difference(
            max(self.relative, other.relative),
            max(self.worst, other.worst),
            max(self.max_abs, other.max_abs),
            self.mismatch or other.mismatch,
        )


def compare_outputs(expected: Arrays, actual: Arrays, *, any_order: bool = False) -> Difference:
    """`any_order` is for a graph that holds an NMS (see `Summary.has_nms`), whose rows change places on near ties."""
    if len(expected) != len(actual):
        return _mismatch(f"there are {len(actual)} outputs in place of {len(expected)}")
    if any_order:
        expected, actual = rows_matched(expected, actual)
    difference = Difference()
    for index, (wanted, got) in enumerate(zip(expected, actual, strict=True)):
        difference |= _compare(np.asarray(wanted), np.asarray(got), f"output {index}")
    return difference


def _compare(expected: np.ndarray, actual: np.ndarray, name: str) -> Difference:
    if expected.shape != actual.shape:
        return _mismatch(f"{name} has shape {list(actual.shape)} in place of {list(expected.shape)}")
    if expected.dtype.kind not in "biuf":
        return Difference() if np.array_equal(expected, actual) else _mismatch(f"{name} has other values")
    expected, actual = expected.astype(np.float64).ravel(), actual.astype(np.float64).ravel()
    finite = np.isfinite(expected) & np.isfinite(actual)
    if not finite.all():
        if not np.array_equal(expected[~finite], actual[~finite], equal_nan=True):
            return _mismatch(f"{name} has NaN or infinity on one side only")
        expected, actual = expected[finite], actual[finite]
    error, size = np.abs(actual - expected), np.abs(expected)
    if not error.any():
        return Difference()
    peak = size.max() or 1.0
    # Elements near zero are held to the output's own scale. That scale is capped, so that pixel coordinates
    # in the hundreds cannot hide an error in the scores beside them.
    floor = max(min(peak, 1.0), peak / 100)
    return Difference(
        relative=float(np.linalg.norm(error) / (np.linalg.norm(size) or math.sqrt(size.size))),
        worst=float((error / np.maximum(size, floor)).max()),
        max_abs=float(error.max()),
    )


def _mismatch(reason: str) -> Difference:
    return Difference(math.inf, math.inf, math.inf, reason)
