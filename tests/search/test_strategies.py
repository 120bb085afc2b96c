"""What the loop decides, against a real agent."""

import runpy

import pytest
import torch

import boardfit
from boardfit.runs import load_details
from boardfit.search import trials
from boardfit.spec.profile import Profile
from tests.search.tiny import job

FLOAT = Profile(name="fast", threads=1, precisions=("fp32",))
INT8 = Profile(name="int8", threads=1, precisions=("int8",))


def test_a_slower_device_makes_the_same_job_prune_further(project, finished, tmp_path):
    # The same CPU is slower when the runtime may neither fuse layers nor choose their layout.
    slow = FLOAT.model_copy(update={"name": "slow", "runtime_options": {"graph_optimization": "disable"}})
    whole_ms = boardfit.measure(finished.folder / "stages/original.onnx", device=FLOAT, min_seconds=0.3).latency_ms.p50
    settings = job(project, {"latency_ms": 0.7 * whole_ms, "percentile": 50})
    on_fast, on_slow = (boardfit.optimize(settings, device=each, out=tmp_path / each.name) for each in (FLOAT, slow))
    assert on_slow.baseline.latency_ms.p50 > on_fast.baseline.latency_ms.p50
    assert on_slow.iterations[-1].ratio > on_fast.iterations[-1].ratio > 0
    assert on_slow.best.size_bytes < on_fast.best.size_bytes


def test_a_model_that_fits_whole_is_neither_cut_nor_trained(project, tmp_path):
    result = boardfit.optimize(job(project, {"size_mb": 0.3}), out=tmp_path)
    assert result.met
    assert [(stage.name, stage.precision) for stage in result.stages] == [("original", "fp32"), ("quantized", "int8")]


def test_with_only_an_accuracy_budget_the_fastest_within_it_wins(project, tmp_path):
    result = boardfit.optimize(job(project, {"accuracy_drop": 40}), device=INT8, out=tmp_path)
    floor = load_details(tmp_path).original_selection - 20
    assert result.met
    assert result.speedup == max(row.speedup for row in result.iterations if row.metric >= floor)
    assert result.stages[-1].parameters < result.stages[0].parameters / 4


def test_slimming_steps_down_until_the_size_holds(project, tmp_path):
    settings = job(project, {"size_mb": 0.09}, search={"step": 0.2}, sparsity={"epochs": 6, "penalty": 0.01})
    result = boardfit.optimize(settings, device=INT8, out=tmp_path)
    assert result.met
    assert [row.size_bytes <= 90_000 for row in result.iterations] == [False] * (len(result.iterations) - 1) + [True]
    assert result.iterations[1].ratio == pytest.approx(0.2, abs=0.06)
    assert len(load_details(tmp_path).gammas) == 4


def test_another_architecture_is_taught_and_delivered_at_a_listed_input_size(project, tmp_path):
    student = {"source": f"{project}/models.py:build", "arguments": {"width": 24}}
    training = {"epochs": 25, "batch_size": 16, "learning_rate": 0.1}
    settings = job(project, {"size_mb": 0.05}, student=student, search={"input_sizes": [24]}, training=training)
    result = boardfit.optimize(settings, device=INT8, out=tmp_path)
    built = runpy.run_path(str(project / "models.py"))["build"](24)
    assert result.met
    assert result.stages[-1].parameters == sum(parameter.numel() for parameter in built.parameters())
    assert result.best.input_shapes == {"input": (1, 3, 24, 24)}


def test_a_candidate_that_newly_falls_back_is_never_delivered(project, tmp_path):
    unfused = Profile(threads=1, runtime_options={"graph_optimization": "disable"})
    result = boardfit.optimize(job(project, {"size_mb": 0.5}), device=unfused, out=tmp_path)
    assert [row.decision[:8] for row in result.iterations if row.precision == "int8"] == ["rejected"]
    assert (result.met, result.best.precision) == (True, "fp32")


def test_accuracy_that_int8_lost_is_won_back_by_leaving_a_layer_in_float(project, tmp_path):
    # The same function, with one channel so large that the others round to zero beside it.
    state = torch.load(project / "best.pt")
    for name, factor in (("2.1.weight", 1e4), ("2.1.bias", 1e4), ("5.weight", 1e-4)):
        state[name][..., 0] *= factor
    torch.save(state, tmp_path / "lopsided.pt")
    settings = job(project, {"size_mb": 0.5}, quantization={"images": 32, "method": "minmax", "equalize": False})
    settings["model"]["weights"] = str(tmp_path / "lopsided.pt")
    result = boardfit.optimize(settings, device=INT8, out=tmp_path / "run")
    first, last = [row for row in result.iterations if row.metric is not None]
    assert first.decision.endswith("too many: keep the worst layers in float")
    assert last.metric >= 90 > first.metric
    assert result.met
    assert 0.5 < load_details(result.folder).quantization.int8_share < 1


def test_a_class_that_loses_its_recall_misses_its_own_budget():
    def score(*recalls):
        per_class = dict(zip("ab", recalls, strict=True))
        return trials.Score(metric="top1", value=sum(recalls) / 2, samples=200, per_class=per_class)

    budget = trials.Budget(accuracy_drop=2, class_recall_drop=5)
    limits = trials.accuracy_limits(budget, score(90, 90), score(96, 80))
    assert [(limit.key, limit.value, limit.met) for limit in limits] == [
        ("accuracy_drop", 2, True),
        ("class_recall_drop", 10, False),
    ]
