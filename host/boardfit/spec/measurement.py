"""What to measure, and what the device measured."""

from typing import Any, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from boardfit.spec.device import Conditions, DeviceInfo, Record
from boardfit.spec.fallback import Fallback
from boardfit.spec.settings import Settings
from boardfit_core import limits

SAMPLES = {"rounds_ms", "rounds_own_ms", "conditions"}
"""The bulky fields of a measurement."""


class MeasureOptions(Settings):
    """Sampling stops once `min_seconds` have passed and the median is known to `tolerance`, or at `max_seconds`."""

    percentile: Literal[50, 90, 99] = 50
    """Sampling goes on, past `max_seconds` if it must, until this percentile is backed."""
    higher_percentiles: bool = True
    """Back the higher ones too where `max_seconds` allows."""
    min_seconds: float = Field(default=2.0, ge=0, le=limits.MAX_SECONDS)
    max_seconds: float = Field(default=10.0, ge=0, le=limits.MAX_SECONDS)
    tolerance: float = Field(default=0.01, ge=0, le=1)
    min_warmup_seconds: float = Field(default=0.2, ge=0, le=600)
    max_warmup_seconds: float = Field(default=3.0, ge=0, le=600)
    round_seconds: float = Field(default=0.02, ge=0.001, le=10)
    """When models are timed in turn, how long each runs before the next."""

    streams: int = Field(default=1, ge=1, le=limits.MAX_STREAMS)
    batch: int | None = Field(default=None, ge=1, le=4096)
    """With either above 1, `fps` comes from a sustained run of its own. Latency stays one inference at a time."""
    throughput_seconds: float = Field(default=3.0, gt=0, le=limits.MAX_SECONDS)

    shapes: dict[str, tuple[PositiveInt, ...]] = Field(default_factory=dict)
    """For inputs with dynamic axes, by name; the name `""` stands for a model's only input."""
    placement: bool = True
    compare_outputs: bool = False
    """Run the first inputs on the host too, and say how far the device's outputs are from those."""
    repeats: int = Field(default=1, ge=0, le=10)
    """How often a throttled or disturbed measurement is taken again before it is returned, marked."""

    @classmethod
    def quick(cls, **changes: Any) -> Self:
        """For a search: the median and the 90th percentile, in about a second."""
        preset = {
            "percentile": 90,
            "higher_percentiles": False,
            "min_seconds": 0.3,
            "max_seconds": 0.8,
            "tolerance": 0.02,
            "min_warmup_seconds": 0.05,
            "max_warmup_seconds": 0.25,
            "throughput_seconds": 1.0,
            "repeats": 0,
        }
        return cls.model_validate(preset | changes)

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min_seconds > self.max_seconds:
            raise ValueError("`min_seconds` is above `max_seconds`.")
        return self


class Latency(Record):
    """One inference at a time, with the copies to and from the accelerator and without the network.

    A percentile with too few samples behind it is None. The median always has enough.
    """

    p50: float
    p90: float | None = None
    p99: float | None = None
    mean: float
    min: float = 0
    max: float = 0
    p50_interval: tuple[float, float] = (0, 0)
    """95%."""


class Provider(Record):
    requested: str
    active: str
    """The provider that did most of the work."""
    options: dict[str, dict[str, str]] = Field(default_factory=dict)
    """By provider, in order of preference. With `runtime_options`, what an application needs for these figures."""
    runtime_options: dict[str, str] = Field(default_factory=dict)


class Throughput(Record):
    fps: float
    streams: int
    batch: int
    seconds: float


class Agreement(Record):
    """The device's outputs against the host's, for the same inputs."""

    error: float | None
    """Relative, for the worst output; None where the shapes differ or a value is not finite on one side only."""
    tolerance: float
    agrees: bool


class Measurement(Record):
    format: Literal[1] = 1
    model: str = ""
    sha256: str = ""
    precision: str = ""
    size_bytes: int
    """Of the deployed file and its side files."""

    latency_ms: Latency
    samples: int
    fps: float
    throughput: Throughput | None = None
    drift: float = 0
    """How much slower the last fifth of the samples is than the first, as a share."""

    peak_memory_mb: float
    """What loading and running the model added to the process at its peak, with the accelerator's where counted."""
    process_memory_mb: float = 0
    """The whole process's peak, with Python and the runtime."""
    accelerator_memory_counted: bool = True
    load_s: float = 0
    build_s: float = 0
    """The first inference, in which some runtimes build their engine."""
    engine_cached: bool = False

    provider: Provider
    fallback: Fallback
    outputs: Agreement | None = None

    inputs: Literal["random", "real"] = "random"
    input_shapes: dict[str, tuple[int, ...]] = Field(default_factory=dict)
    threads: int = 1
    cores: tuple[int, ...] = ()
    warmup_runs: int = 0
    throttled: bool = False
    disturbed: bool = False
    cautions: tuple[str, ...] = ()
    """A sentence for each reason to doubt these figures."""
    device: DeviceInfo | None = None
    measured_at: str = ""
    conditions: tuple[Conditions, ...] = Field(default=(), repr=False)

    rounds_ms: tuple[tuple[float, ...], ...] = Field(default=(), repr=False)
    """Every timing, in order. For models timed in turn, the rounds of one index are neighbours in time."""
    rounds_own_ms: tuple[float, ...] = Field(default=(), repr=False)
    """Each round's mean, less the time that the timing thread waited for a core. For comparing, never for reporting."""

    @property
    def is_sound(self) -> bool:
        return not (self.disturbed or self.throttled)

    @property
    def timings_ms(self) -> list[float]:
        return [timing for timings in self.rounds_ms for timing in timings]

    def without_samples(self) -> Self:
        return self.model_copy(update=dict.fromkeys(SAMPLES, ()))

    def to_json(self, *, timings: bool = True) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude=None if timings else {"rounds_ms", "rounds_own_ms"})
