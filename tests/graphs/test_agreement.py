import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from boardfit.graphs import Difference, compare_outputs


def detections(count=200, seed=0):
    generator = np.random.default_rng(seed)
    return generator.uniform(0, 640, (1, count, 4)), generator.uniform(0, 1, (1, count))


def test_the_figures_are_those_of_the_worst_output():
    found = compare_outputs((np.ones(4), np.array([3.0, 4.0])), (np.ones(4), np.array([3.0, 4.5])))
    assert found == Difference(relative=0.1, worst=0.125, max_abs=0.5)


def test_pixel_coordinates_do_not_hide_an_error_in_the_scores():
    found = compare_outputs((np.array([640.0, 320.0, 0.50]),), (np.array([640.0, 320.0, 0.55]),))
    assert found.relative < 1e-4
    assert found.worst > 5e-3


def test_tiny_outputs_are_held_to_their_own_scale():
    assert compare_outputs((np.array([1e-6, 2e-6]),), (np.zeros(2),)).worst == 1


@pytest.mark.parametrize("actual", [(np.array([1, np.nan]),), (np.array([1, np.inf]),), (np.ones((2, 1)),), ()])
def test_what_cannot_be_compared_is_infinitely_wrong(actual):
    found = compare_outputs((np.ones(2),), actual)
    assert found.mismatch
    assert found.worst == found.relative == math.inf


def test_a_mask_of_infinities_on_both_sides_agrees():
    assert compare_outputs((np.array([-np.inf, 2]),), (np.array([-np.inf, 2]),)) == Difference()


@given(st.integers(0, 1000))
def test_detections_may_change_places_and_a_few_may_differ(seed):
    expected, order = detections(), np.random.default_rng(seed).permutation(200)
    actual = tuple(array[:, order] for array in expected)
    for array, other in zip(actual, detections(3, seed + 1), strict=True):
        array[:, :3] = other
    assert compare_outputs(expected, actual).worst > 1
    assert compare_outputs(expected, actual, any_order=True).worst == 0


def test_scores_that_parted_from_their_boxes_are_caught():
    boxes, scores = detections()
    assert compare_outputs((boxes, scores), (boxes, scores[:, ::-1]), any_order=True).worst > 0.1


def test_padding_cannot_stand_in_for_missing_or_extra_detections():
    boxes, _ = detections()
    padded = np.where(np.arange(200)[None, :, None] < 100, boxes, 0)
    assert compare_outputs((padded,), (boxes,), any_order=True).worst > 0.1
    assert compare_outputs((boxes,), (padded,), any_order=True).worst > 0.1
