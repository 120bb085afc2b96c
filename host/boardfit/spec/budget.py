"""The customer's limits, and how a figure stands against each."""

from dataclasses import dataclass
from typing import Literal

from pydantic import Field, PositiveFloat

from boardfit.spec.measurement import Measurement
from boardfit.spec.settings import Settings

MAX_MINUTES = 7 * 24 * 60


@dataclass(frozen=True)
class Limit:
    """One budget beside the figure found for it. A figure that could not be had (`None`) misses."""

    key: str
    limit: float
    value: float | None
    unit: str
    at_least: bool = False

    @property
    def met(self) -> bool:
        if self.value is None:
            return False
        return self.value >= self.limit if self.at_least else self.value <= self.limit

    @property
    def load(self) -> float:
        """The share of the limit that is used: over 1 is a miss. For limits above zero."""
        if self.value is None:
            return float("inf")
        return self.limit / self.value if self.at_least else self.value / self.limit

    @property
    def wanted(self) -> str:
        return f"{'at least' if self.at_least else 'at most'} {self.limit:g}{self.unit}"

    @property
    def found(self) -> str:
        if self.value is None:
            return "not measured"
        # A near miss must not be printed as the limit itself.
        digits = 3 if self.met or float(f"{self.value:.3g}") != self.limit else 6
        return f"{float(f'{self.value:.{digits}g}'):g}{self.unit}"


class DeviceBudget(Settings):
    """The limits that one measurement settles."""

    latency_ms: PositiveFloat | None = None
    percentile: Literal[50, 90, 99] = 90
    fps: PositiveFloat | None = None
    streams: int = Field(default=1, ge=1, le=64)
    size_mb: PositiveFloat | None = None
    memory_mb: PositiveFloat | None = None

    def limits(self, measurement: Measurement) -> list[Limit]:
        rows = [
            ("latency_ms", getattr(measurement.latency_ms, f"p{self.percentile}"), " ms", False),
            ("fps", measurement.fps, " fps", True),
            ("size_mb", measurement.size_bytes / 1e6, " MB", False),
            ("memory_mb", measurement.peak_memory_mb, " MB", False),
        ]
        return [Limit(key, getattr(self, key), value, unit, up) for key, value, unit, up in rows if getattr(self, key)]


class Budget(DeviceBudget):
    speedup: PositiveFloat | None = None
    accuracy_drop: float = Field(default=2.0, ge=0)
    class_recall_drop: float | None = Field(default=None, ge=0, le=100)
    minutes: float | None = Field(default=None, gt=0, le=MAX_MINUTES)

    @property
    def limits_speed(self) -> bool:
        return any(limit is not None for limit in (self.latency_ms, self.fps, self.speedup))

    @property
    def limits_device(self) -> bool:
        """Whether there is a limit to fit. Without one, the aim is the fastest model that is accurate enough."""
        return self.limits_speed or self.size_mb is not None or self.memory_mb is not None

    def device_limits(self, measurement: Measurement, speedup: float) -> list[Limit]:
        against_original = [Limit("speedup", self.speedup, speedup, "x", at_least=True)] if self.speedup else []
        return [*against_original, *self.limits(measurement)]

    def accuracy_limits(self, drop: float, worst_class_drop: float | None) -> list[Limit]:
        limits = [Limit("accuracy_drop", self.accuracy_drop, drop, " points")]
        if self.class_recall_drop is not None:
            limits.append(Limit("class_recall_drop", self.class_recall_drop, worst_class_drop, " points"))
        return limits
