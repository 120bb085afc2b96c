"""The search for the widest fit, against simulated devices."""

import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from boardfit.search import boundary

WORK = 0.97 ** np.arange(110)


def search(loads, predicted=None):
    predicted = predicted or dict.fromkeys(loads, WORK)
    measured, rung = {}, 0
    while rung is not None:
        assert rung not in measured
        measured[rung] = {kind: curve[rung] for kind, curve in loads.items()}
        rung = boundary.next_rung(predicted, measured)
    return boundary.widest_fit(measured), measured


@st.composite
def smooth_devices(draw):
    """Latency is a fixed cost plus a power of the work, and the budget is somewhere along it."""
    fixed, power = draw(st.floats(0, 0.1)), draw(st.floats(0.7, 1.2))
    latency = fixed + WORK**power
    return latency / latency[draw(st.integers(1, 80))] * 0.999


@settings(max_examples=200)
@given(smooth_devices())
def test_finds_the_widest_fit_in_six_measurements(loads):
    fit, measured = search({"time": loads})
    assert len(measured) <= 6
    assert loads[fit] <= 1 < loads[fit - 1]


@given(smooth_devices(), st.integers(2, 10))
def test_a_stepped_device_leaves_less_than_one_of_its_steps(loads, width):
    stepped = loads[np.arange(len(loads)) // width * width]
    fit, measured = search({"time": stepped})
    assert stepped[fit] <= 1
    assert fit - np.argmax(stepped <= 1) <= width
    assert len(measured) <= 8


@given(smooth_devices(), st.integers(0, 1000), st.floats(0.01, 0.25))
def test_on_a_noisy_device_where_narrower_can_be_slower_only_a_measured_fit_is_returned(loads, seed, noise):
    jagged = loads * np.exp(np.random.default_rng(seed).normal(0, noise, len(loads)))
    fit, measured = search({"time": jagged})
    assert len(measured) <= 12
    if fit is None:
        assert jagged[-1] > 1
    else:
        assert measured[fit]["time"] <= 1
        assert all(jagged[rung] > 1 for rung in measured if rung < fit)


@given(smooth_devices(), smooth_devices())
def test_the_tighter_of_two_limits_decides(time, size):
    fit, _ = search({"time": time, "size": size})
    assert max(time[fit], size[fit]) <= 1
    assert fit - max(np.argmax(time <= 1), np.argmax(size <= 1)) <= 1


@given(smooth_devices(), st.floats(1.2, 2))
def test_a_slower_device_ends_at_a_narrower_rung(loads, slowdown):
    slower, _ = search({"time": loads * slowdown})
    assert slower is None or slower > search({"time": loads})[0]


def test_a_budget_out_of_reach_is_proved_at_the_narrowest_rung():
    fit, measured = search({"time": 1.5 + 20 * WORK})
    assert fit is None
    assert len(WORK) - 1 in measured
    assert len(measured) <= 6


def test_a_rung_that_cannot_be_used_is_passed_over():
    usable = np.where(np.isin(np.arange(len(WORK)), [46, 47]), math.inf, 0)
    fit, _ = search({"time": 4 * WORK, "usable": usable}, predicted={"time": WORK})
    assert fit == 48


def test_spacing_keeps_both_ends_and_drops_rungs_too_close_to_tell_apart():
    assert boundary.spaced(np.array([1, 0.99, 0.96, 0.95, 0.9, 0.899]), 0.03) == [0, 2, 4, 5]
