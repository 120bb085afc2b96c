import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import batched_nms

from boardfit.data.boxes import boxes_from
from boardfit.scoring.decoding import Detections
from boardfit.scoring.detection import average_precision
from boardfit.scoring.nms import suppress
from boardfit.scoring.scores import resample_counts

CLASSES = ("dent", "crack", "rust")


def found(*rows):
    table = np.array(rows, float).reshape(-1, 6)
    return Detections(table[:, :4], table[:, 5], table[:, 4].astype(int))


def random_boxes(random, count):
    corners = random.uniform(0, 40, (count, 2))
    return np.hstack([corners, corners + random.uniform(10, 30, (count, 2))]).astype(np.float32)


@given(st.integers(0, 999), st.integers(0, 600), st.floats(0.1, 0.9), st.integers(1, 300))
def test_nms_keeps_what_torchvision_keeps(seed, count, iou, most):
    random = np.random.default_rng(seed)
    corners, labels = random_boxes(random, count), random.integers(3, size=count)
    theirs = batched_nms(torch.from_numpy(corners), -torch.arange(count).float(), torch.from_numpy(labels), iou)
    assert suppress(corners, labels, iou, most).tolist() == theirs[:most].tolist()


def test_average_precision_is_cocos():
    truths = [
        boxes_from([(0, 0, 10, 10, 0, False), (20, 20, 30, 30, 0, False), (0, 0, 10, 10, 1, False)]),
        boxes_from([]),
    ]
    detections = [
        found((0, 0, 10, 10, 0, 0.9), (20, 20, 30, 30, 0, 0.7), (0, 0, 10, 7.2, 1, 0.5)),
        found((0, 0, 9, 9, 0, 0.8)),
    ]
    score = average_precision(detections, truths, CLASSES)
    dent = 100 * (51 + 50 * 2 / 3) / 101
    assert score.per_class == pytest.approx({"dent": dent, "crack": 100})
    assert (score.value, score.others["map"]) == pytest.approx(((dent + 100) / 2, (dent + 50) / 2))


def test_boxes_inside_a_crowd_neither_earn_nor_cost():
    truths = [boxes_from([(0, 0, 10, 10, 0, False), (20, 20, 90, 90, 0, True)])]
    detections = [found((30, 30, 40, 40, 0, 0.9), (50, 50, 60, 60, 0, 0.8), (0, 0, 10, 10, 0, 0.7))]
    assert average_precision(detections, truths, CLASSES).value == pytest.approx(100)


def test_finding_nothing_scores_nothing():
    score = average_precision([found()], [boxes_from([(0, 0, 10, 10, 0, False)])], CLASSES)
    assert (score.value, score.interval) == (0, (0, 0))


@pytest.mark.parametrize("metric", ["map50", "map"])
def test_each_resample_scores_what_the_evaluator_gives_those_images(metric):
    random = np.random.default_rng(0)
    truths, detections = [], []
    for _ in range(8):
        corners, labels = random_boxes(random, 4), random.integers(3, size=4)
        truths.append(
            boxes_from([(*box, label, random.random() < 0.2) for box, label in zip(corners, labels, strict=True)])
        )
        near = np.repeat(corners, 3, 0) + random.normal(0, 2, (12, 4))
        detections.append(Detections(near, random.random(12), np.repeat(labels, 3)))
    resampled = average_precision(detections, truths, CLASSES, metric).resampled
    for index, counts in enumerate(next(resample_counts(8))[:3]):
        drawn = np.repeat(np.arange(8), counts)
        direct = average_precision([detections[i] for i in drawn], [truths[i] for i in drawn], CLASSES, metric)
        assert resampled[index] == pytest.approx(direct.value, abs=1e-3)


def test_each_class_has_the_interval_of_its_own_average_precision():
    truths = [boxes_from([(0, 0, 10, 10, 0, False), (20, 20, 30, 30, 1, False)])] * 20
    dent, crack = (0, 0, 10, 10, 0, 0.9), (20, 20, 30, 30, 1, 0.9)
    intervals = average_precision([found(dent, crack), found(crack)] * 10, truths, CLASSES).class_intervals
    assert intervals["crack"] == pytest.approx((100, 100))
    assert intervals["dent"] == pytest.approx((30, 70), abs=6)
