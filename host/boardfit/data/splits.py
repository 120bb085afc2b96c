"""Which samples train, which choose between candidates, and which give the final score."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from boardfit.data.datasets import Dataset
from boardfit.data.images import ImageSet
from boardfit.data.sampling import fair_order, stratified_split
from boardfit.spec.data import DataSpec, Preprocess
from boardfit.spec.events import Caution, emit
from boardfit_core.errors import InputError

FORMAT = 1
MAX_HELD_OUT = 5000
_SETS = ("train", "selection", "final", "calibration")


@dataclass(frozen=True)
class Splits:
    train: Dataset
    selection: Dataset
    """Every choice is made on this set."""

    final: Dataset
    """Scored once, for the result."""

    calibration: Dataset
    preprocess: Preprocess | None
    """None where the user's own loader does the preprocessing."""

    classes: tuple[str, ...]
    seed: int = 0

    @property
    def fingerprint(self) -> str:
        parts = [getattr(self, name).fingerprint for name in _SETS]
        return hashlib.sha256(repr((parts, self.preprocess)).encode()).hexdigest()

    def record(self) -> dict[str, Any]:
        """The split, as JSON. Files are named from the folder that they share."""
        names = {name: getattr(self, name).names() for name in ("train", "selection", "final")}
        if all(isinstance(getattr(self, name), ImageSet) for name in names):
            root = os.path.commonpath([path for paths in names.values() for path in paths])
            names = {name: [path[len(root) :].lstrip("/") for path in paths] for name, paths in names.items()}
        return {"format": FORMAT, "seed": self.seed} | {name: sorted(paths) for name, paths in names.items()}

    def with_preprocess(self, preprocess: Preprocess) -> Self:
        sets: dict[str, Any] = {name: getattr(self, name).with_preprocess(preprocess) for name in _SETS}
        return replace(self, preprocess=preprocess, **sets)


def make_splits(
    sets: Mapping[str, Dataset], spec: DataSpec, preprocess: Preprocess | None, classes: tuple[str, ...]
) -> Splits:
    """`sets` are the job's, by role. Whatever is not given is split from what is."""
    train = sets["train"] if "train" in sets else sets["calibration"]
    val, final = sets.get("val"), sets.get("test")
    if val is None:
        train, val = _split(train, min(spec.held_out, MAX_HELD_OUT / len(train)), spec.seed, "train")
        if val.labelled:
            emit(
                Caution(
                    f"There is no `data.val`, so {len(val):,} training images are set aside. If the original was "
                    "trained on them, its score is flattered and every drop looks larger than it is."
                )
            )
    if final is None:
        val, final = _split(val, 0.5, spec.seed, "val" if "val" in sets else "train")
    if val.labelled != final.labelled:
        raise InputError("Only one of `data.val` and `data.test` has labels.", remedy="Label both, or leave one out.")
    calibration = sets["calibration"] if "train" in sets and "calibration" in sets else train

    def in_fair_order(dataset: Dataset) -> Dataset:
        return dataset.subset(fair_order(dataset.strata(), spec.seed))

    return Splits(
        train=in_fair_order(train),
        selection=in_fair_order(val),
        final=in_fair_order(final),
        calibration=in_fair_order(calibration),
        preprocess=preprocess,
        classes=classes,
        seed=spec.seed,
    )


def _split(dataset: Dataset, share: float, seed: int, role: str) -> tuple[Dataset, Dataset]:
    first, second = stratified_split(dataset.strata(), share, seed)
    if not first or not second:
        raise InputError(
            f"`data.{role}` has too few images to split.",
            cause="One set is needed to choose between candidates, and another for the final score.",
            remedy="Give a few hundred images as `data.val`.",
        )
    return dataset.subset(first), dataset.subset(second)
