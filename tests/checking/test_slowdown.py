"""The statistics, on simulated devices whose true slowdown is known."""

from itertools import chain, repeat
from types import SimpleNamespace

import numpy as np
import pytest

from boardfit.checking.slowdown import against_stored, in_turn, paces
from boardfit.spec.fallback import CPU

TOLERANCE = 0.05


def paired_looks(random, slowdown):
    """Each process has an offset of its own and jitter, one round in ten stalls, and the device changes pace."""
    while True:
        mood = 1 + 0.5 * (np.cumsum(random.random(30) < 0.1) % 2)
        stalls = 1 + (random.random((2, 30)) < 0.1) * random.exponential(1, (2, 30))
        old, new = random.normal(1, 0.01, (2, 1)) * random.lognormal(0, 0.02, (2, 30)) * stalls * mood
        yield old.tolist(), (new * (1 + slowdown)).tolist()


@pytest.mark.parametrize(("slowdown", "alarms"), [(-0.2, range(1)), (0, range(2)), (0.1, range(98, 101))])
def test_timing_in_turn_sees_through_a_device_that_changes_pace(slowdown, alarms):
    random = np.random.default_rng(0)
    assert sum(in_turn(paired_looks(random, slowdown), TOLERANCE).outcome == "slower" for _ in range(100)) in alarms


def test_a_clear_pass_takes_one_look_and_a_clear_slowdown_two():
    passed, slower = (in_turn(repeat(([2.0] * 30, [pace] * 30)), TOLERANCE) for pace in (2.02, 2.4))
    assert (passed.outcome, passed.looks, passed.change) == ("within", 1, pytest.approx(0.01))
    assert (slower.outcome, slower.looks, slower.change) == ("slower", 2, pytest.approx(0.2))


def test_one_unlucky_process_fails_no_build():
    even, unlucky = [1.0] * 30, [1.3] * 30
    assert in_turn(chain([(even, unlucky)], repeat((even, even))), TOLERANCE).outcome != "slower"


def test_noise_too_great_to_judge_is_unclear_and_no_alarm():
    assert in_turn(repeat(([1.0] * 7, [0.5, 0.7, 0.9, 1.08, 1.5, 2.0, 3.0])), TOLERANCE).outcome == "unclear"


@pytest.mark.parametrize(
    ("stored", "today", "outcome", "looks"),
    [
        ([0.99, 1.0, 1.02], [1.04], "within", 1),
        ([0.99, 1.0, 1.02], [1.5, 1.3, 1.2, 1.01], "within", 4),
        ([0.99, 1.0, 1.02], [1.1, 1.08, 1.3, 1.1], "slower", 4),
        ([0.99, 1.0, 1.15], [1.1, 1.08, 1.3, 1.1], "unclear", 4),
    ],
)
def test_against_stored_timings_every_look_must_be_slower_than_every_stored_one(stored, today, outcome, looks):
    slowdown = against_stored(stored, today, TOLERANCE)
    assert (slowdown.outcome, slowdown.looks, slowdown.change) == (outcome, looks, pytest.approx(min(today) - 1))


@pytest.mark.parametrize(("threads", "provider", "pace"), [(1, CPU, 2.0), (4, CPU, 3.0), (1, "NPU", 3.0)])
def test_waiting_for_a_core_is_taken_out_only_where_one_thread_does_all_the_work(threads, provider, pace):
    timings = {"rounds_ms": [(9.0, 3.0, 2.5, 8.0)], "rounds_own_ms": [2.0]}
    assert paces(SimpleNamespace(threads=threads, provider=SimpleNamespace(requested=provider), **timings)) == [pace]
