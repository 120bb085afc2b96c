import json

from tests.parts.catalogue import OPENVINO
from tests.search.tiny import job, make_project, write_job


def test_optimize_meets_its_budgets_through_the_tunnel_on_openvino(board, cli, profile_for, tmp_path):
    profile = profile_for(OPENVINO, "intel-openvino", ssh=None, threads=1)
    settings = write_job(tmp_path / "job.yaml", job(make_project(tmp_path), {"size_mb": 0.1, "latency_ms": 200}))
    done = cli("optimize", settings, "--device", profile, "--ssh", "board", "--out", tmp_path / "run")
    assert done.returncode == 0, done.stdout + done.stderr

    result = json.loads((tmp_path / "run/result.json").read_text())
    best = result["best"]
    assert (result["met"], result["scored_on"]) == (True, "device")
    assert result["baseline"]["size_bytes"] > 5e5
    assert best["size_bytes"] == (tmp_path / "run/model.onnx").stat().st_size <= 1e5
    assert (best["provider"]["active"], best["fallback"]["verdict"]) == ("OpenVINOExecutionProvider", "none")

    on_the_board = [path.read_bytes() for path in board.home.rglob(best["sha256"])]
    assert on_the_board == [(tmp_path / "run/model.onnx").read_bytes()]
    token = (board.home / ".boardfit/token").read_bytes().strip()
    assert not [path for path in (tmp_path / "run").rglob("*") if path.is_file() and token in path.read_bytes()]
