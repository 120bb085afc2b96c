"""COCO JSON: one file, a folder that holds one, or the published layout with `annotations/instances_*.json`."""

import json
import math
import re
from functools import partial
from pathlib import Path
from typing import Any

from boardfit.data.boxes import Row, boxes_from
from boardfit.data.listings import (
    PART_NAMES,
    Listing,
    Part,
    Parts,
    class_name,
    files_in,
    locate,
    read_bytes,
    subfolder_named,
    written_path,
)
from boardfit_core.errors import InputError

_NOT_BOXES = ("captions", "person_keypoints", "panoptic", "stuff", "image_info")


def claims(path: Path) -> bool:
    return bool(_files(path)) if path.is_dir() else path.suffix.lower() == ".json"


def read(path: Path, images: Path | None) -> Parts:
    files = _files(path) if path.is_dir() else [path]
    if len(files) == 1:
        return {"all": partial(_listing, files[0], images)}
    parts = {_part(file): partial(_listing, file, images) for file in files}
    if len(parts) < len(files) or "all" in parts:
        raise InputError(
            f"{path} holds several COCO files: {', '.join(file.name for file in files)}.",
            remedy="Give one as `data.train` and one as `data.val`.",
        )
    return parts


def _files(folder: Path) -> list[Path]:
    files = files_in(subfolder_named(folder, "annotations") or folder, {".json"})
    return [file for file in files if not file.name.startswith(_NOT_BOXES) and _looks_like_coco(read_bytes(file))]


def _looks_like_coco(content: bytes) -> bool:
    return all(key in content for key in (b'"images"', b'"annotations"', b'"categories"'))


def _part(file: Path) -> Part:
    return next((PART_NAMES[word] for word in re.findall("[a-z]+", file.stem.lower()) if word in PART_NAMES), "all")


def _listing(file: Path, images: Path | None) -> Listing:
    try:
        return _parse(json.loads(read_bytes(file)), file, images)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError, OverflowError) as error:
        raise InputError(
            f"{file} is not COCO JSON with boxes.",
            cause=f"{error} is missing." if isinstance(error, KeyError) else str(error),
            remedy="It needs `images`, `categories`, and `annotations` that each have image_id, category_id and bbox.",
        ) from error


def _parse(document: dict[str, Any], file: Path, images: Path | None) -> Listing:
    names = {int(category["id"]): class_name(category["name"]) for category in document["categories"]}
    if len(names) < len(document["categories"]):
        raise ValueError("Two categories have the same id.")
    used = {int(annotation["category_id"]) for annotation in document["annotations"]}
    if unknown := used - names.keys():
        raise ValueError(f"An annotation has category_id {min(unknown)}, which `categories` does not list.")
    if 0 in names and 0 not in used and _is_parent(names[0], document["categories"]):
        del names[0]
    ids = {name: number for number, name in sorted(names.items())}
    label_of = {number: list(ids).index(name) for number, name in names.items()}

    rows: dict[str, list[Row]] = {str(image["id"]): [] for image in document["images"]}
    if len(rows) < len(document["images"]):
        raise ValueError("Two images have the same id.")
    for annotation in document["annotations"]:
        x, y, width, height = box = [float(value) for value in annotation["bbox"]]
        if str(annotation["image_id"]) not in rows:
            raise ValueError(f"An annotation has image_id {annotation['image_id']}, which `images` does not list.")
        if not all(map(math.isfinite, box)):
            raise ValueError(f"A box of image {annotation['image_id']} is {box}.")
        crowd = bool(int(annotation.get("iscrowd") or 0))
        label = label_of[int(annotation["category_id"])]
        rows[str(annotation["image_id"])].append((x, y, x + width, y + height, label, crowd))

    split = file.stem.removeprefix("instances_")
    roots = [images] if images else [file.parent, file.parent.parent]
    folders = [root / inner for root in roots for inner in (split, f"images/{split}", "", "images", "data")]
    return Listing(
        paths=locate([written_path(image["file_name"]) for image in document["images"]], folders, file),
        labels=[boxes_from(rows[str(image["id"])], _frame(image)) for image in document["images"]],
        classes=tuple(ids),
        ids=ids,
    )


def _is_parent(name: str, categories: list[dict[str, Any]]) -> bool:
    """Roboflow and others list the data set itself, or the background, as category 0."""
    children = [c for c in categories if int(c["id"]) and class_name(c.get("supercategory")) == name]
    return bool(children) or name.strip("_").lower() == "background"


def _frame(image: dict[str, Any]) -> tuple[float, float]:
    return float(image.get("width") or 0), float(image.get("height") or 0)
