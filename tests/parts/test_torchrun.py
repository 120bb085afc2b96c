"""Training as two real processes under torchrun."""

import json
import math
from pathlib import Path

import torch

from boardfit.search import strategies
from tests.search.tiny import job, make_project, write_job


def test_two_ranks_learn_what_neither_sees_alone_and_go_back_and_resume_together(torchrun, tmp_path):
    done = torchrun(Path(__file__).with_name("ranks.py"), tmp_path)
    assert done.returncode == 0, done.stderr
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1))
    for weights in ("weights", "resumed"):
        torch.testing.assert_close(first[weights], second[weights], rtol=0, atol=0)
    assert first["accuracy"] > 0.95
    assert any("NaN" in text for text in first["said"])
    assert "Resuming the training at step 9." in first["said"], set(first["said"])
    assert [file.name for file in tmp_path.glob("checkpoint-*")] == ["checkpoint-0"]


def test_a_job_trains_on_both_ranks_and_only_the_first_reports(torchrun, tmp_path):
    project = make_project(tmp_path)
    with (project / "models.py").open("a") as models:
        models.write(
            "\nimport os, pathlib\nforward = Block.forward\n"
            "def counted(self, x):\n"
            "    if self.training:\n"
            "        with pathlib.Path(__file__).with_name('steps-' + os.environ['RANK']).open('a') as steps:\n"
            "            steps.write('.')\n"
            "    return forward(self, x)\n"
            "Block.forward = counted\n"
        )
    settings = job(project, {"size_mb": 0.06}, sparsity={"epochs": 4, "penalty": 0.01})
    settings |= {"pruning": {"blocks": False}, "training": {"epochs": 10, "batch_size": 8}}
    file = write_job(project / "job.yaml", settings)
    done = torchrun("-m", "boardfit.cli", "optimize", file, "--out", project / "run", "--json")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["met"]
    # 96 images in two batches of 8 make 6 steps an epoch.
    distilled = math.ceil(strategies._MAIN_SHARE * 10 * 6)
    assert [len((project / f"steps-{rank}").read_text()) for rank in (0, 1)] == [4 * 6 + distilled] * 2
