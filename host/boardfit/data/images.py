"""A data set of image files, with a class each, boxes, or no labels."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from boardfit.data.augment import augmented
from boardfit.data.boxes import Boxes
from boardfit.data.datasets import Batch, Dataset, stacked
from boardfit.data.listings import images_under
from boardfit.data.pixel_cache import PixelCache, stamp
from boardfit.data.pixels import Picture, normalise, place
from boardfit.data.sampling import endless_indices, fair_order
from boardfit.spec.data import Augment, Preprocess


@dataclass(frozen=True, eq=False)
class ImageSet(Dataset):
    cache: PixelCache
    rows: Sequence[int]
    """Which of the cache's images the set holds, in order."""

    targets: Sequence[Any] | None
    """For each of those, its class index or its `Boxes` in the label file's frame."""

    classes: tuple[str, ...]
    augment: Augment
    own_targets: bool = True
    """False once a model has labelled it, since a model's outputs vary in their last digits from run to run."""

    @classmethod
    def of(
        cls,
        paths: Sequence[Path],
        preprocess: Preprocess,
        targets: Sequence[Any] | None = None,
        classes: tuple[str, ...] = (),
        augment: Augment | None = None,
    ) -> Self:
        cache = PixelCache(paths, stamp(paths), preprocess)
        return cls(cache, range(len(paths)), targets, classes, augment or Augment())

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def labelled(self) -> bool:
        return self.targets is not None

    @property
    def has_boxes(self) -> bool:
        return self.targets is not None and isinstance(self.targets[0], Boxes)

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr((self.cache.files_stamp, self.classes, self.augment)).encode())
        digest.update(np.array(self.rows, np.int64).tobytes())
        for target in (self.own_targets and self.targets) or ():
            parts = (target.corners, target.labels, target.crowd, target.frame or ()) if self.has_boxes else (target,)
            digest.update(b"|".join(np.asarray(part).tobytes() for part in parts))
        return digest.hexdigest()

    def names(self) -> list[str]:
        return [os.fspath(self.cache.paths[row]) for row in self.rows]

    def strata(self) -> np.ndarray:
        """The class of each image; with boxes, the rarest class in it."""
        if self.targets is None:
            return np.zeros(len(self), np.int64)
        if not self.has_boxes:
            return np.array(self.targets, np.int64)
        counts = np.bincount(np.concatenate([boxes.labels for boxes in self.targets]))
        return np.array([min(boxes.labels, key=lambda c: (counts[c], c), default=-1) for boxes in self.targets])

    def subset(self, indices: Sequence[int]) -> Self:
        targets = None if self.targets is None else [self.targets[index] for index in indices]
        return replace(self, rows=[self.rows[index] for index in indices], targets=targets)

    def relabelled(self, targets: Sequence[Any]) -> Self:
        if isinstance(targets[0], Boxes):
            pictures = (self._pictures([index])[0] for index in range(len(self)))
            targets = [self._unplaced(boxes, picture) for boxes, picture in zip(targets, pictures, strict=True)]
        return replace(self, targets=targets, own_targets=False)

    def with_preprocess(self, preprocess: Preprocess) -> Self:
        return replace(self, cache=PixelCache(self.cache.paths, self.cache.files_stamp, preprocess))

    def take(self, indices: Sequence[int]) -> Batch:
        pictures = self._pictures(indices)
        return self._batch([picture.pixels for picture in pictures], self._targets(indices, pictures))

    def endless(self, size: int, seed: int, *, balance: bool = False) -> Iterator[Batch]:
        random = np.random.default_rng(seed)
        for indices in endless_indices(self.strata() if balance else np.zeros(len(self)), size, random):
            pictures = self._pictures(indices)
            targets = self._targets(indices, pictures)
            boxes = targets if self.has_boxes else [None] * size
            changed = [augmented(p.pixels, b, self.augment, random) for p, b in zip(pictures, boxes, strict=True)]
            yield self._batch([p for p, _ in changed], [b for _, b in changed] if self.has_boxes else targets)

    def _pictures(self, indices: Sequence[int]) -> list[Picture]:
        return self.cache.pictures([self.rows[index] for index in indices])

    def _targets(self, indices: Sequence[int], pictures: list[Picture]) -> Any:
        if self.targets is None:
            return None
        if not self.has_boxes:
            return stacked([self.targets[index] for index in indices])
        return [
            self.targets[index].placed(picture, place(picture.size, self.cache.preprocess))
            for index, picture in zip(indices, pictures, strict=True)
        ]

    def _unplaced(self, boxes: Boxes, picture: Picture) -> Boxes:
        return replace(boxes, corners=place(picture.size, self.cache.preprocess).to_image(boxes.corners))

    def _batch(self, pixels: list[np.ndarray], targets: Any) -> Batch:
        return Batch((normalise(np.stack(pixels), self.cache.preprocess),), targets)


def image_folder(folder: Path, preprocess: Preprocess) -> ImageSet:
    """Every image under `folder`, without labels. Any first part has its share of each subfolder."""
    paths = images_under(folder, required=True)
    _, strata = np.unique([os.fspath(path.parent) for path in paths], return_inverse=True)
    return ImageSet.of(paths, preprocess).subset(fair_order(strata, seed=0))
