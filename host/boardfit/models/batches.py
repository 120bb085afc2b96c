"""Batches as PyTorch takes them, from our data sets or from a user's loader."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree
from torch.utils.data import DistributedSampler

from boardfit.spec.arrays import Arrays, Runner
from boardfit_core.errors import InputError

_INPUT_KEYS = ("inputs", "input", "images", "image", "img", "pixel_values", "x")
_TARGET_KEYS = ("targets", "target", "labels", "label", "masks", "mask", "y")


@dataclass(frozen=True)
class TorchBatch:
    inputs: tuple[Tensor, ...]
    targets: Any = None
    """Tensors, alone or in lists and dicts. None without labels."""

    def __len__(self) -> int:
        return len(self.inputs[0])

    def to(self, device: torch.device | str) -> "TorchBatch":
        inputs, targets = pytree.tree_map_only(Tensor, lambda tensor: tensor.to(device), (self.inputs, self.targets))
        return TorchBatch(inputs, targets)


def to_tensors(tree: Any) -> Any:
    return pytree.tree_map_only(np.ndarray, torch.from_numpy, tree)


def to_arrays(tree: Any) -> Any:
    def convert(tensor: Tensor) -> np.ndarray:
        return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)

    return pytree.tree_map_only(Tensor, convert, tree)


def tensors_in(outputs: Any) -> tuple[Tensor, ...]:
    """The tensors of a model's outputs, in the order that its exported file gives them."""
    return tuple(leaf for leaf in pytree.tree_leaves(outputs) if isinstance(leaf, Tensor))


def as_batch(item: Any) -> TorchBatch:
    """Read what a loader yields: inputs alone, `(inputs, targets)`, or a dict that holds them."""
    if isinstance(item, TorchBatch):
        return item
    inputs, targets = _split(to_tensors(item))
    if isinstance(inputs, Tensor):
        return TorchBatch((inputs,), targets)
    parts = list(inputs.values()) if isinstance(inputs, Mapping) else inputs
    if not isinstance(parts, list | tuple) or not parts or not all(isinstance(part, Tensor) for part in parts):
        raise InputError(
            f"The loader gave {type(inputs).__name__} as a batch's inputs.",
            remedy="Yield (inputs, targets), where inputs is a tensor, or a tuple with a tensor for each model input.",
        )
    if isinstance(targets, list | tuple) and len(targets) == len(parts) and isinstance(targets[0], Mapping):
        return TorchBatch((_stacked(parts),), list(targets))
    return TorchBatch(tuple(parts), targets)


def _split(item: Any) -> tuple[Any, Any]:
    if isinstance(item, Mapping):
        input_key = next((key for key in _INPUT_KEYS if key in item), None)
        if input_key is None:
            raise InputError(
                f"The loader gave a dict with the keys {', '.join(map(str, item))}, and none names the inputs.",
                remedy="Yield (inputs, targets), or name them `inputs` and `targets`.",
            )
        return item[input_key], next((item[key] for key in _TARGET_KEYS if key in item), None)
    if not isinstance(item, list | tuple):
        return item, None
    if len(item) not in (1, 2):
        raise InputError(
            f"The loader gave {len(item)} values for a batch, so its inputs cannot be told from its targets.",
            remedy="Yield (inputs, targets), with several inputs or targets in a tuple: ((left, right), depth).",
        )
    return item[0], item[1] if len(item) == 2 else None


def _stacked(images: list[Tensor] | tuple[Tensor, ...]) -> Tensor:
    """Detection loaders give a list of images beside a list of dicts."""
    if len({image.shape for image in images}) > 1:
        raise InputError(
            "The loader gave images of several sizes in one batch, but a deployed model has one input size.",
            remedy="Resize them in the loader, or give the label files as `data.train` and let boardfit resize.",
        )
    return torch.stack(list(images))


@dataclass(frozen=True)
class _Batches:
    loader: Iterable[Any]

    def __iter__(self) -> Iterator[TorchBatch]:
        yield from map(as_batch, self.loader)
        # Left alone, this sampler would give every pass the same order.
        if isinstance(sampler := getattr(self.loader, "sampler", None), DistributedSampler):
            sampler.set_epoch(sampler.epoch + 1)

    def __len__(self) -> int:
        if not isinstance(self.loader, Sized):
            raise TypeError("The loader has no length.")
        return len(self.loader)


def as_batches(loader: Iterable[Any]) -> Iterable[TorchBatch]:
    """A user's loader as `TorchBatch`es. It can be read as often as the loader can, and has its length."""
    return _Batches(loader)


def first_images(batches: Iterable[TorchBatch], count: int) -> Iterator[TorchBatch]:
    """Whole batches, until they hold `count` images."""
    seen = 0
    for batch in batches:
        yield batch
        seen += len(batch)
        if seen >= count:
            return
    if not seen:
        raise InputError("The data gave no batches.", remedy="Give a loader, or a list, that can be read twice.")


def torch_runner(model: nn.Module) -> Runner:
    """Runs `model` in evaluation mode, wherever its weights are, and leaves its mode as it was."""

    def run_one(inputs: Arrays) -> Arrays:
        device = next((weight.device for weight in model.parameters()), torch.device("cpu"))
        modes = {module: module.training for module in model.modules()}
        model.eval()
        try:
            with torch.no_grad():
                outputs = model(*(torch.from_numpy(array).to(device) for array in inputs))
        finally:
            for module, training in modes.items():
                module.training = training
        return tuple(to_arrays(tensors_in(outputs)))

    return lambda batches: map(run_one, batches)
