"""What every data set offers, whether it is image files or a user's loader."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

from boardfit.spec.arrays import Arrays
from boardfit.spec.data import Preprocess

T = TypeVar("T")


class Batch(NamedTuple):
    inputs: Arrays
    targets: Any
    """Class indices, a `Boxes` for each image, whatever a user's loader gives, or None without labels."""


def stacked(targets: Sequence[Any]) -> Any:
    """Samples' targets as a batch's. Each is a number or an array, alone or in dicts and tuples."""
    first = targets[0]
    if isinstance(first, dict):
        return {key: stacked([target[key] for target in targets]) for key in first}
    if isinstance(first, tuple | list):
        return tuple(stacked(column) for column in zip(*targets, strict=True))
    return np.stack(targets)


@dataclass(frozen=True)
class Repeatable(Generic[T]):
    """A stream that can be read again and holds one item at a time."""

    start: Callable[[], Iterator[T]]
    length: int

    def __iter__(self) -> Iterator[T]:
        return self.start()

    def __len__(self) -> int:
        return self.length


class Dataset(ABC):
    """Samples in a fixed order. The sets of `Splits` are ordered so that any first part stands for the whole."""

    classes: tuple[str, ...]

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def labelled(self) -> bool: ...

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """Changes when the samples, their order or their labels do."""

    @abstractmethod
    def names(self) -> list[str]:
        """What each sample is called in the record of a split."""

    @abstractmethod
    def strata(self) -> np.ndarray:
        """A group for each sample. A split gives every part its share of each group."""

    @abstractmethod
    def take(self, indices: Sequence[int]) -> Batch: ...

    @abstractmethod
    def subset(self, indices: Sequence[int]) -> Self: ...

    @abstractmethod
    def relabelled(self, targets: Sequence[Any]) -> Self:
        """The same samples with one new target each, in the form that `take` gives, and the same fingerprint."""

    @abstractmethod
    def with_preprocess(self, preprocess: Preprocess) -> Self: ...

    @abstractmethod
    def endless(self, size: int, seed: int, *, balance: bool = False) -> Iterator[Batch]:
        """Shuffled and augmented batches for training. `balance` draws every class equally often."""

    def batches(self, size: int, *, limit: int | None = None, seed: int | None = None) -> Repeatable[Batch]:
        """The first `limit` samples, or with a seed a random `limit`. Every reading gives the same batches."""
        order = np.arange(len(self)) if seed is None else np.random.default_rng(seed).permutation(len(self))
        chosen = order[:limit].tolist()
        starts = range(0, len(chosen), size)
        return Repeatable(lambda: (self.take(chosen[start : start + size]) for start in starts), len(starts))

    def inputs(self, size: int, *, limit: int | None = None, seed: int | None = None) -> Repeatable[Arrays]:
        """`batches` without their targets."""
        batches = self.batches(size, limit=limit, seed=seed)
        return Repeatable(lambda: (batch.inputs for batch in batches), len(batches))
