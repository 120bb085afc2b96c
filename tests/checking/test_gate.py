"""The gate on a real agent."""

import json

import pytest

from boardfit.checking.cases import Case, Tolerance
from boardfit.checking.gate import check_on
from boardfit.spec.budget import DeviceBudget
from boardfit_core.errors import InputError

LOOSE = Tolerance(latency=1000)


@pytest.fixture
def check(device):
    return lambda model, **settings: check_on(device, Case(model, device.profile, model.name, **settings))


@pytest.fixture(scope="module")
def saved():
    return {}


@pytest.fixture
def baseline(check, models, saved, tmp_path):
    """A copy of the light model's baseline, which is measured once."""
    path = tmp_path / "baseline.json"
    if not saved:
        assert check(models.light, baseline=path, saving=True).passed
        saved["text"] = path.read_text()
    path.write_text(saved["text"])
    return path


def edit(path, change):
    values = json.loads(path.read_text())
    path.write_text(json.dumps(values | change(values)))


def failed(result):
    return [finding.rule for finding in result.failures]


def test_unfused_int8_fails_until_a_baseline_accepts_it(check, models, tmp_path):
    path = tmp_path / "baseline.json"
    result = check(models.unfused)
    assert failed(result) == ["precision"]
    assert [node.name for node in result.measurement.fallback.int8.nodes] == ["conv0"]
    assert check(models.unfused, baseline=path, saving=True).passed
    assert check(models.unfused, baseline=path, tolerance=LOOSE).passed


def test_fused_int8_shows_integer_kernels_and_a_missing_baseline_still_fails(check, models, tmp_path):
    result = check(models.fused, baseline=tmp_path / "absent.json")
    assert result.measurement.fallback.int8.integer_kernels == 2
    assert failed(result) == ["baseline"]


def test_a_missed_budget_fails_and_writes_no_baseline(check, models, tmp_path):
    budget = DeviceBudget(latency_ms=0.0001, size_mb=1, fps=1)
    result = check(models.light, budget=budget, baseline=tmp_path / "baseline.json", saving=True)
    assert failed(result) == ["latency_ms"]
    assert result.measurement.fallback.source == "profile"
    assert not (tmp_path / "baseline.json").exists()


def test_a_slower_and_larger_model_fails_in_turn_after_confirmation(check, models):
    result = check(models.heavy, baseline_model=models.light)
    assert failed(result) == ["latency", "size"]
    assert (result.slowdown.method, result.slowdown.looks > 1, result.slowdown.change > 1) == ("in_turn", True, True)


def test_a_device_that_slowed_fails_even_with_a_baseline_model_and_says_what_changed(check, models, baseline):
    def once_faster(values):
        looks_ms = [time / 20 for time in values["looks_ms"]]
        return {"looks_ms": looks_ms, "conditions": values["conditions"] | {"onnxruntime": "1.16.3"}}

    edit(baseline, once_faster)
    result = check(models.light, baseline=baseline, baseline_model=models.light)
    assert (failed(result), result.slowdown.method) == (["latency"], "stored")
    assert result.changes == (f"onnxruntime: 1.16.3 -> {result.measurement.device.runtime.version}",)


def test_a_baseline_from_other_hardware_is_refused(check, models, baseline):
    edit(baseline, lambda values: {"hardware": values["hardware"] | {"cpu": "Cortex-A76"}})
    with pytest.raises(InputError, match="other hardware") as refusal:
        check(models.light, baseline=baseline)
    assert "Cortex-A76" in refusal.value.cause


def test_a_model_slower_than_its_original_fails(check, models):
    assert failed(check(models.heavy, original=models.light)) == ["original"]


def test_outputs_that_differ_from_the_hosts_fail(device, models, monkeypatch):
    def off_by_a_tenth(package):
        run = reference(package)
        return lambda batches: ((outputs[0] * 1.1,) for outputs in run(batches))

    reference = device._backend.reference
    monkeypatch.setattr(device._backend, "reference", off_by_a_tenth)
    result = check_on(device, Case(models.light, device.profile, "light"))
    assert failed(result) == ["outputs"]
    assert result.measurement.outputs.error == pytest.approx(0.1 / 1.1, rel=0.01)
