"""A user's own DataLoader or Dataset as one of our data sets. Its transforms and collation are used as they are."""

import hashlib
import inspect
from collections.abc import Callable, Iterator, Sequence, Sized
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch.utils import data as torch_data

from boardfit.data.boxes import Boxes
from boardfit.data.datasets import Batch, Dataset, stacked
from boardfit.data.pixels import as_picture, normalise, place
from boardfit.data.sampling import endless_indices
from boardfit.models.batches import as_batch, to_arrays
from boardfit.models.user_code import blamed_on, code_digest, resolve
from boardfit.spec.data import Preprocess
from boardfit.spec.model import described
from boardfit_core.errors import InputError

_FINGERPRINTED_SAMPLES = 8


@dataclass(frozen=True)
class Boxed:
    """Reads a loader made for torchvision's detectors, whose images have any size and are not yet normalised."""

    preprocess: Preprocess
    class_columns: tuple[int, ...]

    def __call__(self, samples: list[Any]) -> Batch:
        images, targets = zip(*(to_arrays(tuple(sample[:2])) for sample in samples), strict=True)
        pictures = [as_picture(_as_image(image), self.preprocess) for image in images]
        boxes = [
            self._boxes(target).placed(picture, place(picture.size, self.preprocess))
            for target, picture in zip(targets, pictures, strict=True)
        ]
        return Batch((normalise(np.stack([picture.pixels for picture in pictures]), self.preprocess),), boxes)

    def _boxes(self, target: dict[str, np.ndarray]) -> Boxes:
        if unknown := set(np.ravel(target["labels"]).tolist()) - set(self.class_columns):
            raise InputError(f"The loader gave the label {min(unknown)}, which is no class of the detector.")
        labels = np.array([self.class_columns.index(label) for label in target["labels"]], np.int64)
        crowd = np.asarray(target.get("iscrowd", np.zeros(len(labels))), bool)
        return Boxes(np.asarray(target["boxes"], np.float64).reshape(-1, 4), labels, crowd)


def _as_image(image: Image.Image | np.ndarray) -> Image.Image:
    if isinstance(image, Image.Image):
        return image
    if image.dtype != np.uint8:
        if image.min() < -0.01 or image.max() > 1.01:
            raise InputError(
                f"The loader gave pixels from {image.min():.3g} to {image.max():.3g}, but a detector takes 0 to 1.",
                remedy="Leave normalisation out of the loader, and state it as `data.mean` and `data.std`.",
            )
        image = (image.clip(0, 1) * 255).round().astype(np.uint8)
    return Image.fromarray(image[0] if len(image) == 1 else image.transpose(1, 2, 0))


@dataclass(frozen=True)
class _Collated:
    collate: Callable[[list[Any]], Any]

    def __call__(self, samples: list[Any]) -> Batch:
        batch = as_batch(self.collate(samples))
        return Batch(*to_arrays((batch.inputs, batch.targets)))


