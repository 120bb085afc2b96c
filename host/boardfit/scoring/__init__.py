"""Metrics, decoding and NMS, on NumPy arrays."""

from boardfit.scoring.classification import ClassificationScorer
from boardfit.scoring.scores import Drop, Score, Scorer, paired_drop

__all__ = ["ClassificationScorer", "Drop", "Score", "Scorer", "paired_drop"]
