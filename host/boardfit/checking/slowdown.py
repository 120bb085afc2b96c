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

from boardfit.spec.fallback import CPU
from boardfit.spec.measurement import Measurement

Outcome = Literal["within", "slower", "unclear"]

MOST_LOOKS = 5
# By chance alone, four looks are all slower than five others once in 126 times.
STORED_LOOKS = 5
_CONFIRMING_LOOKS = 4


@dataclass(frozen=True)
class Slowdown:
    """`change`, `low` and `high` are shares: 0.1 is 10% slower."""

    method: Literal["in_turn", "stored"]
    outcome: Outcome
    change: float
    low: float
    high: float
    """In turn, the ends of a 95% interval. Otherwise the least and the most between any two single looks."""
    looks: int
    before_ms: float


def paces(measurement: Measurement) -> list[float]:
    """For each round, how long an inference takes when no other process gets in its way."""
    # The time spent waiting for a core can be taken out only where one thread does all the work.
    if measurement.rounds_own_ms and measurement.threads == 1 and measurement.provider.requested == CPU:
        return list(measurement.rounds_own_ms)
    return [sorted(timings)[len(timings) // 4] for timings in measurement.rounds_ms]


def in_turn(looks: Iterable[tuple[Sequence[float], Sequence[float]]], tolerance: float) -> Slowdown:
    """Judge by the `paces` of an old and a new model in neighbouring rounds, taking only the `looks` it needs."""
    ratios: list[float] = []
    before: list[float] = []
    past = 0
    for count, (old, new) in enumerate(islice(looks, MOST_LOOKS), 1):
        fresh = [second / first - 1 for first, second in zip(old, new, strict=True)]
        before += old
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


def against_stored(stored_ms: Sequence[float], looks_ms: Iterable[float], tolerance: float) -> Slowdown:
    """Judge today's looks against a baseline's, each given as its median pace, taking only those it needs.

    Nothing cancels the noise between two days, but noise only ever adds time, so one look within the tolerance clears
    the model. To fail, every look must be past it, and slower than every stored one.
    """
    before = median(stored_ms)
    seen: list[float] = []
    outcome: Outcome = "unclear"
    for pace in islice(looks_ms, _CONFIRMING_LOOKS):
        seen.append(pace)
        if pace <= before * (1 + tolerance):
            outcome = "within"
            break
    low, high = min(seen) / max(stored_ms) - 1, max(seen) / min(stored_ms) - 1
    if outcome == "unclear" and low > 0:
        outcome = "slower"
    return Slowdown("stored", outcome, min(seen) / before - 1, low, high, len(seen), before)


def _median_interval(values: Sequence[float]) -> tuple[float, float]:
    """The sign test's interval, which assumes nothing of the distribution: timings have long tails."""
    ordered = sorted(values)
    outside = max(math.floor((len(ordered) - 1.96 * math.sqrt(len(ordered)) - 1) / 2), 0)
    return ordered[outside], ordered[-1 - outside]
