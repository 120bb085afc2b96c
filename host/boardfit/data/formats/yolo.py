"""YOLO: a yaml that names the splits and classes, or folders called `images` and `labels`."""

from functools import partial
from pathlib import Path
from typing import Any

from boardfit.data.boxes import UNIT_FRAME, Boxes, Row, boxes_from
from boardfit.data.listings import (
    PART_NAMES,
    Listing,
    Parts,
    class_name,
    files_in,
    images_under,
    named_parts,
    number,
    read_bytes,
    read_text,
    written_path,
)
from boardfit.spec.events import Caution, emit
from boardfit.spec.settings import read_yaml
from boardfit_core.errors import InputError

MAX_CLASSES = 100_000
_YAML = {".yaml", ".yml"}
_MAX_SHARE = 1.5
_KEYPOINTS = "kpt_shape"


def claims(path: Path) -> bool:
    if not path.is_dir():
        return path.suffix.lower() in _YAML
    folder = _image_folder(path)
    labels = _label_folder(folder)
    beside = (folder / "classes.txt").is_file() and len(files_in(folder, {".txt"})) > 1
    return bool(_yamls(path)) or beside or (labels != folder and labels.is_dir())


def read(path: Path, images: Path | None) -> Parts:
    yamls = _yamls(path) if path.is_dir() else [path]
    if len(yamls) > 1:
        raise InputError(f"{path} holds {' and '.join(file.name for file in yamls)}.", remedy="Give the one to use.")
    if not yamls:
        folder = _image_folder(path)
        parts = named_parts(folder) or {"all": folder}
        return {part: partial(_folder_listing, inner) for part, inner in parts.items()}
    settings = read_yaml(yamls[0])
    names = _names(settings, yamls[0])
    splits = {PART_NAMES[key]: key for key in settings if key in PART_NAMES and settings[key]}
    return {part: partial(_yaml_listing, yamls[0], settings, key, names) for part, key in splits.items()}


def _yamls(folder: Path) -> list[Path]:
    return [file for file in files_in(folder, _YAML) if b"names" in read_bytes(file) and "names" in read_yaml(file)]


def _image_folder(folder: Path) -> Path:
    return folder / "images" if (folder / "images").is_dir() else folder


def _label_folder(folder: Path) -> Path:
    """The last `images` in the path becomes `labels`. Without such a folder, labels lie beside their images."""
    for home in (folder, *folder.parents):
        if home.name == "images":
            labels = home.with_name("labels")
            return labels / folder.relative_to(home) if labels.is_dir() else folder
    return folder


def _names(settings: dict[str, Any], file: Path) -> dict[int, str]:
    names, count = settings.get("names"), settings.get("nc")
    if _KEYPOINTS in settings:
        raise InputError(f"{file} describes poses, not boxes.", remedy="Give a detection data set.")
    if names is None and isinstance(count, int) and count <= MAX_CLASSES:
        names = list(range(count))
    if isinstance(names, list):
        names = dict(enumerate(names))
    if not isinstance(names, dict) or not names or not all(str(key).isdecimal() for key in names):
        raise InputError(f"{file} does not name its classes.", remedy="Add a line such as `names: [scratch, dent]`.")
    if count is not None and str(count) != str(len(names)):
        raise InputError(f"{file} says `nc: {count}`, but has {len(names)} names.", remedy="Correct one of them.")
    return dict(sorted((int(key), class_name(name)) for key, name in names.items()))


def _yaml_listing(file: Path, settings: dict[str, Any], key: str, names: dict[int, str]) -> Listing:
    paths = []
    for entry in settings[key] if isinstance(settings[key], list) else [settings[key]]:
        source = _find(file, written_path(str(settings.get("path") or ".")), written_path(str(entry)), key)
        paths += images_under(source, required=True) if source.is_dir() else _listed(source, file.parent)
    return _listing(list(dict.fromkeys(paths)), names, needs_labels=key != "test")


