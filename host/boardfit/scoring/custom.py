"""A metric of the user's own, and agreement with the original where there are no labels."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from boardfit.scoring.scores import Score, Scorer, resample_counts
from boardfit.spec.arrays import Arrays
from boardfit_core.errors import InputError

AGREEMENT = "agreement"


@dataclass
class MeasuredScorer(Scorer):
    """Averages what `measure` gives for each sample, and has `summarise` turn that average into the metric."""

    metric: str
    higher_is_better: bool
    measure: Callable[[Arrays, Any], np.ndarray]
    summarise: Callable[[np.ndarray], float]

    def judge(self, results: Iterator[tuple[Arrays, Any]], classes: tuple[str, ...]) -> Score:
        measures = np.concatenate([self.measure(outputs, targets) for outputs, targets in results]).astype(np.float64)
        value = self.summarise(np.asarray(measures.mean(0)))
        if not np.isfinite(value):
            raise InputError(
                f"The task's {self.metric} came out as {value}.",
                remedy="Check the model's outputs, and that `measure` and `summarise` never divide by zero.",
            )
        means = (np.tensordot(counts, measures, 1) / len(measures) for counts in resample_counts(len(measures)))
        resampled = np.array([self.summarise(np.asarray(mean)) for block in means for mean in block])
        return Score(
            metric=self.metric,
            value=value,
            higher_is_better=self.higher_is_better,
            samples=len(measures),
            resampled=tuple(np.where(np.isfinite(resampled), resampled, value).tolist()),
        )


class AgreementScorer(Scorer):
    """The task's metric against labels that the original gave, under a name that cannot pass for accuracy."""

    def __init__(self, scorer: Scorer) -> None:
        self.scorer = scorer
        self.metric = f"{AGREEMENT}_{scorer.metric}"

    def judge(self, results: Iterator[tuple[Arrays, Any]], classes: tuple[str, ...]) -> Score:
        score = self.scorer.judge(results, classes)
        others = {f"{AGREEMENT}_{name}": value for name, value in score.others.items()}
        return score.model_copy(update={"metric": self.metric, "chance": None, "others": others})
