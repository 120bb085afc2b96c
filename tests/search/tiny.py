"""A small but real project: a residual network trained to tell three stripe patterns apart, and jobs for it."""

import runpy

import numpy as np
import torch
import yaml
from PIL import Image

import boardfit

SIDE = 32
CLASSES = ("<b>across", "checked", "down")

MODELS = """
from torch import nn


def unit(cin, cout, stride=1):
    return nn.Sequential(nn.Conv2d(cin, cout, 3, stride, 1, bias=False), nn.BatchNorm2d(cout), nn.ReLU())


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.body = nn.Sequential(unit(width, width), *unit(width, width)[:2])

    def forward(self, x):
        return (x + self.body(x)).relu()


def build(width=64):
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(2 * width, 3)
    return nn.Sequential(unit(3, width, 2), Block(width), unit(width, 2 * width, 2), *head)
"""


def stripes(label, random):
    rows, columns = np.mgrid[:SIDE, :SIDE]
    across, down = (np.sin(axis * random.uniform(0.6, 1.2) + random.uniform(0, 6)) for axis in (rows, columns))
    pattern = (across, across * down, down)[label]
    return (127 + 70 * pattern[..., None] + random.normal(0, 25, (SIDE, SIDE, 3))).clip(0, 255).astype(np.uint8)


def make_project(folder):
    random, training = np.random.default_rng(0), []
    for split, count in (("train", 96), ("val", 120)):
        for index in range(count):
            pixels, place = stripes(index % 3, random), folder / split / CLASSES[index % 3]
            place.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(place / f"{index}.png")
            if split == "train":
                training.append((torch.from_numpy(pixels).permute(2, 0, 1) / 127.5 - 1, index % 3))
    (folder / "models.py").write_text(MODELS)
    torch.manual_seed(0)
    model = runpy.run_path(str(folder / "models.py"))["build"]()
    loader = torch.utils.data.DataLoader(training, batch_size=12)
    torch.save(boardfit.finetune(model, data=loader, epochs=5, learning_rate=0.1).state_dict(), folder / "best.pt")
    return folder


def job(project, budget, **sections):
    """The job's settings, with every step cut down to what so easy a task needs."""
    return {
        "model": {"source": f"{project}/models.py:build", "weights": f"{project}/best.pt", "input": [3, SIDE, SIDE]},
        "data": {"train": f"{project}/train", "val": f"{project}/val", "mean": 0.5, "std": 0.5},
        "device": "cpu",
        "budget": {"accuracy_drop": 10, "minutes": 2, **budget},
        "training": {"epochs": 5, "batch_size": 16},
        "pruning": {"ranking_images": 48, "refit_images": 48},
        "quantization": {"images": 32},
        "search": {"remember": False},
        **sections,
    }


def write_job(path, settings):
    path.write_text(yaml.safe_dump(settings))
    return path
