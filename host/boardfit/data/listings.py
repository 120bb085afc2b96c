"""What a reader of a data format gives, and the finding of files that all readers share."""

import math
import os
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from boardfit.data.boxes import Boxes
from boardfit_core.errors import InputError

IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".gif"})
MAX_LABEL_FILE_BYTES = 2 * 10**9
_NAMES_TRIED = 5
_LITTER = frozenset({"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"})

Part = Literal["train", "val", "test", "all"]
PART_NAMES: dict[str, Part] = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


@dataclass(frozen=True)
class Listing:
    """Images and their labels, which index `classes`."""

    paths: Sequence[Path]
    labels: Sequence[int] | Sequence[Boxes] | None = None
    classes: tuple[str, ...] = ()
    ids: Mapping[str, int] = field(default_factory=dict)
    """The number that the label files give each class, if they do. It sets the classes' order."""


Parts = Mapping[Part, Callable[[], Listing]]
"""The splits that a source holds, each read on demand. A source that is not split has only `all`."""


def class_name(text: object) -> str:
    """macOS stores accents apart from their letters, and other systems do not."""
    return unicodedata.normalize("NFC", str(text).strip())


def entries(folder: Path) -> list[os.DirEntry[str]]:
    """What is in `folder`, by name, less hidden files and the litter of operating systems."""
    try:
        with os.scandir(folder) as found:
            kept = [entry for entry in found if not entry.name.startswith(".") and entry.name not in _LITTER]
    except OSError as error:
        raise InputError(
            f"{folder} could not be read.", cause=error.strerror or "", remedy="Check the path."
        ) from error
    return sorted(kept, key=lambda entry: entry.name)


def subfolders(folder: Path) -> list[Path]:
    return [folder / entry.name for entry in entries(folder) if entry.is_dir()]


def files_in(folder: Path, suffixes: frozenset[str] | set[str]) -> list[Path]:
    paths = (folder / entry.name for entry in entries(folder) if not entry.is_dir())
    return [path for path in paths if path.suffix.lower() in suffixes]


def images_under(folder: Path, *, required: bool = False) -> list[Path]:
    paths = list(_walk(folder, set()))
    if required and not paths:
        raise InputError(
            f"{folder} holds no images.",
            remedy=f"Check the path. Images end in {', '.join(sorted(IMAGE_SUFFIXES))}.",
        )
    return paths


def _walk(folder: Path, visited: set[Path]) -> Iterator[Path]:
    if folder.resolve() not in visited:
        visited.add(folder.resolve())
        yield from files_in(folder, IMAGE_SUFFIXES)
        for subfolder in subfolders(folder):
            yield from _walk(subfolder, visited)


def named_parts(folder: Path) -> dict[Part, Path]:
    """The subfolders that are called train, val or test, if there is one called train."""
    parts = {PART_NAMES[sub.name.lower()]: sub for sub in subfolders(folder) if sub.name.lower() in PART_NAMES}
    return parts if "train" in parts else {}


def written_path(text: str) -> Path:
    """A path from a label file, which may have been written on Windows."""
    return Path(text.strip().replace("\\", "/"))


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_LABEL_FILE_BYTES:
            raise InputError(f"{path} is over 2 GB, too large for a label file.", remedy="Give a part of the data set.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} could not be read.", cause=error.strerror or "", remedy="Check the path.") from error


def read_text(path: Path) -> str:
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text.", cause=str(error), remedy="Save it as UTF-8.") from error


def some(names: Sequence[object], most: int = 6) -> str:
    """A list for a message."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + more


def subfolder_named(folder: Path, *names: str) -> Path | None:
    """The first of `names` that is a subfolder, in upper or lower case."""
    found = {subfolder.name.lower(): subfolder for subfolder in subfolders(folder)}
    return next((found[name.lower()] for name in names if name.lower() in found), None)


def locate(names: Sequence[Path], folders: Sequence[Path], origin: Path) -> list[Path]:
    """The images that the label file `origin` names, from the first of `folders` that holds one of the first few.

    Names that were written on another machine are tried without their folders.
    """
    choices = [names, [Path(name.name) for name in names]]
    for choice in choices[: 1 + (len(set(choices[1])) == len(names))]:
        for folder in folders:
            if not choice or any(_on_disk(folder, name).is_file() for name in choice[:_NAMES_TRIED]):
                return [Path(os.path.normpath(_on_disk(folder, name))) for name in choice]
    raise InputError(
        f"{origin} lists the image {names[0]}, which was not found.",
        cause=f"It was looked for in {some([folder for folder in folders if folder.is_dir()] or folders, 4)}.",
        remedy="Give the folder of the images as `data.images`.",
    )


def _on_disk(folder: Path, name: Path) -> Path:
    """Names with accents can be spelt one way in a label file and another on disk, if either came from macOS."""
    if not str(name).isascii():
        for spelling in (str(name), unicodedata.normalize("NFC", str(name)), unicodedata.normalize("NFD", str(name))):
            if (folder / spelling).is_file():
                return folder / spelling
    return folder / name


def number(text: str) -> float:
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise ValueError(f"`{text.strip():.40}` is not a number. Write decimals with a point.")
