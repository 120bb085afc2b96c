"""The distribution as a user installs it: built from a git URL, and run outside the checkout."""

import json
import os
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

from tests.search.tiny import job, make_project, write_job

ROOT = Path(__file__).parents[2]


def test_the_wheel_optimizes_on_a_board_from_outside_the_checkout(board, tmp_path):
    def run(*command):
        clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        done = subprocess.run(command, cwd=tmp_path, env=clean, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run(sys.executable, "-m", "pip", "wheel", "--no-deps", f"git+{ROOT.as_uri()}")
    (wheel,) = tmp_path.glob("boardfit-*.whl")
    packed = zipfile.ZipFile(wheel).namelist()
    assert {f"{package}/py.typed" for package in ("boardfit", "boardfit_agent", "boardfit_core")} <= set(packed)

    python = tmp_path / "env/bin/python"
    run(sys.executable, "-m", "venv", "--without-pip", "env")
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", wheel)
    # The dependencies are gigabytes, so they are borrowed. A folder named this way lends no editable installs.
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert run(python, "-c", "import boardfit_agent; print(boardfit_agent.__file__)").startswith(str(packages))

    boardfit = tmp_path / "env/bin/boardfit"
    assert "jetson-orin" in run(boardfit, "devices")
    file = write_job(tmp_path / "job.yaml", job(make_project(tmp_path), {"size_mb": 0.06}))
    profile = write_job(tmp_path / "board.yaml", {"extends": "cpu", "ssh": "board", "python": sys.executable})
    result = json.loads(run(boardfit, "optimize", file, "--device", profile, "--out", "run", "--json"))
    assert result["met"]
    assert "Every budget is met" in (tmp_path / "run/report.html").read_text()
