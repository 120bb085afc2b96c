"""Writing files whole or not at all, and naming them by their content."""

import hashlib
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from boardfit_core.errors import InputError


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path beside `path`, which takes its place only once it is wholly written."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not an ordinary file, so it cannot be written.", remedy="Give a file's path.")
    target = path.resolve()
    scratch = target.with_name(f".partial-{secrets.token_hex(4)}-{path.name}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            with scratch.open("rb") as written:
                os.fsync(written.fileno())
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"{path} could not be written.",
            cause=error.strerror or str(error),
            remedy="Free some space or choose another folder, then run the same command again.",
        ) from error


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def copy(source: Path, dest: Path) -> Path:
    with atomic(dest) as scratch:
        shutil.copyfile(source, scratch)
    return dest


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def cache_folder(name: str) -> Path:
    """A folder for what can be made again. `BOARDFIT_CACHE` moves them all."""
    folder = Path(os.environ.get("BOARDFIT_CACHE") or platformdirs.user_cache_dir("boardfit")) / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder
