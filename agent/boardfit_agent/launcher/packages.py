"""The packages that the agent carries, because the board's interpreter lacks them.

They are wheels unpacked into the agent's own folder, so the board needs no pip, venv, compiler or root, and its own
packages are never written to.
"""

from __future__ import annotations

import os
import platform
import re
import shutil
import sys
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import IO


@dataclass(frozen=True)
class Platform:
    """What decides which wheels an interpreter can load."""

    python: str
    machine: str
    glibc: str

    def __str__(self) -> str:
        return f"Python {self.python} on {self.machine}"

    def loads_wheels_for(self, other: Platform) -> bool:
        same_python = numbers(self.python)[:2] == numbers(other.python)[:2]
        return same_python and self.machine == other.machine and numbers(self.glibc) >= numbers(other.glibc)


@dataclass(frozen=True)
class Need:
    module: str
    distribution: str
    oldest: str = ""
    serves: str = ""
    """The module that imports this one, where the agent itself does not."""


NEEDS = (
    Need("grpc", "grpcio", "1.48"),
    Need("typing_extensions", "typing-extensions", "4.12", serves="grpc"),
    Need("google.protobuf", "protobuf", "3.19"),
    Need("numpy", "numpy"),
    Need("onnxruntime", "onnxruntime"),
    Need("rknnlite", "rknn-toolkit-lite2"),
    Need("psutil", "psutil", serves="rknnlite"),
    Need("ruamel.yaml", "ruamel-yaml", serves="rknnlite"),
)
RUNTIMES = ("onnxruntime", "rknnlite")
_NUMPY_FOR_ONNXRUNTIME = "1.21.6"


def numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:3]))


def this_platform() -> Platform:
    # A 32-bit system on a 64-bit kernel, as on many a Raspberry Pi, still calls itself aarch64.
    machine = "armv7l" if platform.machine() == "aarch64" and sys.maxsize < 2**32 else platform.machine()
    library, version = platform.libc_ver()
    return Platform(".".join(map(str, sys.version_info[:3])), machine, version if library == "glibc" else "")


def origin(module: str) -> str | None:
    """The file that the interpreter would import `module` from. The module is not imported."""
    try:
        spec = find_spec(module)
    except (ImportError, ValueError):
        return None
    return spec.origin if spec else None


def _is_at_least(distribution: str, oldest: str) -> bool:
    try:
        return numbers(metadata.version(distribution)) >= numbers(oldest)
    except metadata.PackageNotFoundError:
        return False


def lacking() -> list[str]:
    """The modules that the interpreter does not have, or has in a version too old for the agent."""
    absent: list[str] = []
    has_runtime = any(map(origin, RUNTIMES))
    for need in NEEDS:
        # A vendor's runtime is built against the NumPy beside it, however old that is.
        oldest = _NUMPY_FOR_ONNXRUNTIME if need.module == "numpy" and not has_runtime else need.oldest
        usable = origin(need.module) and (not oldest or _is_at_least(need.distribution, oldest))
        if not usable and (not need.serves or need.serves in absent):
            absent.append(need.module)
    return absent


def distribution_of(wheel: str) -> str:
    return re.sub(r"[_.]+", "-", wheel.split("-")[0]).lower()


def listed(wheels: Iterable[str]) -> str:
    return ", ".join(f"{distribution_of(wheel)} {wheel.split('-')[1]}" for wheel in wheels)


def module_of(wheel: str) -> str:
    """The module that a wheel of this name provides: `onnxruntime_gpu-1.17.0-...` provides `onnxruntime`."""
    return next(need.module for need in NEEDS if distribution_of(wheel).startswith(need.distribution))


class Carried:
    """A folder for each module, holding one unpacked wheel."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def wheels(self) -> dict[str, str]:
        marks = {need.module: self.folder / need.module / "WHEEL_NAME" for need in NEEDS}
        return {module: mark.read_text() for module, mark in marks.items() if mark.exists()}

    def environment(self) -> dict[str, str]:
        """Absent folders are on the path too, so that a running agent's next worker finds a runtime added since."""
        path = [*(str(self.folder / need.module) for need in NEEDS), os.environ.get("PYTHONPATH", "")]
        return {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, path))}

    def remove(self, module: str) -> None:
        with suppress(FileNotFoundError):
            (self.folder / module).rename(self._scratch())
        self._scratch()

    def add(self, name: str, wheel: IO[bytes]) -> None:
        module = module_of(name)
        self.remove(module)
        scratch = self._scratch()
        try:
            with zipfile.ZipFile(wheel) as archive:
                for member in archive.infolist():
                    member.filename = re.sub(r"^[^/]+\.data/(pure|plat)lib/(?=.)", "", member.filename)
                    archive.extract(member, scratch)
            # A namespace package such as `google` loses to a regular one of its name, anywhere on the path.
            parent = module.rpartition(".")[0]
            if parent and origin(parent):
                (scratch / parent / "__init__.py").touch()
            (scratch / "WHEEL_NAME").write_text(name)
            # Boards get switched off at the wall: the name must not reach the disk before the files.
            os.sync()
            scratch.rename(self.folder / module)
        finally:
            self._scratch()

    def _scratch(self) -> Path:
        """Clear the scratch path and return it."""
        shutil.rmtree(self.folder / "partial", ignore_errors=True)
        return self.folder / "partial"
