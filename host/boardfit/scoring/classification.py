"""Top-1 and balanced accuracy."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from boardfit.scoring.scores import Score, Scorer, resample_counts
from boardfit.spec.arrays import Arrays
from boardfit_core.errors import InputError

METRICS = ("top1", "balanced_accuracy")
_NO_CLASS = -1


class ClassificationScorer(Scorer):
    def __init__(self, metric: str = "top1", *, threshold: float = 0.0) -> None:
        """A model with one output means the second of two classes where that is over `threshold`."""
        if metric not in METRICS:
            raise InputError(f"`{metric}` is not a metric of classification.", remedy=f"Use {' or '.join(METRICS)}.")
        self.metric = metric
        self.threshold = threshold

    def predict(self, outputs: Arrays) -> np.ndarray:
        """The class of each sample. Outputs that are not numbers match no class."""
        logits = outputs[0].reshape(len(outputs[0]), -1)
        classes = (logits[:, 0] > self.threshold).astype(np.int64) if logits.shape[1] == 1 else logits.argmax(1)
        return np.where(np.isnan(logits).any(1), _NO_CLASS, classes)

    def judge(self, results: Iterator[tuple[Arrays, Any]], classes: tuple[str, ...]) -> Score:
        pairs = [(self.predict(outputs), np.ravel(targets)) for outputs, targets in results]
        predicted, labels = (np.concatenate(column) for column in zip(*pairs, strict=True))
        hits = predicted == labels
        present, groups, counts = np.unique(labels.astype(np.int64), return_inverse=True, return_counts=True)
        recalls = 100 * np.bincount(groups, hits) / counts
        values = {"top1": 100 * float(hits.mean()), "balanced_accuracy": float(recalls.mean())}
        balanced = self.metric == "balanced_accuracy"
        names = [classes[label] if 0 <= label < len(classes) else str(label) for label in present]
        return Score(
            metric=self.metric,
            value=values.pop(self.metric),
            samples=len(hits),
            per_class=dict(zip(names, recalls.tolist(), strict=True)),
            class_samples=dict(zip(names, counts.tolist(), strict=True)),
            class_intervals=dict(zip(names, map(_wilson, recalls.tolist(), counts.tolist()), strict=True)),
            others=values,
            chance=_chance(counts, balanced),
            sample_points=100 / len(hits),
            resampled=_resampled(hits, groups if balanced else np.zeros_like(groups)),
        )


def _wilson(recall: float, samples: int) -> tuple[float, float]:
    """A recall's 95% interval, in points. Unlike a bootstrap's, it is not empty where every sample is right."""
    share, z2 = recall / 100, 1.96**2
    centre = (share + z2 / (2 * samples)) / (1 + z2 / samples)
    half = math.sqrt(z2 * (share * (1 - share) / samples + z2 / (4 * samples**2))) / (1 + z2 / samples)
    return 100 * max(0.0, centre - half), 100 * min(1.0, centre + half)


def _chance(counts: np.ndarray, balanced: bool) -> float | None:
    if len(counts) == 1:
        return None
    return 100 / len(counts) if balanced else float(100 * counts.max() / counts.sum())


def _resampled(hits: np.ndarray, groups: np.ndarray) -> tuple[float, ...]:
    """The mean over groups of the share of hits, for each resample."""
    values = []
    for block in resample_counts(len(hits)):
        for counts in block:
            drawn = np.bincount(groups, counts)
            values.append(np.mean(np.bincount(groups, counts * hits)[drawn > 0] / drawn[drawn > 0]))
    return tuple(np.round(100 * np.array(values), 4).tolist())
