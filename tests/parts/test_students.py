"""Whole runs that choose an architecture, a precision, or whether and how to train."""

import runpy
import shutil

import pytest
import torch

import boardfit
from boardfit.runs import load_details
from boardfit.search import recovery
from boardfit.spec.profile import Profile
from tests.search.tiny import CLASSES, job, make_project

INT8 = Profile(name="int8", threads=1, precisions=("int8",))


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return make_project(tmp_path_factory.mktemp("project"))


def run(settings, out):
    said = []
    with boardfit.listening(lambda event: said.append(getattr(event, "text", ""))):
        return boardfit.optimize(settings, device=INT8, out=out), said


def test_the_first_listed_student_that_fits_whole_wins_where_no_cut_can(project, tmp_path):
    students = [{"source": f"{project}/models.py:build", "arguments": {"width": width}} for width in (56, 24, 16)]
    settings = job(project, {"size_mb": 0.05}, search={"students": students, "remember": False})
    settings |= {"pruning": {"protect": ["*"], "blocks": False}, "training": {"epochs": 25, "batch_size": 16}}
    settings["training"]["learning_rate"] = 0.1
    result, _ = run(settings, tmp_path)
    built = runpy.run_path(str(project / "models.py"))["build"](24)
    assert result.met
    assert result.stages[-1].architecture == "models.py:build"
    assert result.stages[-1].parameters == sum(parameter.numel() for parameter in built.parameters())
    assert sum(row.decision.startswith("models.py:build, too large") for row in result.iterations) == 1
    assert all(width.before == width.after for width in load_details(tmp_path).widths)
    assert boardfit.load_snapshot(tmp_path / "stages/distilled.safetensors")(torch.zeros(1, 3, 32, 32)).shape == (1, 3)
    assert "another architecture, models.py:build" in (tmp_path / "report.html").read_text()


def test_a_student_that_scores_worse_loses_to_the_cut(project, tmp_path):
    students = [{"source": f"{project}/models.py:build", "arguments": {"width": 2}}]
    result, said = run(job(project, {"size_mb": 0.09}, search={"students": students, "remember": False}), tmp_path)
    assert result.met
    assert result.stages[-1].architecture is None
    assert any(text.startswith("models.py:build at ratio 0.000") for text in said)


def test_a_training_that_does_harm_is_undone(project, tmp_path):
    for wrong, right in zip(CLASSES[1:] + CLASSES[:1], CLASSES, strict=True):
        shutil.copytree(project / "train" / right, tmp_path / "mislabelled" / wrong)
    training = {"epochs": 10, "batch_size": 16, "learning_rate": 0.2}
    settings = job(
        project, {"size_mb": 0.12}, training=training, distillation={"output_weight": 0, "feature_weight": 0}
    )
    settings["data"]["train"] = str(tmp_path / "mislabelled")
    result, said = run(settings, tmp_path / "run")
    assert any(text.endswith("so it is undone.") for text in said)
    assert result.met
    assert [stage.name for stage in result.stages] == ["original", "pruned", "quantized"]


def test_trials_tune_what_the_job_leaves_open_and_a_resumed_run_repeats_none(project, tmp_path):
    settings = job(project, {"size_mb": 0.06}, search={"trials": 6, "remember": False})
    settings |= {"training": {"epochs": 20, "batch_size": 16}, "distillation": {"output_weight": 0.5}}

    def interrupt(event):
        if getattr(event, "text", "").startswith("Trial 5 "):
            raise KeyboardInterrupt(event.text)

    with pytest.raises(KeyboardInterrupt) as stopped, boardfit.listening(interrupt):
        boardfit.optimize(settings, device=INT8, out=tmp_path)
    legs = set()
    with boardfit.listening(lambda event: getattr(event, "title", "") == "Tuning" and legs.add(event.key)):
        result, said = run(settings, tmp_path)
    trials = [text for text in said if text.startswith("Trial ")]
    assert result.met
    assert trials[0].startswith("Trial 1 of 6, learning_rate 0.03, output_weight 0.50, feature_weight 100,")
    assert trials[4] == stopped.value.args[0]
    assert all("output_weight 0.50" in text for text in trials)
    assert len({text.split(",")[1] for text in trials}) > 3
    assert len(legs) == (1 if trials[5].endswith("stops early.") else 2)


def test_with_no_time_to_train_the_refit_is_delivered_and_not_called_distilled(project, tmp_path, monkeypatch):
    monkeypatch.setattr(recovery, "closing_s", lambda *_: 3600)
    result, _ = run(job(project, {"size_mb": 0.12}), tmp_path)
    assert result.met
    assert [stage.name for stage in result.stages] == ["original", "pruned", "quantized"]
    assert any("no time for a training" in text for text in result.cautions)


def test_a_cut_is_timed_in_float_too_and_the_faster_precision_is_taken(project, tmp_path):
    result = boardfit.optimize(job(project, {"speedup": 50}), out=tmp_path)
    *probes, last = result.iterations
    fastest = {each: max(row.speedup for row in probes if row.precision == each) for each in ("fp32", "int8")}
    assert {row.precision for row in probes if row.ratio} == {"fp32", "int8"}
    assert last.precision == max(fastest, key=fastest.get) or max(fastest.values()) < 1.1 * min(fastest.values())
