"""Pascal VOC: `Annotations`, `JPEGImages` and `ImageSets`, or XML files beside their images."""

from functools import cache, partial
from pathlib import Path
from xml.etree import ElementTree

from boardfit.data.boxes import Boxes, Row, boxes_from
from boardfit.data.listings import (
    IMAGE_SUFFIXES,
    Listing,
    Part,
    Parts,
    class_name,
    files_in,
    images_under,
    number,
    read_bytes,
    read_text,
    some,
    subfolder_named,
    written_path,
)
from boardfit_core.errors import InputError

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_LISTS: dict[Part, tuple[str, ...]] = {"train": ("train", "trainval"), "val": ("val",), "test": ("test",)}


def claims(path: Path) -> bool:
    if path.is_dir():
        return bool(_label_files(path))
    return path.suffix.lower() == ".txt" and _root_of(path) is not None


def read(path: Path, images: Path | None) -> Parts:
    root = path if path.is_dir() else _root_of(path)
    assert root is not None
    folder = images or subfolder_named(root, "JPEGImages", "images") or root
    pictures = cache(lambda: _by_stem(images_under(folder, required=True)))

    def listing(names: Path | None) -> Listing:
        return _listing(names, pictures(), _by_stem(_label_files(root)), folder)

    if path.is_file():
        return {"all": partial(listing, path)}
    sets = subfolder_named(root, "ImageSets")
    lists = (
        {file.stem.lower(): file for file in files_in(subfolder_named(sets, "Main") or sets, {".txt"})} if sets else {}
    )
    parts = {}
    for part, stems in _LISTS.items():
        if found := [lists[stem] for stem in stems if stem in lists and read_text(lists[stem]).strip()]:
            parts[part] = partial(listing, found[0])
    return parts if "train" in parts else {"all": partial(listing, None)}


def _root_of(names: Path) -> Path | None:
    return next((folder.parent for folder in names.parents[:2] if folder.name.lower() == "imagesets"), None)


def _label_files(root: Path) -> list[Path]:
    if folder := subfolder_named(root, "Annotations", "xmls"):
        return files_in(folder, {".xml"})
    stems = {image.stem for image in files_in(root, IMAGE_SUFFIXES)}
    return [file for file in files_in(root, {".xml"}) if file.stem in stems]


def _by_stem(paths: list[Path]) -> dict[str, Path]:
    """A label file is matched by its own name, since the `<filename>` inside goes stale when files are renamed."""
    found: dict[str, Path] = {}
    for path in paths:
        if (other := found.setdefault(class_name(path.stem), path)) != path:
            raise InputError(f"{other} and {path} would share one label file.", remedy="Rename or remove one.")
    return found


def _listing(names: Path | None, pictures: dict[str, Path], labels: dict[str, Path], folder: Path) -> Listing:
    stems = list(pictures | labels) if names is None else _stems_in(names)
    if missing := [stem for stem in stems if stem not in pictures]:
        raise InputError(
            f"{folder} has no image for {some(missing, 3)}.",
            cause=f"{names or labels[missing[0]].parent} lists them.",
            remedy="Restore the images, or remove their entries.",
        )
    classes: dict[str, int] = {}
    boxes = [_boxes(labels[stem], classes) if stem in labels else boxes_from([]) for stem in stems]
    return Listing([pictures[stem] for stem in stems], boxes, tuple(classes))


def _stems_in(names: Path) -> list[str]:
    paths = [written_path(line) for line in read_text(names).splitlines() if line.strip()]
    return list(dict.fromkeys(class_name(p.stem if p.suffix.lower() in IMAGE_SUFFIXES else p.name) for p in paths))


def _boxes(file: Path, classes: dict[str, int]) -> Boxes:
    content = read_bytes(file).strip(b" \t\r\n")
    if not content:
        return boxes_from([])
    try:
        root = ElementTree.fromstring(content)
        if root.tag.rpartition("}")[2] != "annotation":
            raise ValueError(f"It starts with <{root.tag}>, not <annotation>.")
        rows = [_row(element, classes) for element in root.findall("{*}object")]
        width, height = (
            number((root.findtext(f"{{*}}size/{{*}}{side}") or "").strip() or "0") for side in ("width", "height")
        )
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(
            f"{file} is not a Pascal VOC label file.", cause=str(error), remedy="Mend that file."
        ) from error
    return boxes_from(rows, (width, height))


def _row(element: ElementTree.Element, classes: dict[str, int]) -> Row:
    name = class_name(element.findtext("{*}name") or "")
    texts = [element.findtext(f"{{*}}bndbox/{{*}}{corner}") for corner in _CORNERS]
    if not name or None in texts:
        raise ValueError(f"An <object> needs a <name>, and a <bndbox> with {', '.join(_CORNERS)}.")
    x1, y1, x2, y2 = (number(text or "") for text in texts)
    difficult = (element.findtext("{*}difficult") or "").strip().lower() in ("1", "true")
    return min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2), classes.setdefault(name, len(classes)), difficult
