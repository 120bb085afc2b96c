"""Scores, and how far two of them differ on the same samples."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from boardfit.data.datasets import Dataset
from boardfit.spec.arrays import Arrays, Runner
from boardfit.spec.events import progress

RESAMPLES = 1000
_COUNTS_AT_ONCE = 2_000_000
_VALUES_PER_BATCH = 2_500_000
_MAX_BATCH = 32


class Score(BaseModel):
    model_config = ConfigDict(frozen=True)

    metric: str
    value: float
    higher_is_better: bool = True
    samples: int
    per_class: dict[str, float] = Field(default_factory=dict)
    """For each class that the samples hold, its `class_metric`."""

    class_metric: str = "recall"
    class_intervals: dict[str, tuple[float, float]] = Field(default_factory=dict)
    class_samples: dict[str, int] = Field(default_factory=dict)
    others: dict[str, float] = Field(default_factory=dict)
    """The task's other metrics."""

    chance: float | None = None
    """What a model that ignores its input can score, where that is known."""

    sample_points: float = 0.0
    """How far one sample can move the score, where that is known."""

    decode_ms: float | None = None
    """The median time of decoding and NMS for one image, in NumPy on the host."""

    resampled: tuple[float, ...] = Field(default=(), repr=False)
    """The metric on bootstrap resamples, which are the same for every score of the same samples."""

    @property
    def merit(self) -> float:
        """Higher is better, whatever the metric."""
        return self.value if self.higher_is_better else -self.value

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% confidence interval of the value."""
        return interval_around(np.array(self.resampled), self.value)

    def summary(self) -> dict[str, Any]:
        """The score for people to read, without what only pairing needs."""
        fields = self.model_dump(mode="json", exclude={"resampled", "sample_points"}, exclude_none=True)
        return fields | {"interval": list(self.interval)}


@dataclass(frozen=True)
class Drop:
    """Points lost, with their paired 95% confidence interval. A gain is negative."""

    points: float
    low: float
    high: float

    @property
    def standard_error(self) -> float:
        return (self.high - self.low) / 4


def paired_drop(before: Score, after: Score) -> Drop:
    if (before.metric, before.samples) != (after.metric, after.samples):
        raise ValueError("Only scores of one metric on the same samples can be paired.")
    sign = 1 if before.higher_is_better else -1
    points = sign * (before.value - after.value)
    low, high = interval_around(sign * (np.array(before.resampled) - np.array(after.resampled)), points)
    # A bootstrap sees no doubt where two models never disagreed. By the rule of three, up to three samples could.
    doubt = 3 * before.sample_points
    return Drop(points, min(low, points - doubt), max(high, points + doubt))


def interval_around(resampled: np.ndarray, value: float) -> tuple[float, float]:
    low, high = np.percentile(resampled, [2.5, 97.5]) if resampled.size else (value, value)
    return float(min(low, value)), float(max(high, value))


def resample_counts(samples: int, *, width: int = 0) -> Iterator[np.ndarray]:
    """How often each sample is drawn, a row for each resample, in blocks that suit rows of `width` values."""
    random = np.random.default_rng(samples)
    block = max(1, _COUNTS_AT_ONCE // max(samples, width))
    for start in range(0, RESAMPLES, block):
        rows = min(block, RESAMPLES - start)
        yield np.stack([np.bincount(random.integers(samples, size=samples), minlength=samples) for _ in range(rows)])


class Scorer(ABC):
    """Turns a model's outputs into a score, whether they come from PyTorch, ONNX Runtime or a device."""

    metric: str

    def score(self, runner: Runner, dataset: Dataset, *, limit: int | None = None) -> Score:
        """Score the data set's first `limit` samples, or all of them."""
        return self.judge(outputs_and_targets(runner, dataset, limit), dataset.classes)

    @abstractmethod
    def judge(self, results: Iterator[tuple[Arrays, Any]], classes: tuple[str, ...]) -> Score:
        """Score batches of outputs, each with its targets."""


def outputs_and_targets(
    runner: Runner, dataset: Dataset, limit: int | None = None, title: str = "Scoring"
) -> Iterator[tuple[Arrays, Any]]:
    values = sum(array.size for array in dataset.take([0]).inputs)
    batches = dataset.batches(min(_MAX_BATCH, max(1, _VALUES_PER_BATCH // values)), limit=limit)
    waiting: deque[Any] = deque()

    def inputs() -> Iterator[Arrays]:
        for batch in batches:
            waiting.append(batch.targets)
            yield batch.inputs

    with progress(title, len(batches)) as report:
        for done, outputs in enumerate(runner(inputs()), 1):
            yield outputs, waiting.popleft()
            report(done)
