"""`boardfit optimize` as a user runs it, against a real agent."""

import csv
import json
import re
import socket

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

import boardfit
from boardfit.spec.files import sha256
from tests.search.tiny import job, write_job


def test_the_budgets_hold_on_the_delivered_file(finished):
    result, model = finished.result, finished.folder / "model.onnx"
    assert (result["format"], result["met"], result["scored_on"]) == (1, True, "host")
    assert result["best"]["sha256"] == sha256(model)
    assert result["best"]["size_bytes"] == model.stat().st_size <= 60_000
    assert result["baseline"]["latency_ms"]["p50"] / result["best"]["latency_ms"]["p50"] >= 3
    assert result["baseline"]["metric"] - result["best"]["metric"] <= 10
    integer = result["best"]["fallback"]["int8"]
    assert integer["integer_kernels"] == integer["marked"] > 0


def test_the_manifest_is_enough_to_run_the_model_and_get_the_reported_score(finished, project):
    manifest = json.loads((finished.folder / "manifest.json").read_text())
    session = onnxruntime.InferenceSession(finished.folder / manifest["deployed"])
    right = []
    for name in json.loads((finished.folder / "split.json").read_text())["final"]:
        pixels = np.asarray(Image.open(project / name), np.float32) / 255
        image = (pixels - manifest["preprocess"]["mean"]) / manifest["preprocess"]["std"]
        (logits,) = session.run(None, {manifest["inputs"][0]["name"]: image.transpose(2, 0, 1)[None].astype("f")})
        right.append(manifest["classes"][logits.argmax()] == (project / name).parent.name)
    assert 100 * np.mean(right) == pytest.approx(finished.result["best"]["metric"])


def test_each_stage_has_a_row_and_a_snapshot_that_gives_its_files_outputs(finished):
    stages = finished.result["stages"]
    assert [stage["name"] for stage in stages] == ["original", "pruned", "distilled", "quantized"]
    assert stages[0]["parameters"] > 2 * stages[1]["parameters"]
    image = torch.randn(1, 3, 32, 32)
    for stage in stages:
        assert re.search(rf"{stage['name']} .* MB .* ms .*x", finished.done.stdout)
        assert (finished.folder / stage["file"]).stat().st_size == stage["size_bytes"]
        if stage["snapshot"]:
            (expected,) = onnxruntime.InferenceSession(finished.folder / stage["file"]).run(
                None, {"input": image.numpy()}
            )
            outputs = boardfit.load_snapshot(finished.folder / stage["snapshot"])(image)
            np.testing.assert_allclose(outputs.detach(), expected, rtol=1e-3, atol=1e-3)


def test_each_iteration_is_a_line_and_a_row(finished):
    lines = re.findall(r"(?m)^ ?\d+  ratio (\S+) .* (?:fp32|int8) .* MB  score +\S+  (.+)$", finished.done.stderr)
    with (finished.folder / "candidates.csv").open() as file:
        assert lines == [(f"{float(row['ratio']):.3f}", row["decision"]) for row in csv.DictReader(file)]
    assert len(lines) == len(finished.result["iterations"]) >= 4


def test_a_finished_run_is_returned_as_it_is_and_never_overwritten(finished, project):
    before = (finished.folder / "result.json").read_bytes()
    assert boardfit.optimize(finished.job, out=finished.folder).to_json() == finished.result
    with pytest.raises(boardfit.InputError, match=r"(?s)finished run.*the job's settings"):
        boardfit.optimize(job(project, {"size_mb": 0.05}), out=finished.folder)
    assert (finished.folder / "result.json").read_bytes() == before


def test_a_budget_out_of_reach_exits_1_before_any_training(project, cli, tmp_path):
    done = cli("optimize", write_job(tmp_path / "job.yaml", job(project, {"size_mb": 0.001})), "--json", cwd=tmp_path)
    result, (folder,) = json.loads(done.stdout), (tmp_path / "runs").iterdir()
    assert (done.returncode, result["met"], result["delivered"]) == (1, False, None)
    assert re.match(r"`budget.size_mb` would have to give: from 0.001 MB to 0\.0\d+ MB", result["advice"][0])
    assert "distilled" not in [stage["name"] for stage in result["stages"]]
    assert (folder / result["best"]["model"]).exists()
    assert not (folder / "model.onnx").exists()


def test_a_misspelt_key_exits_2(project, cli, tmp_path):
    done = cli("optimize", write_job(tmp_path / "job.yaml", job(project, {"sped_up": 2})))
    assert done.returncode == 2
    assert "Did you mean `speedup`?" in done.stderr


def test_an_agent_that_is_not_there_exits_3(finished, cli, tmp_path):
    (tmp_path / "token").write_text("a" * 43)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        profile = {"address": f"127.0.0.1:{deaf.getsockname()[1]}", "token_file": "token", "reconnect_seconds": 0}
        done = cli("optimize", finished.job, "--device", write_job(tmp_path / "gone.yaml", profile), cwd=tmp_path)
    assert done.returncode == 3
    assert profile["address"] in done.stderr


@pytest.mark.parametrize(
    ("section", "change", "message"),
    [
        ("model", {"weights": "absent.pt"}, "absent.pt"),
        ("model", {"arguments": {"width": 32}}, "best.pt"),
        ("data", {"classes": ["checked", "down", "<b>across"]}, "another order"),
        ("budget", {"minutes": 0.001}, "too short for this device"),
    ],
)
def test_what_would_waste_the_run_stops_it_before_any_training(project, tmp_path, section, change, message):
    settings = job(project, {"speedup": 2})
    settings[section] |= change
    with pytest.raises(boardfit.InputError, match=message):
        boardfit.optimize(settings, out=tmp_path)
    assert not (tmp_path / "candidates").exists()
