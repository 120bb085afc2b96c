import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from boardfit_core import latency

TIMINGS = st.lists(st.floats(0.001, 1e4), min_size=11, max_size=200)


def test_the_samples_needed_are_mlperfs():
    assert [latency.samples_needed(percentile) for percentile in (50, 90, 99)] == [11, 64, 662]


@given(TIMINGS, st.sampled_from([50, 90, 99]))
def test_a_percentile_is_numpys_or_none(timings, percentile):
    backed = len(timings) >= latency.samples_needed(percentile)
    expected = pytest.approx(np.percentile(timings, percentile)) if backed else None
    assert latency.percentile_of(timings, percentile) == expected


@given(TIMINGS)
def test_the_interval_holds_the_median_and_stays_within_the_timings(timings):
    low, high = latency.median_interval(timings)
    assert min(timings) <= low <= np.median(timings) <= high <= max(timings)


def test_the_interval_covers_the_true_median_when_noise_comes_in_spells():
    generator = np.random.default_rng(0)
    covered = 0
    for _ in range(200):
        timings = 10 * np.exp(np.repeat(generator.normal(0, 0.1, 40), 10) + generator.normal(0, 0.02, 400))
        low, high = latency.median_interval(timings.tolist())
        covered += low <= 10 <= high
    assert 184 <= covered < 200


def test_drift_ignores_outliers_and_sees_a_slope():
    assert latency.drift([1.0] * 99 + [50.0]) == 0
    assert latency.drift([1.0] * 50 + [1.25] * 50) == 0.25
