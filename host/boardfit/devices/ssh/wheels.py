"""Choosing and fetching the wheels for a board. The host fetches them, so the board needs no internet."""

import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from boardfit.devices.endpoint import Refused
from boardfit.spec import events
from boardfit.spec.profile import Profile
from boardfit_agent.launcher.packages import NEEDS, RUNTIMES, Platform, distribution_of, numbers
from boardfit_core.errors import InputError

EVERYTHING = tuple(need.module for need in NEEDS)
_FIRST_WITHOUT_NUMPY_1 = (3, 13)


def _runtime(profile: Profile, platform: Platform, folder: Path | None) -> tuple[str, str] | None:
    """The module of the profile's runtime and the distribution that has it, if it can be had."""
    if profile.runtime == "rknn":
        return ("rknnlite", "rknn-toolkit-lite2") if platform.machine == "aarch64" else None
    provider = profile.providers[0]
    if provider == "CPUExecutionProvider":
        return "onnxruntime", "onnxruntime"
    if provider == "OpenVINOExecutionProvider":
        return "onnxruntime", "onnxruntime-openvino"
    # Any other build must match the board's drivers, so only one that the user hands us will do.
    builds = [distribution_of(wheel.name) for wheel in sorted(folder.glob("onnxruntime_*.whl"))] if folder else []
    return ("onnxruntime", builds[0]) if builds else None


def requirements(
    profile: Profile,
    platform: Platform,
    lacking: Collection[str],
    carried: Mapping[str, str],
    folder: Path | None = None,
) -> list[str]:
    """What to fetch for an interpreter that lacks these modules, and whose agent carries these wheels already."""
    wanted = {need.module: need.distribution for need in NEEDS if need.module not in RUNTIMES and not need.serves}
    runtime = _runtime(profile, platform, folder)
    if runtime:
        wanted[runtime[0]] = runtime[1]
    wanted |= {need.module: need.distribution for need in NEEDS if need.serves in wanted}

    # Vendors' runtimes are often built against NumPy 1, while those built against NumPy 2 load on both.
    stock_runtime = runtime == ("onnxruntime", "onnxruntime") and set(RUNTIMES) <= set(lacking)
    limits = {need.module: f">={need.oldest}" for need in NEEDS if need.oldest}
    if not stock_runtime and numbers(platform.python) < _FIRST_WITHOUT_NUMPY_1:
        limits["numpy"] = "<2"
    return [
        distribution + limits.get(module, "")
        for module, distribution in wanted.items()
        # Every build of ONNX Runtime has the CPU provider, so `onnxruntime-gpu` will do for `onnxruntime`.
        if module in lacking and not distribution_of(carried.get(module, "")).startswith(distribution)
    ]


def _tags(platform: Platform) -> list[str]:
    """Given a platform, pip does not work out the older ones that it also runs."""
    newest = numbers(platform.glibc)[1] if platform.glibc else 0
    tags = [f"manylinux_2_{minor}" for minor in range(newest, 16, -1)]
    return [f"{tag}_{platform.machine}" for tag in [*tags, *(["manylinux2014"] if tags else []), "linux"]]


@contextmanager
def fetched(wanted: list[str], platform: Platform, folder: Path | None = None) -> Iterator[list[Path]]:
    """Yield the wheels, from `folder` if there is one, and else from wherever the user's pip is set to look."""
    if folder and not folder.is_dir():
        raise InputError(f"{folder} is not a folder.", remedy="Give `--wheels` the folder that holds the .whl files.")
    if not wanted:
        yield []
        return
    options = ["--no-deps", "--only-binary=:all:", f"--python-version={platform.python}"]
    options += [f"--platform={tag}" for tag in _tags(platform)]
    source = ["--no-index", f"--find-links={folder.resolve().as_uri()}"] if folder else []
    with tempfile.TemporaryDirectory(prefix="boardfit-wheels-") as scratch:
        command = [sys.executable, "-m", "pip", "download", "--no-input", f"--dest={scratch}", *options, *source]
        with events.progress(f"Fetching wheels for {platform}"):
            done = subprocess.run([*command, *wanted], capture_output=True, text=True, errors="replace")
        if done.returncode != 0:
            said = done.stderr.strip().splitlines()
            raise Refused(
                f"The wheels for {platform} (glibc {platform.glibc or 'absent'}) could not be fetched"
                + (f" from {folder}." if folder else "."),
                cause=f"Wanted: {', '.join(wanted)}\npip said: {said[-1] if said else 'nothing'}",
                remedy="Install them on the board, or put their wheels in a folder here and run "
                "`boardfit agent install --wheels FOLDER`.",
            )
        yield sorted(Path(scratch).glob("*.whl"))
