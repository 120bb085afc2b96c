"""The label files of a job, read and brought to one list of classes."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from boardfit.data.boxes import UNIT_FRAME, Boxes
from boardfit.data.formats import read_parts
from boardfit.data.listings import Listing, Part, Parts, class_name, images_under, some
from boardfit.data.pixels import stored_size
from boardfit.spec.data import DataSpec
from boardfit.spec.events import Caution, Notice, emit
from boardfit_core.errors import InputError

ROLES = ("train", "val", "test", "calibration")
_FRAMES_CHECKED = 32
_PARTS_FOR: dict[str, tuple[Part, ...]] = {
    "train": ("train", "all"),
    "val": ("val", "all", "test"),
    "test": ("test", "all"),
    "calibration": ("train", "all"),
}


@dataclass(frozen=True)
class Sources:
    """The job's sets that are files, by role. Every label indexes `classes`."""

    listings: Mapping[str, Listing]
    classes: tuple[str, ...]
    ids: Mapping[str, int]

    @property
    def has_boxes(self) -> bool:
        return any(map(_has_boxes, self.listings.values()))

    @property
    def labelled(self) -> bool:
        return any(listing.labels is not None for listing in self.listings.values())


def read_sources(spec: DataSpec, classes: Sequence[str] | None = None) -> Sources:
    """`classes` are the model's own, if it has any. `data.classes` comes before them."""
    listings = _read(spec)
    labelled = [listing for listing in listings.values() if listing.labels is not None]
    if len(set(map(_has_boxes, labelled))) > 1:
        raise InputError("Some sets of `data` have boxes, and others have classes.", remedy="Give all in one kind.")
    ids: dict[str, int] = {}
    for listing in reversed(labelled):
        ids |= listing.ids
    if stated := spec.classes or classes:
        names = tuple(map(class_name, stated))
    else:
        found = {name for listing in labelled for name in listing.classes}
        first = labelled[0].classes if ids else ()
        names = tuple(sorted(found, key=lambda name: (name not in first, ids.get(name, 0), name)))
    if len(set(names)) < len(names):
        raise InputError(f"A class is named twice in {some(names, 20)}.", remedy="Name each once in `data.classes`.")
    _check_spelling(names)
    for listing in filter(_has_boxes, labelled):
        _check_frames(listing)
    listings = {role: _with_classes(listing, names, role) for role, listing in listings.items()}
    return Sources(_disjoint(listings), names, {} if stated else ids)


def _read(spec: DataSpec) -> dict[str, Listing]:
    parts_of = cache(lambda path: read_parts(path, spec.images))
    readers: dict[str, Callable[[], Listing]] = {}
    if isinstance(spec.train, Path):
        own = parts_of(spec.train)
        readers["train"] = _choose(own, "train", spec.train)
        if spec.val in (None, spec.train):
            held = [own[part] for part in ("val", "test") if part in own]
            readers |= dict(zip(("val", "test") if spec.test is None else ("val",), held, strict=False))
    for role, path in (("val", spec.val), ("test", spec.test)):
        if isinstance(path, Path) and (role, path) != ("val", spec.train):
            readers[role] = _choose(parts_of(path), role, path)
    if readers.get("val") is readers.get("test"):
        readers.pop("test", None)
    listings = {role: read() for role, read in readers.items()}
    if spec.test is None and "test" in listings and not _same_kind(listings["test"], listings["val"]):
        del listings["test"]
    if isinstance(path := spec.calibration, Path):
        whole = path.is_dir() and "train" not in parts_of(path)
        paths = images_under(path, required=True) if whole else _choose(parts_of(path), "calibration", path)().paths
        listings["calibration"] = Listing(paths)
    for role, listing in listings.items():
        if not listing.paths:
            raise InputError(f"`data.{role}` lists no images.", remedy="Check the path, and what the file holds.")
    return listings


def _choose(parts: Parts, role: str, path: Path) -> Callable[[], Listing]:
    for part in _PARTS_FOR[role]:
        if part in parts:
            return parts[part]
    raise InputError(
        f"{path} has no `{_PARTS_FOR[role][0]}` split, only: {', '.join(parts)}.",
        remedy=f"Add that split, or give another path as `data.{role}`.",
    )


