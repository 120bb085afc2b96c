"""Uploaded files by their content, the engines built from them, and scratch folders. Agents may share one."""

from __future__ import annotations

import fcntl
import hashlib
import os
import re
import shutil
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Iterable, Iterator, Sequence

from boardfit_core import wire
from boardfit_core.errors import DeviceError, InputError
from boardfit_core.failures import NotStored

# Left free for the rest of the device.
_SPARE_BYTES = 50_000_000


class Store:
    def __init__(self, home: Path, max_upload_bytes: int, max_store_bytes: int) -> None:
        self.max_upload_bytes = min(max_upload_bytes, max_store_bytes)
        self._max_store_bytes = max_store_bytes
        self._files, self._engines, self._scratch = (home / name for name in ("files", "engines", "scratch"))
        self._sweep()

    def has(self, sha256: str) -> bool:
        """Also counts as a use, so that a file just asked about is the last to be dropped."""
        try:
            os.utime(self._path(sha256))
        except FileNotFoundError:
            return False
        return True

    def put(self, sha256: str, size_bytes: int, parts: Iterable[bytes]) -> None:
        path = self._path(sha256)
        if size_bytes > self.max_upload_bytes:
            raise InputError(
                f"A file of {size_bytes / 1e6:,.1f} MB is over the agent's cap of {self.max_upload_bytes / 1e6:,g} MB.",
                remedy="Start the agent with a higher --max-upload-mb and --max-store-mb.",
            )
        self.make_room(size_bytes)
        with self.scratch() as folder:
            digest, received = hashlib.sha256(), 0
            with (folder / "upload").open("wb") as file:
                for part in parts:
                    received += len(part)
                    if received > size_bytes:
                        raise InputError(f"An upload ran past the {size_bytes:,} bytes that it announced.")
                    digest.update(part)
                    file.write(part)
                file.flush()
                # Boards lose power, and a torn file under a good name would be trusted for ever.
                os.fsync(file.fileno())
            if digest.hexdigest() != sha256:
                raise InputError(
                    "An uploaded file does not match its hash, so it was not stored.",
                    cause=f"{received:,} of {size_bytes:,} bytes arrived.",
                    remedy="Check that nothing writes to the model while it is being sent.",
                )
            _made(self._files)
            (folder / "upload").replace(path)

    def link(self, files: Sequence[wire.File], folder: Path) -> list[Path]:
        """Lay files out in `folder` under their own names. There they outlive being dropped from the store."""
        paths = [folder / _inside(file.path) for file in files]
        for file, path in zip(files, paths):
            try:
                os.utime(self._path(file.sha256))
                # ONNX Runtime refuses side files behind symbolic links.
                os.link(self._path(file.sha256), _made(path.parent) / path.name)
            except FileNotFoundError:
                raise NotStored(
                    "The model and its inputs are not all in the agent's store.",
                    remedy="If they do not fit in it together, start the agent with a higher --max-store-mb.",
                ) from None
            except (FileExistsError, NotADirectoryError) as error:
                raise InputError(f"The model names {file.path[:200]!r} twice.") from error
            except OSError:  # A file system without hard links.
                shutil.copyfile(self._path(file.sha256), path)
        return paths

    def engine_folder(self, *keys: object) -> Path:
        """A name for what is built from `keys`. Whoever builds it makes the folder."""
        folder = self._engines / hashlib.sha256(repr(keys).encode()).hexdigest()[:32]
        with suppress(FileNotFoundError):
            os.utime(folder)
        return folder

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder that is locked while in use, so that those of a killed agent can be told and removed."""
        with _locked(_made(self._scratch), fcntl.LOCK_SH):
            folder = Path(tempfile.mkdtemp(dir=self._scratch))
            handle = os.open(folder, os.O_RDONLY)
            fcntl.flock(handle, fcntl.LOCK_EX)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            os.close(handle)

    def free_bytes(self) -> int:
        return shutil.disk_usage(_made(self._files)).free

    def make_room(self, size_bytes: int) -> None:
        """Drop what was used longest ago, until the store is within its cap and the disk has room."""
        entries = sorted(_entries(self._files) + _entries(self._engines))
        stored = sum(size for _, size, _ in entries)
        short = size_bytes + _SPARE_BYTES - self.free_bytes() if size_bytes else 0
        if short > stored:
            raise DeviceError(
                f"The device's disk is too full to take {size_bytes / 1e6:,.1f} MB.",
                cause=f"{self._files.parent} has {self.free_bytes() / 1e6:,.0f} MB free.",
                remedy="Free some space there, or start the agent with --home on a larger disk.",
            )
        excess = max(short, stored + size_bytes - self._max_store_bytes)
        for _, size, path in entries:
            if excess <= 0:
                break
            excess -= size
            if path.parent == self._engines:
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink(missing_ok=True)

    def _path(self, sha256: str) -> Path:
        if not re.fullmatch(r"[0-9a-f]{64}", sha256):
            raise InputError(f"{sha256[:80]!r} is not a SHA-256 hash in lower-case hexadecimal.")
        return self._files / sha256

    def _sweep(self) -> None:
        with suppress(BlockingIOError), _locked(_made(self._scratch), fcntl.LOCK_EX | fcntl.LOCK_NB):
            for folder in self._scratch.iterdir():
                with suppress(OSError), _locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB):
                    shutil.rmtree(folder)


def _inside(name: str) -> PurePosixPath:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or not path.parts or "\0" in name or len(name) > 1000:
        raise InputError(
            f"The model names a file outside its own folder: {name[:200]!r}.",
            remedy="Save the model again with its weights beside it.",
        )
    return path


def _made(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def _locked(folder: Path, how: int) -> Iterator[None]:
    handle = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(handle, how)
        yield
    finally:
        os.close(handle)


def _entries(folder: Path) -> list[tuple[float, int, Path]]:
    """When each was last used, its size and its path. Another agent may be dropping them meanwhile."""
    entries = []
    for path in folder.glob("*"):
        with suppress(FileNotFoundError):
            parts = path.rglob("*") if path.is_dir() else [path]
            entries.append((path.stat().st_mtime, sum(part.stat().st_size for part in parts), path))
    return entries
