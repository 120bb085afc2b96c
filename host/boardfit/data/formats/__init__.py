"""One reader for each data format. A reader has `claims(path)` and `read(path, images)`."""

from functools import partial
from pathlib import Path
from types import ModuleType

from boardfit.data.formats import coco, folders, tables, voc, yolo
from boardfit.data.listings import Listing, Parts, named_parts
from boardfit_core.errors import InputError

_READERS: tuple[ModuleType, ...] = (tables, yolo, voc, coco)


def read_parts(path: Path, images: Path | None = None) -> Parts:
    """The splits of the data set at `path`, whatever its format. `images` says where a label file's images are."""
    if not path.exists():
        raise InputError(f"{path} does not exist.", remedy="Check the path. In a job file it is relative to that file.")
    for reader in _READERS:
        if reader.claims(path):
            return reader.read(path, images)
    if not folders.claims(path):
        raise InputError(
            f"{path} is in no data format that boardfit reads.",
            remedy="Give a folder, a COCO .json, a YOLO .yaml, a VOC image list, a .csv, or FILE.py:FUNCTION.",
        )
    parts = named_parts(path)
    return {part: partial(_whole, folder, images) for part, folder in parts.items()} or folders.read(path, images)


def _whole(folder: Path, images: Path | None) -> Listing:
    return next(iter(read_parts(folder, images).values()))()