def _has_boxes(listing: Listing) -> bool:
    return bool(listing.labels) and isinstance(listing.labels[0], Boxes)  # type: ignore[index]


def _same_kind(test: Listing, val: Listing) -> bool:
    """Published test splits often come without their labels."""
    if _has_boxes(test):
        return _has_boxes(val) and any(isinstance(boxes, Boxes) and len(boxes.labels) for boxes in test.labels or ())
    return (test.labels is None) == (val.labels is None) and not _has_boxes(val) and len(test.classes) != 1


def _check_spelling(names: tuple[str, ...]) -> None:
    spellings: dict[str, list[str]] = {}
    for name in names:
        spellings.setdefault(re.sub(r"[\s._]", "", unicodedata.normalize("NFKC", name).casefold()), []).append(name)
    if alike := [" and ".join(f"`{name}`" for name in group) for group in spellings.values() if len(group) > 1]:
        emit(Caution(f"These count as different classes, though they may be one: {some(alike, 3)}."))


def _check_frames(listing: Listing) -> None:
    """Looks at a few images only: where this goes wrong, it goes wrong for a whole export."""
    step = max(1, len(listing.paths) // _FRAMES_CHECKED)
    labels: Any = listing.labels
    for path, boxes in zip(listing.paths[::step], labels[::step], strict=True):
        if boxes.frame not in (None, UNIT_FRAME) and sorted(size := stored_size(path)) != sorted(boxes.frame):
            stated = " x ".join(f"{side:g}" for side in boxes.frame)
            emit(
                Caution(
                    f"{path} is {size[0]} x {size[1]}, but its labels say {stated}. Boxes are scaled to such an image "
                    "if it has the stated shape, and are otherwise taken as its pixels."
                )
            )
            return


def _with_classes(listing: Listing, names: tuple[str, ...], role: str) -> Listing:
    if listing.labels is None:
        return listing
    labels: Sequence[Any] = listing.labels
    used = np.unique(np.concatenate([boxes.labels for boxes in labels]) if _has_boxes(listing) else labels)
    position = {name: index for index, name in enumerate(names)}
    if listing.ids and all(name.isdecimal() and name not in position for name in listing.classes):
        position = {str(index): index for index in range(len(names))}
    if unknown := [listing.classes[label] for label in used if listing.classes[label] not in position]:
        raise InputError(
            f"`data.{role}` has classes that the model does not: {some(unknown)}.",
            cause=f"The model's classes are {some(names, 20)}.",
            remedy="Correct the names, or list the data's names in `data.classes` in the order of the model's outputs.",
        )
    renumbered = np.array([position.get(name, -1) for name in listing.classes], np.int64)
    if not _has_boxes(listing):
        return replace(listing, labels=renumbered[labels].tolist(), classes=names)
    kept = [replace(boxes, labels=renumbered[boxes.labels]).with_area() for boxes in labels]
    if dropped := sum(len(boxes.labels) for boxes in labels) - sum(len(boxes.labels) for boxes in kept):
        emit(Notice(f"Dropped {dropped:,} box(es) of no area from the {role} set."))
    return replace(listing, labels=kept, classes=names)


def _disjoint(listings: dict[str, Listing]) -> dict[str, Listing]:
    """An image that is scored is never trained on, and one that gives the final score is used for nothing else."""
    for role, later in (("val", "test"), ("train", "val")):
        if role in listings and later in listings and set(listings[role].paths) <= set(listings[later].paths):
            listings[role] = listings.pop(later)
    seen: set[Path] = set()
    for role in ("test", "val", "train"):
        if (listing := listings.get(role)) is None:
            continue
        kept = [index for index, path in enumerate(listing.paths) if path not in seen]
        if not kept:
            raise InputError(f"Every image of `data.{role}` is also scored on.", remedy="Give each set its own images.")
        if len(kept) < len(listing.paths):
            emit(Caution(f"{len(listing.paths) - len(kept):,} {role} image(s) are also scored on, and are left out."))
            labels: Any = listing.labels and [listing.labels[index] for index in kept]
            listings[role] = replace(listing, paths=[listing.paths[index] for index in kept], labels=labels)
        seen.update(listing.paths)
    return listings
