"""The manual's links, commands and examples, held to the product."""

import re
import shlex
from pathlib import Path

import pytest
import torch
import typer
import yaml
from torch import nn

import boardfit
from boardfit.cli import app
from boardfit.spec.job import Job
from boardfit.spec.settings import load, parse

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("examples/**/README.md"))]
for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, language):
    return [code for kind, code in re.findall(r"(?ms)^```(\w*)\n(.*?)^```", page.read_text()) if kind in language]


@for_each_page
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@for_each_page
def test_commands_and_their_options_exist(page):
    for line in re.findall(
        r"(?m)^(?:\$ |\.venv/bin/)?boardfit (.*?)(?:  .*)?$", "".join(blocks(page, ("", "sh", "console")))
    ):
        command, words = typer.main.get_command(app), shlex.split(line.rstrip("\\"))
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0).split("|")[0]]
        known = {name for parameter in command.params for name in (*parameter.opts, *parameter.secondary_opts)}
        assert set(re.findall(r"(?<![\w-])--[a-z][\w-]*", line)) <= known, line


@for_each_page
def test_job_file_snippets_are_valid(page):
    least = {"model": {"source": "timm:resnet18"}, "data": {"train": "images"}, "budget": {"size_mb": 1}}
    for snippet in map(yaml.safe_load, blocks(page, ("yaml",))):
        if isinstance(snippet, dict) and snippet.keys() <= Job.model_fields.keys():
            merged = {key: least[key] | value if key in least else value for key, value in snippet.items()}
            assert parse(Job, least | merged, origin=page.name).model_fields_set >= snippet.keys()


@pytest.mark.parametrize("job", sorted(ROOT.glob("examples/*/job.yaml")), ids=lambda job: job.parent.name)
def test_the_examples_job_files_are_valid(job):
    assert load(Job, job).budget.limits_device


def test_the_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    labels = torch.arange(96) % 3
    images = torch.randn(96, 3, 16, 16) + 2 * nn.functional.one_hot(labels)[..., None, None]
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(images, labels), batch_size=16)
    layers = nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 32, 3), nn.AdaptiveAvgPool2d(1)
    model = boardfit.finetune(nn.Sequential(*layers, nn.Flatten(), nn.Linear(32, 3)), data=loader, epochs=6)
    names = {"model": model, "example": images[:1], "loader": loader, "validation_loader": loader}
    for page in ("python.md", "training.md"):
        for code in blocks(ROOT / "docs" / page, ("python",)):
            exec(code, names)
    assert names["result"].met
    assert names["pruned"].model[0].out_channels + names["pruned"].model[3].out_channels < 64
    assert (tmp_path / "student-int8.onnx").stat().st_size < (tmp_path / "student.onnx").stat().st_size
