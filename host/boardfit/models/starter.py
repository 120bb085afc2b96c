"""A first job file, from a look at a model and its data."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from boardfit.data.listings import some
from boardfit.models.batches import torch_runner
from boardfit.models.workloads import Workload, load_workload
from boardfit.scoring.scores import Score
from boardfit.spec.data import DataSpec
from boardfit.spec.events import Caution, Notice, emit
from boardfit.spec.files import write_text
from boardfit.spec.model import ModelSpec, names_a_file
from boardfit_core.errors import InputError

_SAMPLES = 100
_UNEVEN = 3
_POOR_POINTS = 10
_COMMENT_COLUMN = 36
_PREPROCESSING = {
    "resize": "stretch, crop or letterbox",
    "crop_fraction": "",
    "interpolation": "Pillow's bilinear, bicubic or nearest; or linear, as OpenCV resizes",
    "colour": "bgr if training read images with OpenCV and did not convert them",
    "mean": "input = (pixels / 255 - mean) / std",
    "std": "",
}


def write_starter(path: Path, model: ModelSpec, data: DataSpec, device: str) -> None:
    """Loads and scores the model first, so the job that is written is one that runs."""
    if path.exists():
        raise InputError(f"{path} already exists.", remedy="Remove it, or choose another name with --out.")
    workload = load_workload(model, data)
    splits = workload.splits
    score = workload.task.scorer.score(torch_runner(workload.model), splits.selection, limit=_SAMPLES)
    emit(Notice(f"{workload.task.name.capitalize()} of {len(splits.classes)} classes: {some(splits.classes)}."))
    emit(
        Notice(
            f"{len(splits.train):,} images to train on, {len(splits.selection):,} to choose between candidates, "
            f"and {len(splits.final):,} for the final score."
        )
    )
    if score.chance is not None:
        emit(Notice(f"On {score.samples} of them the model's {score.metric} is {score.value:.1f}."))
        if score.value < score.chance + _POOR_POINTS:
            emit(Caution("That is near chance. Check the weights, the order of the classes and the preprocessing."))
    write_text(path, "\n".join(_lines(path.resolve().parent, model, data, device, workload, score)) + "\n")


def _lines(folder: Path, model: ModelSpec, data: DataSpec, device: str, workload: Workload, score: Score) -> list[str]:
    splits, detection = workload.splits, workload.task.name == "detection"
    lines = ["# Paths are relative to this file. Run it with `boardfit optimize`.", "model:"]
    lines.append(_line("  source", _relative(model.source, folder)))
    if model.weights:
        lines.append(_line("  weights", _relative(model.weights, folder)))
    if model.trust_pickle:
        lines.append(_line("  trust_pickle", True, "opening the checkpoint runs the code in it"))
    if workload.source.input:
        lines.append(_line("  input", workload.source.input, "channels, height, width: as it is deployed"))
    lines.append(_line("task", workload.task.name))
    if detection:
        lines.append(_line("metric", "map50", "or map, which is mAP@0.5:0.95"))
    elif score.chance is not None and _is_uneven(splits.selection.strata()):
        lines.append(_line("metric", "balanced_accuracy", "not top1, since some classes are rare"))
    else:
        lines.append(_line("metric", "top1", "or balanced_accuracy"))

    lines += ["data:", _line("  train", _relative(data.train, folder))]
    if data.val is not None:
        lines.append(_line("  val", _relative(data.val, folder)))
    lines.append(_line("  # calibration", "images/site", "unlabelled images from where it will run"))
    if len(splits.classes) <= _SAMPLES and not detection:
        lines.append(_line("  # classes", splits.classes, "if the model's outputs are in another order"))
    if splits.preprocess:
        lines.append("  # Preprocessing must be what the model was trained with. Check these lines against that.")
        values = splits.preprocess.model_dump(exclude=None if splits.preprocess.resize == "crop" else {"crop_fraction"})
        lines += [_line(f"  {key}", values[key], note) for key, note in _PREPROCESSING.items() if key in values]
        lines.append(_line("  # augment", {"flip": "horizontal"}, "if a mirrored image keeps its label"))
    return [
        *lines,
        _line(
            "device",
            _relative(Path(device).resolve(), folder) if Path(device).is_file() else device,
            "`boardfit devices` lists them",
        ),
        "budget:",
        _line("  speedup", 2, "against the original, on that device"),
        _line("  # latency_ms", 12, "at the 90th percentile"),
        _line("  # size_mb", 10),
        _line("  accuracy_drop", 2.0, "points of the metric"),
        _line("  minutes", 15, "for the whole run"),
    ]


def _is_uneven(labels: np.ndarray) -> bool:
    counts = np.unique(labels, return_counts=True)[1]
    return bool(counts.max() >= _UNEVEN * counts.min())


def _relative(source: Any, folder: Path) -> str:
    if isinstance(source, Path):
        shared = Path(os.path.commonpath([source, folder]))
        return os.path.relpath(source, folder) if len(shared.parts) > 1 else str(source)
    if source.startswith("ultralytics:"):
        return f"ultralytics:{_relative(Path(source.removeprefix('ultralytics:')), folder)}"
    file, _, name = source.rpartition(":")
    return f"{_relative(Path(file), folder)}:{name}" if names_a_file(source) else source


def _line(key: str, value: Any, comment: str = "") -> str:
    # Dumped inside a list, so that YAML quotes whatever needs it and stays on one line.
    text = yaml.safe_dump([value], default_flow_style=True, allow_unicode=True, width=float("inf")).strip()[1:-1]
    line = f"{key}: {' '.join(text.splitlines())}"
    return f"{line:<{_COMMENT_COLUMN - 2}}  # {comment}" if comment else line
