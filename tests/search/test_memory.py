"""Timings that one run leaves for the next."""

import math

import boardfit
from boardfit.search import memory
from boardfit.spec.measurement import Measurement
from boardfit.spec.profile import Profile
from tests.search.tiny import job


def test_a_later_run_takes_the_timings_of_the_same_device_only(project, tmp_path, monkeypatch):
    monkeypatch.setenv("BOARDFIT_CACHE", str(tmp_path / "cache"))
    # A busy machine marks its timings, and does not keep its pace.
    monkeypatch.setattr(Measurement, "is_sound", True)

    def probed(name, same_pace=math.inf, **profile):
        monkeypatch.setattr(memory, "_SAME_PACE", same_pace)
        device = Profile(threads=1, precisions=("int8",), **profile)
        result = boardfit.optimize(job(project, {"size_mb": 0.3}, search={}), device=device, out=tmp_path / name)
        probe, delivered = result.iterations
        assert "when last timed" not in delivered.decision
        return probe.latency_ms, "when last timed" in probe.decision

    first_ms, remembered = probed("first")
    assert not remembered
    assert probed("again") == (first_ms, True)
    assert not probed("other profile", channel_multiple=4)[1]
    assert not probed("other pace", same_pace=-1)[1]
