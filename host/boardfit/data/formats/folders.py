"""A folder for each class, or a folder of images without labels."""

from pathlib import Path

from boardfit.data.listings import IMAGE_SUFFIXES, Listing, Parts, class_name, files_in, images_under, subfolders
from boardfit.spec.events import Caution, emit


def claims(path: Path) -> bool:
    return path.is_dir()


def read(path: Path, images: Path | None) -> Parts:
    return {"all": lambda: _listing(path)}


def _listing(folder: Path) -> Listing:
    by_class: dict[str, list[Path]] = {}
    for subfolder in subfolders(folder):
        by_class.setdefault(class_name(subfolder.name), []).extend(images_under(subfolder))
    loose = files_in(folder, IMAGE_SUFFIXES)
    if len(loose) >= sum(map(len, by_class.values())):
        return Listing(images_under(folder, required=True))
    if loose:
        emit(Caution(f"{len(loose):,} image(s) in {folder} are in no class folder, and are left out."))
    return Listing(
        paths=[path for paths in by_class.values() for path in paths],
        labels=[label for label, paths in enumerate(by_class.values()) for _ in paths],
        classes=tuple(by_class),
    )
