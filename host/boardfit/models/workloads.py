"""A job's model, task and data, loaded and checked against each other."""

import copy
import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from boardfit.data.datasets import Dataset
from boardfit.data.images import ImageSet
from boardfit.data.sources import ROLES, Sources, read_sources
from boardfit.data.splits import Splits, make_splits
from boardfit.models.batches import to_tensors, torch_runner
from boardfit.models.detection import Detection
from boardfit.models.libraries import cut_to_wordnet_ids
from boardfit.models.loaders import Boxed, LoaderSet, loader_set
from boardfit.models.matching import choose_task, resized_task
from boardfit.models.networks import Network
from boardfit.models.sources import build_network
from boardfit.models.tasks import Task
from boardfit.models.user_code import code_digest
from boardfit.scoring.custom import AgreementScorer
from boardfit.scoring.scores import outputs_and_targets
from boardfit.spec.data import DataSpec, Preprocess
from boardfit.spec.events import Caution, emit
from boardfit.spec.model import ModelSpec
from boardfit.spec.settings import parse
from boardfit_core.errors import InputError


@dataclass(frozen=True)
class Workload:
    model: nn.Module
    """The original, in evaluation mode. Its forward takes tensors and gives tensors, alone or in a tuple or dict."""

    task: Task
    splits: Splits
    source: ModelSpec
    """Enough for `build_model` to make the architecture again, with neither data nor downloads."""

    model_digest: str

    @property
    def example(self) -> tuple[Tensor, ...]:
        """A real sample, as a batch of one."""
        return tuple(to_tensors(self.splits.selection.take([0]).inputs))

    @property
    def fingerprint(self) -> str:
        """Changes with the weights, the user's code, the data, the preprocessing and the metric."""
        parts = (self.model_digest, self.splits.fingerprint, self.task.scorer.metric, self.task.manifest())
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def at_size(self, size: int) -> "Workload":
        """The same workload with images whose longer side is `size`."""
        old = self.splits.preprocess
        if old is None:
            raise InputError(
                "The input size cannot change, since the job's own loaders set it.",
                remedy="Remove `search.input_sizes`, or give the data as files.",
            )
        longer, multiple = max(old.height, old.width), getattr(self.model, "size_multiple", 1)
        height, width = (
            size if side == longer else multiple * max(1, round(side * size / longer / multiple))
            for side in (old.height, old.width)
        )
        preprocess = old.model_copy(update={"height": height, "width": width})
        task = resized_task(self.task, self.model, _blank(preprocess))
        return replace(self, task=task, splits=self.splits.with_preprocess(preprocess))

    def manifest(self) -> dict[str, Any]:
        """How to feed the model and read its outputs, as JSON."""
        preprocess = self.splits.preprocess
        return {
            "task": self.task.name,
            "inputs": [
                {"shape": list(tensor.shape), "dtype": str(tensor.dtype).removeprefix("torch.")}
                for tensor in self.example
            ],
            "preprocess": preprocess and {"layout": "NCHW", **preprocess.model_dump(mode="json")},
            "classes": list(self.splits.classes),
            **self.task.manifest(),
        }


def student_source(student: ModelSpec, workload: Workload) -> ModelSpec:
    """`student` with what it can take from the model: its input, and for a library's model, its number of outputs."""
    arguments = dict(student.arguments)
    if student.is_from_library and workload.task.name != "custom":
        (outputs,) = torch_runner(workload.model)([workload.splits.selection.take([0]).inputs])
        arguments.setdefault("num_classes", outputs[0].shape[-1] if outputs[0].ndim > 1 else 1)
    return student.model_copy(update={"arguments": arguments, "input": student.input or workload.source.input})


def build_model(source: ModelSpec, *, weights: bool = True) -> nn.Module:
    """The model as `Workload.model` has it. Without `weights` it reads no checkpoint and downloads nothing."""
    return build_network(source, weights=weights).module


