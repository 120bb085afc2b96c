"""Whether a model became slower: estimates with intervals, and the rule for looking again.

One look is one measurement in fresh worker processes. Two processes running one model can differ by a few percent
for as long as they live, which no interval drawn from a single look can show. So no slowdown stands on one look.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from statistics import median
from typing import Literal

import numpy as np

from boardfit_core.latency import blocks

Rounds = Sequence[Sequence[float]]
Outcome = Literal["within", "slower", "unclear"]

MOST_LOOKS = 5
_STRETCHES = 20
_QUIET_PERCENTILE = 10
_RESAMPLES = 1000
_STORED_CONFIRMATIONS = 4


@dataclass(frozen=True)
class Slowdown:
    """`change` and the ends of its 95% interval are shares: 0.1 is 10% slower."""

    method: Literal["in_turn", "stored"]
    outcome: Outcome
    change: float
    low: float
    high: float
    looks: int
    before_ms: float


def in_turn(looks: Iterable[tuple[Rounds, Rounds]], tolerance: float) -> Slowdown:
    """Judge an old and a new model by their neighbouring rounds, taking only as many `looks` as it needs."""
    ratios: list[float] = []
    before: list[float] = []
    past = 0
    for count, (old, new) in enumerate(islice(looks, MOST_LOOKS), 1):
        pairs = [(median(first), median(second)) for first, second in zip(old, new, strict=False)]
        fresh = [second / first - 1 for first, second in pairs]
        before += [first for first, _ in pairs]
        ratios += fresh
        past += median(fresh) > tolerance
        change, (low, high) = median(ratios), _median_interval(ratios)

        # Looks may run out with the tolerance still inside the interval. Half of it must then be beyond doubt.
        floor = tolerance / 2 if count == MOST_LOOKS else tolerance
        outcome: Outcome = "unclear"
        if change > tolerance and low > floor and past >= 2 and past > count / 2:
            outcome = "slower"
        elif high <= tolerance and past < count / 2:
            outcome = "within"
        if outcome != "unclear":
            break
    return Slowdown("in_turn", outcome, change, low, high, count, median(before))


def stretches(timings_ms: Sequence[float]) -> list[float]:
    """What a baseline keeps of one look: the medians of its consecutive stretches, fastest first."""
    return sorted(blocks(timings_ms, _STRETCHES))


def against_stored(stored: Rounds, looks: Iterable[Sequence[float]], tolerance: float) -> Slowdown:
    """Judge today's timings against the `stretches` of earlier looks, taking only as many `looks` as it needs.

    Nothing cancels the noise between two days, but noise only ever adds time. Each side is therefore represented by
    the quietest stretches of its quietest look, and one look within the tolerance clears the model.
    """
    before = min(stored, key=_quiet_pace)
    seen: list[Sequence[float]] = []
    for count, timings in enumerate(islice(looks, MOST_LOOKS), 1):
        seen.append(stretches(timings))
        now = min(seen, key=_quiet_pace)
        change = _quiet_pace(now) / _quiet_pace(before) - 1
        low, high = _quiet_interval(before, now)

        floor = tolerance / 2 if count == MOST_LOOKS else tolerance
        outcome: Outcome = "unclear"
        if change <= tolerance:
            outcome = "within"
        elif low > floor and count >= _STORED_CONFIRMATIONS:
            outcome = "slower"
        if outcome != "unclear":
            break
    return Slowdown("stored", outcome, change, low, high, count, _quiet_pace(before))


def _median_interval(values: Sequence[float]) -> tuple[float, float]:
    """The sign test's interval, which assumes nothing of the distribution: timings have long tails."""
    ordered = sorted(values)
    outside = max(math.floor((len(ordered) - 1.96 * math.sqrt(len(ordered)) - 1) / 2), 0)
    return ordered[outside], ordered[-1 - outside]


def _quiet_pace(stretches_ms: Sequence[float]) -> float:
    return float(np.percentile(stretches_ms, _QUIET_PERCENTILE))


def _quiet_interval(before: Sequence[float], now: Sequence[float]) -> tuple[float, float]:
    random = np.random.default_rng(0)
    old, new = (
        np.percentile(random.choice(side, (_RESAMPLES, len(side))), _QUIET_PERCENTILE, axis=1) for side in (before, now)
    )
    low, high = np.percentile(new / old - 1, [2.5, 97.5])
    return float(low), float(high)
