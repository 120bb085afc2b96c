"""Asking the device about a shape, before any time is spent on training it."""

import math
from pathlib import Path

from boardfit import quantization
from boardfit.devices import verdict
from boardfit.runs import Iteration
from boardfit.search.context import Search
from boardfit.search.memory import Timing, timing_of
from boardfit.search.preflight import Original
from boardfit.spec.budget import Budget, Limit
from boardfit.spec.device import Record
from boardfit.spec.measurement import Measurement
from boardfit.spec.recipes import Precision
from boardfit_core.failures import ModelFailed

KINDS = {"speedup": "time", "latency_ms": "time", "fps": "time", "size_mb": "size", "memory_mb": "memory"}
_MARGINS = {"time": 0.03, "size": 0.005, "memory": 0.03}
"""Room for the trained file to measure a little worse than its untrained twin did."""
_IN_TURN_MARGIN = 0.015
"""For a speed-up on a quiet device, where drift slows both models alike."""


class Probe(Record):
    size_bytes: int
    measurement: Measurement | None = None
    speedup: float | None = None
    rejected: str = ""
    """Why this candidate cannot be delivered, whatever its figures."""
    remembered: bool = False

    def limits(self, budget: Budget) -> list[Limit]:
        if self.measurement and self.speedup:
            return budget.device_limits(self.measurement, self.speedup)
        return [Limit("size_mb", budget.size_mb, self.size_bytes / 1e6, " MB")] if budget.size_mb else []

    def loads(self, budget: Budget, wariness: float = 1) -> dict[str, float]:
        loads = {"usable": math.inf} if self.rejected else {}
        for limit in self.limits(budget):
            kind = KINDS[limit.key]
            in_turn = limit.key == "speedup" and self.measurement and self.measurement.is_sound
            margin = _IN_TURN_MARGIN if in_turn else _MARGINS[kind]
            loads[kind] = max(loads.get(kind, 0), limit.load * (1 + wariness * margin))
        return loads

    def standing(self, budget: Budget, wariness: float = 1) -> str:
        """In a few words, such as `too slow`."""
        if self.rejected:
            return f"rejected ({self.rejected})"
        words = {"time": "too slow", "size": "too large", "memory": "too much memory"}
        missed = {KINDS[limit.key]: None for limit in self.limits(budget) if not limit.met}
        if missed:
            return " and ".join(words[kind] for kind in missed)
        return "fits" if max(self.loads(budget, wariness).values(), default=0) <= 1 else "too close to the limit"

    def as_iteration(self, ratio: float, size: int, precision: Precision, decision: str) -> Iteration:
        return Iteration(
            ratio=ratio,
            input_size=size,
            precision=precision,
            size_bytes=self.size_bytes,
            latency_ms=self.measurement.latency_ms.p50 if self.measurement else None,
            speedup=self.speedup,
            decision=decision,
        )


def new_fallback(original: Original, measurement: Measurement) -> str:
    """What falls back in this candidate and not in the original, or nothing."""
    nodes = verdict.newly_fallen(original.measurement.fallback, measurement.fallback)
    if not nodes:
        return ""
    return f"{nodes[0].name}{f' and {len(nodes) - 1} more' if nodes[1:] else ''} would fall back"


def probe(
    search: Search,
    original: Original,
    exported: Path,
    size: int | None,
    precision: Precision,
    *,
    always_time: bool,
    afresh: bool,
) -> Probe:
    """Size is settled on the host: a file that is too large is timed only if `always_time`."""
    budget, file = search.job.budget, search.run.scratch(f"probe-{precision}.onnx")
    calibration = search.at(size).splits.calibration.inputs(1, limit=2)
    recipe = search.device.recipe(precision)
    quantization.convert(exported, file, recipe, calibration, search.job.quantization, rough=True)
    size_bytes = search.device.deployable(file).stat().st_size
    if budget.size_mb and size_bytes > 1e6 * budget.size_mb and not always_time:
        return Probe(size_bytes=size_bytes)

    def measure() -> Timing:
        if budget.speedup:
            beside, measurement = search.measure_beside_original(file, size, quick=True)
        else:
            beside, measurement = original.measurement, search.measure(file, size)
        speedup, original_ms = beside.latency_ms.p50 / measurement.latency_ms.p50, original.measurement.latency_ms.p50
        return Timing(measurement=measurement.without_samples(), speedup=speedup, original_ms=original_ms)

    try:
        timing = measure() if afresh else timing_of(search, original, file, measure)
    except ModelFailed as error:
        return Probe(size_bytes=size_bytes, rejected=error.fact.rstrip("."))
    return Probe(
        size_bytes=timing.measurement.size_bytes,
        measurement=timing.measurement,
        speedup=timing.speedup,
        rejected=new_fallback(original, timing.measurement),
        remembered=timing.remembered,
    )