def load_workload(model: ModelSpec, data: DataSpec, task: Any = None, metric: str | None = None) -> Workload:
    """`task` is a name, `FILE.py:CLASS` or a `CustomTask`. Unless given, it goes by the model."""
    network = build_network(model)
    files = read_sources(data, network.classes)
    given = {role: getattr(data, role) for role in ROLES}
    loaders = {role: loader_set(source, role) for role, source in given.items() if not isinstance(source, Path | None)}
    if "train" in loaders and data.val is None:
        raise InputError(
            "`data.val` is missing, and a loader's training samples cannot stand in: they may be augmented.",
            remedy="Add `val`, a loader of samples that the model was not trained on.",
        )
    files = replace(files, classes=files.classes or next((each.classes for each in loaders.values()), ()))
    network = cut_to_wordnet_ids(network, files.classes)
    preprocess = _preprocess(model, data, network, files, loaders)
    example = _blank(preprocess) if network.is_detector or not loaders else _loader_example(loaders, model)
    chosen, classes = choose_task(task, metric, network.module, example, files)

    sets: dict[str, Dataset] = {}
    for role, listing in files.listings.items():
        assert preprocess is not None
        sets[role] = ImageSet.of(listing.paths, preprocess, listing.labels, classes, data.augment)
    for role, loader in loaders.items():
        boxed = (
            Boxed(preprocess, chosen.decoding.class_columns) if preprocess and isinstance(chosen, Detection) else None
        )
        sets[role] = replace(loader, classes=classes, read=boxed or loader.read)
    splits = make_splits(sets, data, preprocess, classes)
    if not splits.selection.labelled:
        chosen, splits = _on_agreement(chosen, splits, network.module)

    shape = tuple(example[0].shape[1:]) if example[0].ndim == 4 else None
    source = model.model_copy(update={"arguments": network.arguments, "input": shape})
    digest = _digest(network.module, code_digest(model.source), code_digest(task))
    return Workload(network.module, chosen, splits, source, digest)


def _preprocess(
    model: ModelSpec, data: DataSpec, network: Network, files: Sources, loaders: dict[str, LoaderSet]
) -> Preprocess | None:
    stated, shape = data.stated_preprocessing(), model.input or network.input
    if loaders and not network.is_detector:
        if not files.listings and not stated:
            return None
        if not {"mean", "std"} <= stated.keys():
            raise InputError(
                "The job mixes a loader with image files or preprocessing, but does not say how the loader normalises.",
                remedy="Give `data.mean` and `data.std`, and `data.resize` if it does not stretch.",
            )
        shape = next(iter(loaders.values())).take([0]).inputs[0].shape[1:]
    if shape is None or len(shape) != 3:
        raise InputError(
            "The model's input size is not known.", remedy="Add `input: [3, HEIGHT, WIDTH]` under `model`."
        )
    values = dict(zip(("channels", "height", "width"), shape, strict=True))
    if values["channels"] not in (1, 3):
        raise InputError(
            f"`model.input` has {shape[0]} channels, but image files are read with 1 or 3.",
            remedy="Write it as [CHANNELS, HEIGHT, WIDTH]. Other inputs need a loader of your own.",
        )
    if values["channels"] == 1:
        own = {"mean": (), "std": ()} | network.preprocessing
        if any(len(set(np.ravel(own[key]))) != 1 for key in ("mean", "std") if key not in stated):
            raise InputError(
                "The model takes grey images, and how they were normalised in training is not known.",
                remedy="Give `data.mean` and `data.std`, one value each. With no normalisation they are 0 and 1.",
            )
        values |= {key: np.ravel(own[key])[:1].tolist() for key in ("mean", "std")}
    return parse(Preprocess, network.preprocessing | values | stated, origin="The preprocessing under `data`")


def _blank(preprocess: Preprocess | None) -> tuple[Tensor, ...]:
    assert preprocess is not None
    return (torch.zeros(1, preprocess.channels, preprocess.height, preprocess.width),)


def _loader_example(loaders: dict[str, LoaderSet], model: ModelSpec) -> tuple[Tensor, ...]:
    example = tuple(to_tensors(loaders.get("val", next(iter(loaders.values()))).take([0]).inputs))
    if model.input and tuple(example[0].shape[1:]) != model.input:
        raise InputError(
            f"`model.input` is {list(model.input)}, but the loader gives {list(example[0].shape[1:])}.",
            remedy="Remove `model.input`: the loader sets it.",
        )
    return example


def _on_agreement(task: Task, splits: Splits, model: nn.Module) -> tuple[Task, Splits]:
    def labelled(dataset: Dataset) -> Dataset:
        results = outputs_and_targets(torch_runner(model), dataset, title="Labelling with the original")
        return dataset.relabelled([label for outputs, _ in results for label in task.pseudo_labels(outputs)])

    emit(Caution("The images have no labels, so scores are agreement with the original, not accuracy."))
    splits = replace(splits, selection=labelled(splits.selection), final=labelled(splits.final))
    task = copy.copy(task)
    task.scorer = AgreementScorer(task.scorer)
    return task, splits


def _digest(model: nn.Module, *code: str) -> str:
    digest = hashlib.sha256(repr(([type(module).__name__ for module in model.modules()], code)).encode())
    for name, tensor in model.state_dict().items():
        digest.update(name.encode())
        digest.update(tensor.contiguous().flatten().view(torch.uint8).numpy())
    return digest.hexdigest()
