"""A CSV of image paths, with a label each, or with a box on each row."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from boardfit.data.boxes import Row, boxes_from
from boardfit.data.listings import (
    IMAGE_SUFFIXES,
    PART_NAMES,
    Listing,
    Part,
    Parts,
    class_name,
    locate,
    number,
    read_text,
    written_path,
)
from boardfit_core.errors import InputError

_DELIMITERS = ",;\t|"
_TITLES = {
    "label": ("label", "class", "classname", "labelname", "category", "target", "labels", "classid", "labelid", "y"),
    "split": ("split", "set", "subset", "partition"),
    "xmin": ("xmin", "x1", "left"),
    "ymin": ("ymin", "y1", "top"),
    "xmax": ("xmax", "x2", "right"),
    "ymax": ("ymax", "y2", "bottom"),
}
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_NO_VALUE = ("", "NA", "N/A", "#N/A", "NaN", "nan", "NULL", "null")
_LAYOUT = "Give a row of titles such as `path,label`, then one row for each image."


@dataclass(frozen=True)
class _Entry:
    where: str
    path: Path
    cells: dict[str, str]


def claims(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() in (".csv", ".tsv")


def read(path: Path, images: Path | None) -> Parts:
    groups: dict[Part, list[_Entry]] = {}
    for entry in _entries(path):
        split = entry.cells.get("split")
        if split is not None and split.lower() not in PART_NAMES:
            raise InputError(f"{entry.where} has the split `{split}`.", remedy="Write train, val or test.")
        groups.setdefault("all" if split is None else PART_NAMES[split.lower()], []).append(entry)
    roots = [images] if images else [path.parent, path.parent / path.stem, path.parent / "images"]
    return {part: partial(_listing, entries, roots, path) for part, entries in groups.items()}


def _is_image(cell: str) -> bool:
    return f".{cell.rpartition('.')[2].lower()}" in IMAGE_SUFFIXES and "." in cell


def _table(text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    return [(line, row) for line, row in rows if any(row)]


def _entries(file: Path) -> list[_Entry]:
    text = read_text(file)

    def fit(table: list[tuple[int, list[str]]]) -> tuple[int, int]:
        rows = [row for _, row in table if any(map(_is_image, row))]
        return len(rows), sum(len(row) > 1 for row in rows)

    try:
        table = max((_table(text, delimiter) for delimiter in _DELIMITERS), key=fit)
    except csv.Error as error:
        raise InputError(f"{file} is not a CSV file.", cause=str(error), remedy=_LAYOUT) from error
    start = next((index for index, (_, row) in enumerate(table) if any(map(_is_image, row))), None)
    if start is None:
        raise InputError(f"{file} names no image files, such as `a.jpg`.", remedy=_LAYOUT)
    titles, first = table[start - 1][1] if start else [], table[start][1]
    home = next(index for index, cell in enumerate(first) if _is_image(cell))
    columns = _columns(file, titles, [row for _, row in table[start:]], home)
    entries = []
    for line, row in table[start:]:
        if row == titles:
            continue
        where, width = f"Line {line} of {file}", max(len(titles), home + 1, *(i + 1 for i in columns.values()))
        row += [""] * (width - len(row))
        if not _is_image(row[home]) or any(row[width:]):
            problem = "has more cells than there are columns" if _is_image(row[home]) else "names no image file"
            raise InputError(f"{where} {problem}.", remedy="Mend or remove that line.")
        entries.append(_Entry(where, written_path(row[home]), {role: row[index] for role, index in columns.items()}))
    return entries


def _columns(file: Path, titles: list[str], rows: list[list[str]], home: int) -> dict[str, int]:
    plain = [re.sub(r"[\W_]", "", title).lower() for title in titles]
    columns = {}
    for role, names in _TITLES.items():
        if name := next((name for name in names if name in plain), None):
            if plain.count(name) > 1:
                raise InputError(f"{file} has two columns called `{name}`.", remedy="Remove or rename one.")
            columns[role] = plain.index(name)
    filled = {index for row in rows for index, cell in enumerate(row) if cell} - {home, *columns.values()}
    if "label" not in columns and len(filled) == 1:
        columns["label"] = filled.pop()
    corners = [corner in columns for corner in _CORNERS]
    if ("label" not in columns and (filled or any(corners))) or any(corners) != all(corners):
        raise InputError(
            f"It is not clear which columns of {file} hold the labels.",
            cause=f"Its titles are: {', '.join(titles)}." if titles else "It has no row of titles.",
            remedy=f"Title the labels' column `label`, and for boxes add {', '.join(_CORNERS)}.",
        )
    return columns


def _listing(entries: list[_Entry], roots: Sequence[Path], file: Path) -> Listing:
    by_path: dict[Path, list[_Entry]] = {}
    for entry in entries:
        by_path.setdefault(entry.path, []).append(entry)
    paths = locate(list(by_path), roots, file)
    if "label" not in entries[0].cells:
        return Listing(paths)
    classes: dict[str, int] = {}
    if "xmin" in entries[0].cells:
        objects = [[e for e in group if any(e.cells[corner] for corner in _CORNERS)] for group in by_path.values()]
        boxes = [boxes_from([_row(entry, classes) for entry in group]) for group in objects]
        return Listing(paths, boxes, tuple(classes), _ids(classes))
    labels = []
    for group in by_path.values():
        labels.append(_label(group[0], classes))
        if other := next((entry for entry in group if _label(entry, classes) != labels[-1]), None):
            raise InputError(f"{other.where} gives {other.path} a second label.", remedy="Keep one row for each image.")
    return Listing(paths, labels, tuple(classes), _ids(classes))


def _label(entry: _Entry, classes: dict[str, int]) -> int:
    name = class_name(entry.cells["label"])
    if name in _NO_VALUE:
        raise InputError(f"{entry.where} has no label.", remedy="Fill it in, or remove that line.")
    # A spreadsheet or data frame writes the class 1 as 1.0.
    return classes.setdefault(re.sub(r"^(\d+)[.,]0+$", r"\1", name), len(classes))


def _ids(classes: dict[str, int]) -> dict[str, int]:
    return {name: int(name) for name in classes} if all(re.fullmatch(r"-?\d{1,9}", name) for name in classes) else {}


def _row(entry: _Entry, classes: dict[str, int]) -> Row:
    try:
        x1, y1, x2, y2 = (number(entry.cells[corner]) for corner in _CORNERS)
    except ValueError as error:
        raise InputError(
            f"{entry.where} has no box.", cause=str(error), remedy="Give its corners in pixels."
        ) from error
    return x1, y1, x2, y2, _label(entry, classes), False