@dataclass(frozen=True, eq=False)
class LoaderSet(Dataset):
    loader: torch_data.DataLoader
    rows: Sequence[int]
    read: Callable[[list[Any]], Batch]
    role: str
    code: str
    classes: tuple[str, ...] = ()
    given_targets: Sequence[Any] | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def labelled(self) -> bool:
        return self.take([0]).targets is not None

    @cached_property
    def fingerprint(self) -> str:
        """The loader's code, its length and labels, and a few samples of a set that is not augmented."""
        digest = hashlib.sha256(repr((self.code, self.classes, list(self.rows), self.strata().tolist())).encode())
        if self.role in ("val", "test"):
            for array in self.take(range(min(len(self), _FINGERPRINTED_SAMPLES))).inputs:
                digest.update(array.tobytes())
        return digest.hexdigest()

    def names(self) -> list[str]:
        return [f"{self.role}[{row}]" for row in self.rows]

    def strata(self) -> np.ndarray:
        """By the data set's `targets`, where it lists a class for each sample as torchvision's do."""
        labels = _listed_labels(self.loader.dataset)
        return np.zeros(len(self), np.int64) if labels is None else labels[np.array(self.rows)]

    def subset(self, indices: Sequence[int]) -> Self:
        targets = self.given_targets and [self.given_targets[index] for index in indices]
        return replace(self, rows=[self.rows[index] for index in indices], given_targets=targets)

    def relabelled(self, targets: Sequence[Any]) -> Self:
        return replace(self, given_targets=targets)

    def with_preprocess(self, preprocess: Preprocess) -> Self:
        if not isinstance(self.read, Boxed):
            raise InputError(
                f"The input size cannot change, since the loader of `data.{self.role}` sets it.",
                remedy="Remove `search.input_sizes`, or give the data as files.",
            )
        return replace(self, read=replace(self.read, preprocess=preprocess))

    def take(self, indices: Sequence[int]) -> Batch:
        with blamed_on(f"The loader of `data.{self.role}`"):
            batch = self.read([self.loader.dataset[self.rows[index]] for index in indices])
        if self.given_targets is None:
            return batch
        return Batch(batch.inputs, stacked([self.given_targets[index] for index in indices]))

    def endless(self, size: int, seed: int, *, balance: bool = False) -> Iterator[Batch]:
        loader = torch_data.DataLoader(
            self.loader.dataset,
            batch_sampler=self._draws(size, np.random.default_rng(seed), balance),
            collate_fn=self.read,
            num_workers=self.loader.num_workers,
            worker_init_fn=self.loader.worker_init_fn,
            multiprocessing_context=self.loader.multiprocessing_context,
            generator=torch.Generator().manual_seed(seed),
        )
        with blamed_on(f"The loader of `data.{self.role}`"):
            yield from loader

    def _draws(self, size: int, random: np.random.Generator, balance: bool) -> Iterator[list[int]]:
        rows = np.array(self.rows)
        if isinstance(self.loader.sampler, torch_data.WeightedRandomSampler):
            weights = self.loader.sampler.weights.numpy()[rows]
            while True:
                yield from random.choice(rows, (len(rows), size), p=weights / weights.sum()).tolist()
        for indices in endless_indices(self.strata() if balance else np.zeros(len(rows)), size, random):
            yield rows[indices].tolist()


def loader_set(source: Any, role: str) -> LoaderSet:
    """`source` is a DataLoader or a Dataset, a function that returns one, or the name of either."""
    made = resolve(source) if isinstance(source, str) else source
    if callable(made):
        with blamed_on(f"Making the loader of `data.{role}`"):
            made = made(split=role) if "split" in inspect.signature(made).parameters else made()
    samples = made.dataset if isinstance(made, torch_data.DataLoader) else made
    if (
        isinstance(samples, torch_data.IterableDataset)
        or not hasattr(samples, "__getitem__")
        or not isinstance(samples, Sized)
    ):
        raise InputError(
            f"`data.{role}` ({described(source)}) gives {type(samples).__name__}, whose samples cannot be indexed.",
            cause="Splitting a set, and scoring every candidate on the same samples, both need that.",
            remedy="Give a DataLoader over a Dataset with __len__ and __getitem__, or that Dataset.",
        )
    loader = made if isinstance(made, torch_data.DataLoader) else torch_data.DataLoader(made)
    if not (rows := _rows(loader)):
        raise InputError(f"The loader of `data.{role}` has no samples.", remedy="Check the paths that it reads.")
    classes = tuple(map(str, getattr(_base(samples), "classes", None) or ()))
    return LoaderSet(loader, rows, _Collated(loader.collate_fn), role, code_digest(source), classes)


def _rows(loader: torch_data.DataLoader) -> Sequence[int]:
    """The samples that the loader can give: a sampler is a common way to keep training and validation apart."""
    if loader.batch_sampler is None:
        raise InputError("The loader has `batch_size=None`.", remedy="Give it a Dataset of single samples to batch.")
    sampler = getattr(loader.batch_sampler, "sampler", None)
    everything = torch_data.SequentialSampler | torch_data.RandomSampler | torch_data.DistributedSampler
    if isinstance(sampler, torch_data.WeightedRandomSampler):
        return np.flatnonzero(sampler.weights.numpy()).tolist()
    if isinstance(sampler, everything):
        return range(len(getattr(sampler, "data_source", loader.dataset)))  # type: ignore[arg-type]
    drawn = (index for batch in loader.batch_sampler for index in batch) if sampler is None else sampler
    return sorted(set(map(int, drawn)))


def _base(samples: Any) -> Any:
    return _base(samples.dataset) if isinstance(samples, torch_data.Subset) else samples


def _listed_labels(samples: Any) -> np.ndarray | None:
    if isinstance(samples, torch_data.Subset):
        labels = _listed_labels(samples.dataset)
        return None if labels is None else labels[np.array(samples.indices)]
    labels = to_arrays(getattr(samples, "targets", None))
    if (
        isinstance(labels, list | np.ndarray)
        and len(labels) == len(samples)
        and isinstance(labels[0], int | np.integer)
    ):
        return np.array(labels)
    return None
