import numpy as np
import pytest

from boardfit import InputError
from boardfit.scoring import ClassificationScorer, Score, paired_drop
from boardfit.scoring.custom import MeasuredScorer


def scored(predicted, labels, metric="top1"):
    logits = np.eye(3, dtype=np.float32)[predicted]
    return ClassificationScorer(metric).judge(iter([((logits,), np.array(labels))]), ("good", "dent", "scrap"))


def test_always_answering_good_scores_chance_in_both_metrics():
    labels = [0] * 8 + [2] * 2
    top1, balanced = (scored([0] * 10, labels, metric) for metric in ("top1", "balanced_accuracy"))
    assert (top1.value, top1.chance, top1.others) == (80, 80, {"balanced_accuracy": 50})
    assert (balanced.value, balanced.chance, balanced.per_class) == (50, 50, {"good": 100, "scrap": 0})


def test_outputs_that_are_not_numbers_are_never_right():
    outputs = (np.full((4, 2), np.nan, np.float32),)
    assert ClassificationScorer().judge(iter([(outputs, np.zeros(4, int))]), ("a", "b")).value == 0


def test_one_logit_chooses_between_two_classes():
    outputs = (np.array([[-0.2], [0.2], [3.0]], np.float32),)
    assert ClassificationScorer().judge(iter([(outputs, np.array([0, 1, 1]))]), ("a", "b")).value == 100


def test_the_paired_interval_is_mcnemars_and_narrower_than_either_scores_own():
    labels = np.zeros(2000, int)
    before, after = np.repeat([0, 0, 1, 1], [1200, 60, 20, 720]), np.repeat([0, 1, 0, 1], [1200, 60, 20, 720])
    first = Score.model_validate_json(scored(before, labels).model_dump_json())
    drop = paired_drop(first, scored(after, labels))
    half = 196 * np.sqrt(80 - 40**2 / 2000) / 2000
    assert (drop.points, drop.low, drop.high) == pytest.approx((2, 2 - half, 2 + half), abs=0.1)
    assert first.interval == pytest.approx((63 - 2.1, 63 + 2.1), abs=0.25)


def test_models_that_never_disagree_on_few_images_are_not_proved_equal():
    score = scored([0, 1] * 50, [0, 1] * 50)
    drop = paired_drop(score, score)
    assert (drop.points, drop.low, drop.high) == (0, -3, 3)


def test_where_lower_is_better_a_rise_is_a_drop():
    scorer = MeasuredScorer(
        "rmse", False, lambda outputs, wanted: (outputs[0] - wanted) ** 2, lambda mean: float(mean) ** 0.5
    )
    before, after = (scorer.judge(iter([((np.tile([e, -e], 20),), np.zeros(40))]), ()) for e in (1.0, 1.5))
    drop = paired_drop(before, after)
    assert (before.value, drop.points, drop.low, drop.high) == pytest.approx((1, 0.5, 0.5, 0.5))


def test_a_metric_of_another_task_is_refused():
    with pytest.raises(InputError, match="Use top1 or balanced_accuracy"):
        ClassificationScorer("map50")


def test_a_recalls_interval_is_wilsons():
    score = scored([0] * 8 + [1] * 2, [0] * 10)
    assert score.class_intervals["good"] == pytest.approx((49.0, 94.3), abs=0.1)