def _find(file: Path, root: Path, entry: Path, key: str) -> Path:
    stated = file.parent / root.expanduser() / entry
    if stated.exists():
        return stated.resolve()
    # Roboflow writes `../train/images` for a folder that lies beside the yaml.
    beside = file.parent.joinpath(*(part for part in entry.parts if part != ".."))
    if not beside.exists():
        raise InputError(
            f"{file} puts its {key} images in {stated}, which does not exist.",
            remedy=f"Correct `path` or `{key}` in it. A relative path starts from the yaml's own folder.",
        )
    if root != Path():
        emit(Caution(f"{stated} does not exist, so the {key} images are taken from {beside}."))
    return beside.resolve()


def _listed(file: Path, root: Path) -> list[Path]:
    paths = [written_path(line) for line in read_text(file).splitlines() if line.strip()]
    folder = file.parent if paths and (file.parent / paths[0]).exists() else root
    return [(folder / path).parent.resolve() / path.name for path in paths]


def _folder_listing(folder: Path) -> Listing:
    return _listing(images_under(folder, required=True), _names_near(folder), needs_labels=False)


def _names_near(folder: Path) -> dict[int, str] | None:
    for home in (_label_folder(folder), folder, *folder.parents[:2]):
        if home.is_dir() and (yamls := _yamls(home)):
            return _names(read_yaml(yamls[0]), yamls[0])
        if (home / "classes.txt").is_file():
            return dict(enumerate(map(class_name, read_text(home / "classes.txt").strip().splitlines())))
    return None


def _listing(paths: list[Path], names: dict[int, str] | None, *, needs_labels: bool) -> Listing:
    folders = {parent: _label_folder(parent) for parent in {path.parent for path in paths}}
    files = [folders[path.parent] / f"{path.stem}.txt" for path in paths]
    found = {file: _rows(file, names) for file in files if file.is_file()}
    if not found:
        if needs_labels and paths:
            raise InputError(
                f"None of the {len(paths):,} images in {paths[0].parent} has a label file.",
                cause=f"The first would be {files[0]}.",
                remedy="Put each image's .txt in a `labels` folder beside `images`.",
            )
        return Listing(paths)
    if names is None:
        names = {
            index: str(index) for index in range(1 + max((r[4] for rows in found.values() for r in rows), default=0))
        }
    ids = {name: index for index, name in names.items()}
    label_of = {index: list(ids).index(name) for index, name in names.items()}

    def boxes(file: Path) -> Boxes:
        return boxes_from([(*row[:4], label_of[row[4]], False) for row in found.get(file, ())], UNIT_FRAME)

    return Listing(paths, [boxes(file) for file in files], tuple(ids), ids)


def _rows(file: Path, names: dict[int, str] | None) -> list[Row]:
    rows = []
    for count, line in enumerate(read_text(file).splitlines(), 1):
        try:
            rows += [_row(line.split(), names)] if line.strip() else []
        except ValueError as error:
            raise InputError(
                f"Line {count} of {file} is not a YOLO label.",
                cause=str(error),
                remedy="Write `CLASS X_CENTRE Y_CENTRE WIDTH HEIGHT`, with the four as shares of the image's size.",
            ) from error
    return list(dict.fromkeys(rows))


def _row(words: list[str], names: dict[int, str] | None) -> Row:
    label, *values = map(number, words)
    if label != int(label) or int(label) not in (range(MAX_CLASSES) if names is None else names):
        raise ValueError(f"No class has the number {words[0]}.")
    if any(abs(value) > _MAX_SHARE for value in values):
        raise ValueError(f"{max(values, key=abs):g} looks like pixels.")
    if len(values) in (4, 5):
        x, y, width, height = values[:4]
        return x - width / 2, y - height / 2, x + width / 2, y + height / 2, int(label), False
    if len(values) < 4 or len(values) % 2:
        raise ValueError(f"It has {len(words)} values, which make neither a box nor a polygon.")
    return min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2]), int(label), False
