"""Latency statistics. Plain Python, so that the idle agent need not hold NumPy."""

from __future__ import annotations

import math
from statistics import median
from typing import Sequence

_BLOCKS = 10
_STUDENT_95 = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262)


def samples_needed(percentile: float) -> int:
    """The fewest samples of which, 99 times in 100, two or more lie past the true percentile.

    This is MLPerf's bound: 64 samples for the 90th percentile and 662 for the 99th.
    """
    below = max(percentile, 100 - percentile) / 100
    count = 2
    while below**count + count * (1 - below) * below ** (count - 1) > 0.01:
        count += 1
    return count


def percentile_of(timings: Sequence[float], percentile: float) -> float | None:
    """Interpolated between samples, or None when there are too few to back it."""
    if len(timings) < samples_needed(percentile):
        return None
    ordered = sorted(timings)
    lower, fraction = divmod((len(ordered) - 1) * percentile / 100, 1)
    return ordered[int(lower)] + fraction * (ordered[int(lower) + 1] - ordered[int(lower)])


def blocks(timings: Sequence[float], count: int = _BLOCKS) -> list[float]:
    """The medians of up to `count` consecutive stretches of equal length."""
    count = min(count, len(timings))
    return [median(timings[len(timings) * i // count : len(timings) * (i + 1) // count]) for i in range(count)]


def median_interval(timings: Sequence[float]) -> tuple[float, float]:
    """A 95% interval for the median of two or more timings, given in the order in which they were taken.

    Neighbouring timings share the device's moods, so an interval that took them as independent would be far too
    narrow. This one comes from how the medians of consecutive stretches differ.
    """
    medians = blocks(timings)
    mean = sum(medians) / len(medians)
    deviation = math.sqrt(sum((value - mean) ** 2 for value in medians) / (len(medians) - 1))
    # A median wanders further than a mean does, by the root of pi over two.
    half = _STUDENT_95[len(medians) - 2] * deviation * math.sqrt(math.pi / 2 / len(medians))
    middle = median(timings)
    return max(middle - half, min(timings)), min(middle + half, max(timings))


def drift(timings: Sequence[float]) -> float:
    """How much slower the last fifth is than the first, as a share."""
    medians = blocks(timings, 5)
    return medians[-1] / medians[0] - 1
