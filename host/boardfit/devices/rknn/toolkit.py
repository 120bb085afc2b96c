"""Rockchip's rknn-toolkit2, in an environment of its own, since its pins clash with the host's."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from filelock import FileLock

from boardfit.spec import events
from boardfit.spec.files import cache_folder, write_text
from boardfit_core.errors import DeviceError, InputError

VARIABLE = "BOARDFIT_RKNN_PYTHON"
DEFAULT_VERSION = "2.5.0"

# The toolkit's own list, but for torch and for OpenCV's window system. It imports pkg_resources without saying so.
_NEEDS = (
    "protobuf==4.25.4",
    "numpy==1.26.4",
    "onnx==1.18.0",
    "onnxruntime",
    "psutil",
    "ruamel.yaml",
    "scipy",
    "tqdm",
    "opencv-python-headless",
    "fast-histogram",
    "setuptools<81",
)
_ITS_OWN_TORCH = "torch<=2.4.0"
_VERSION = "from importlib.metadata import version; print(version('rknn-toolkit2'))"
_PYTHON = "import sys; print(sys.version_info[:2])"


@dataclass(frozen=True)
class Toolkit:
    python: Path
    version: str


def installed() -> Toolkit | None:
    """The environment that `BOARDFIT_RKNN_PYTHON` names, or else the one that `set_up` last made."""
    if named := os.environ.get(VARIABLE):
        return _at(Path(named).expanduser().absolute())
    chosen = cache_folder("rknn") / "chosen"
    return _at(Path(chosen.read_text(encoding="utf-8"))) if chosen.exists() else None


def required() -> Toolkit:
    toolkit = installed()
    if toolkit is None:
        raise DeviceError(
            "The NPU runs .rknn files only, and Rockchip's toolkit, which makes them, is not set up on this machine.",
            remedy=f"Run `boardfit rknn setup` once, or set {VARIABLE} to the Python of an environment that has it.",
        )
    return toolkit


def set_up(version: str = DEFAULT_VERSION, *, python: Path | None = None) -> Toolkit:
    """Install that version with pip, unless it is there already, and use it from now on."""
    if not re.fullmatch(r"\d+(\.\w+){1,3}", version):
        raise InputError(f"{version!r} is not a version.", remedy=f"Write it as in `--version {DEFAULT_VERSION}`.")
    if sys.platform != "linux":
        raise InputError("Rockchip builds its toolkit for Linux only.", remedy="Use Linux, WSL2 or a container.")
    home = cache_folder("rknn")
    folder = (home / f"toolkit-{version}").absolute()
    interpreter = folder / "bin" / "python"
    with FileLock(home / "setup.lock"), events.progress(f"Installing rknn-toolkit2 {version}"):
        if python or not _works(interpreter, version):
            install(folder, version, python or Path(sys.executable))
        write_text(home / "chosen", str(interpreter))
    return _at(interpreter)


def child_environment() -> dict[str, str]:
    """The host's own search path would put its NumPy and onnx ahead of the toolkit's."""
    return {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONHOME")}


def install(folder: Path, version: str, base: Path) -> None:
    """Make `folder` an environment with the toolkit in it, from the interpreter `base`."""
    if (folder / "pyvenv.cfg").exists():
        shutil.rmtree(folder)
    python = folder / "bin" / "python"
    pip = (python, "-m", "pip", "install", "--quiet", "--only-binary=:all:")
    _step("Making its environment", base, "-m", "venv", folder)
    _step(
        "Fetching it",
        *(*pip, "--no-deps", f"rknn-toolkit2=={version}"),
        remedy="Rockchip builds for few Pythons. Name another with `--python`, or another release with `--version`.",
    )
    _step("Fetching what it needs", *pip, *_NEEDS)
    torch = find_spec("torch")
    if torch and torch.origin and _run(python, "-c", _PYTHON).stdout.strip() == str(sys.version_info[:2]):
        # It imports torch, which is gigabytes. The host's will do, searched after all that was just installed.
        packages = next(folder.glob("lib/python*/site-packages"))
        (packages / "host-torch.pth").write_text(f"{Path(torch.origin).parents[1]}\n", encoding="utf-8")
    else:
        _step("Fetching torch", *pip, _ITS_OWN_TORCH, "numpy==1.26.4")
    _step("Importing it", python, "-c", "import rknn.api")


def _step(title: str, *command: str | Path, remedy: str = "Mend that, then run `boardfit rknn setup` again.") -> None:
    done = _run(*command)
    if done.returncode:
        cause = "\n".join(done.stderr.strip().splitlines()[-3:])
        raise InputError(f"rknn-toolkit2 could not be set up. {title} failed.", cause=cause, remedy=remedy)


def _works(python: Path, version: str) -> bool:
    return _run(python, "-c", f"import rknn.api; {_VERSION}").stdout.split()[-1:] == [version]


def _at(python: Path) -> Toolkit:
    done = _run(python, "-c", _VERSION)
    if done.returncode:
        raise DeviceError(
            f"{python} does not have rknn-toolkit2.",
            cause=done.stderr.strip().rpartition("\n")[2],
            remedy=f"Correct {VARIABLE}." if os.environ.get(VARIABLE) else "Run `boardfit rknn setup` again.",
        )
    return Toolkit(python, done.stdout.strip())


def _run(*command: str | Path) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(command, capture_output=True, text=True, errors="replace", env=child_environment())
    except OSError as error:
        return subprocess.CompletedProcess(command, 127, "", f"{command[0]}: {error.strerror}")
