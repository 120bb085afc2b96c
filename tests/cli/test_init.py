import pytest
import torch
from typer.testing import CliRunner

from boardfit import InputError
from boardfit.cli import app
from boardfit.models import load_workload
from boardfit.spec.job import Job
from boardfit.spec.settings import load
from tests.data import files
from tests.models import detectors

NETS = """
from torch import nn
def build():
    return nn.Sequential(nn.Conv2d(3, 2, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten())
"""


def init(*arguments):
    return CliRunner().invoke(app, ["init", *map(str, arguments)], catch_exceptions=False)


def loaded(path):
    job = load(Job, path)
    return job, load_workload(job.model, job.data, job.task, job.metric)


def test_the_job_loads_from_wherever_its_folder_is_moved(tmp_path, monkeypatch):
    project = tmp_path / "project"
    files.class_folders(project / "pièces: #2", {"no": 40, "yes: dent": 10})
    files.write(project / "nets.py", NETS)
    monkeypatch.chdir(project)
    assert init("nets.py:build", "pièces: #2", "--input", "8x12", "--out", "jobs/job.yaml").exit_code == 0
    path = project.rename(tmp_path / "moved") / "jobs/job.yaml"
    job, workload = loaded(path)
    assert (job.metric, workload.example[0].shape) == ("balanced_accuracy", (1, 3, 8, 12))

    edited = path.read_text().replace("# classes", "classes").replace("# augment", "augment")
    files.write(path, edited, encoding="utf-8-sig", newline="\r\n")
    assert loaded(path)[0].data.classes == ("no", "yes: dent")


def test_a_detector_brings_its_size_and_preprocessing(tmp_path):
    torch.save(detectors.fcos().state_dict(), tmp_path / "best.pt")
    data = files.as_coco(tmp_path, count=20)
    init("tests.models.detectors:fcos", data, "--weights", tmp_path / "best.pt", "--out", tmp_path / "job.yaml")
    job, _ = loaded(tmp_path / "job.yaml")
    assert (job.task, job.metric, job.model.input, job.data.resize) == ("detection", "map50", (3, 64, 64), "letterbox")


def test_a_job_file_is_never_overwritten(tmp_path):
    path = files.write(tmp_path / "job.yaml", "mine")
    with pytest.raises(InputError, match="already exists"):
        init("timm:resnet18", tmp_path, "--out", path)
    assert path.read_text() == "mine"
