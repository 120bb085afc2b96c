"""A job's model, task and data, loaded and checked against each other."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from boardfit.data.images import ImageSet
from boardfit.data.listings import some
from boardfit.data.sources import read_sources
from boardfit.data.splits import Splits, make_splits
from boardfit.models.batches import to_tensors, torch_runner
from boardfit.models.sources import Network, build_network
from boardfit.models.tasks import Classification, Task
from boardfit.models.user_code import blamed_on, code_digest
from boardfit.spec.data import DataSpec, Preprocess
from boardfit.spec.model import ModelSpec
from boardfit.spec.settings import parse
from boardfit_core.errors import InputError


@dataclass(frozen=True)
class Workload:
    model: nn.Module
    """The original, in evaluation mode. Its forward takes tensors and gives tensors."""

    task: Task
    splits: Splits
    source: ModelSpec
    """Enough for `build_model` to make the architecture again, with neither data nor downloads."""

    model_digest: str

    @property
    def example(self) -> tuple[Tensor, ...]:
        """A real training sample, as a batch of one."""
        return tuple(to_tensors(self.splits.train.take([0]).inputs))

    @property
    def fingerprint(self) -> str:
        """Changes with the weights, the user's code, the data, the preprocessing and the metric."""
        parts = (self.model_digest, self.splits.fingerprint, self.task.name, self.task.scorer.metric)
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def at_size(self, size: int) -> "Workload":
        """The same workload with images whose longer side is `size`."""
        preprocess = self.splits.preprocess
        assert preprocess is not None
        scale = size / max(preprocess.height, preprocess.width)
        sides = {"height": round(preprocess.height * scale), "width": round(preprocess.width * scale)}
        resized = replace(self, splits=self.splits.with_preprocess(preprocess.model_copy(update=sides)))
        with blamed_on(f"Running the model at {size} px", "Remove that size from `search.input_sizes`."):
            next(torch_runner(self.model)([resized.splits.train.take([0]).inputs]))
        return resized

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


def build_model(source: ModelSpec, *, weights: bool = True) -> nn.Module:
    """The model as `Workload.model` has it. Without `weights` it reads no checkpoint and downloads nothing."""
    return build_network(source, weights=weights).module.float().cpu().eval()


def load_workload(model: ModelSpec, data: DataSpec, task: Any = None, metric: str | None = None) -> Workload:
    job_task = Classification(metric or "top1")
    sources = read_sources(data)
    network = build_network(model, classes=sources.classes)
    module = network.module.float().cpu().eval().requires_grad_()
    preprocess = _preprocess(model, data, network)
    sets = {
        role: ImageSet.of(listing.paths, preprocess, listing.labels, sources.classes, data.augment)
        for role, listing in sources.listings.items()
    }
    splits = make_splits(sets, data, preprocess, sources.classes)
    with blamed_on("Running the model on a training image", "Check `model.input` against the training script."):
        outputs = next(torch_runner(module)([splits.train.take([0]).inputs]))
    if max(2, outputs[0].size) != len(sources.classes):
        raise InputError(
            f"The model has {outputs[0].size} outputs, but the data has {len(sources.classes)} classes.",
            cause=f"They are: {some(sources.classes)}.",
            remedy="Give the checkpoint trained on them as `model.weights`, or list the model's in `data.classes`.",
        )
    shape = (preprocess.channels, preprocess.height, preprocess.width)
    source = model.model_copy(update={"arguments": network.arguments, "input": shape})
    return Workload(module, job_task, splits, source, _digest(module, code_digest(model.source)))


def _preprocess(model: ModelSpec, data: DataSpec, network: Network) -> Preprocess:
    shape = model.input or network.input
    if shape is None:
        raise InputError(
            "The model's input size is not known.", remedy="Add `input: [3, HEIGHT, WIDTH]` under `model`."
        )
    values = dict(zip(("channels", "height", "width"), shape, strict=True))
    return parse(Preprocess, values | network.preprocessing | data.stated_preprocessing(), origin="The preprocessing")


def _digest(model: nn.Module, *code: str) -> str:
    digest = hashlib.sha256(repr(([type(module).__name__ for module in model.modules()], code)).encode())
    for name, tensor in model.state_dict().items():
        digest.update(name.encode())
        digest.update(tensor.contiguous().flatten().view(torch.uint8).numpy())
    return digest.hexdigest()
