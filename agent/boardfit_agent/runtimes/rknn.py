"""Rockchip's NPU, through RKNNLite. Its calls report failure by returning -1 or None, and say why only in the log."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from typing import Any, Sequence

import numpy as np

from boardfit_agent.runtimes.base import Inference, Runtime, Setup
from boardfit_core import wire
from boardfit_core.errors import DeviceError, InputError
from boardfit_core.failures import ModelFailed
from boardfit_core.rknn_table import read_tables

NPU = "NPU"

LIBRARY = Path("/usr/lib/librknnrt.so")
"""RKNNLite loads this very path, whatever the loader's search path says."""

_DRIVER_FILES = ("/sys/module/rknpu/version", "/sys/kernel/debug/rknpu/version", "/proc/rknpu/version")
_CORES = (1, 2, 4)
_MASKS = {"auto": 0, "core_0": 1, "core_1": 2, "core_2": 4, "core_0_1": 3, "core_0_1_2": 7}
_PROFILED_RUNS = 4
_PROFILE_S = 100
_GET_LIBRARY = "It is under rknpu2/runtime/Linux/librknn_api/aarch64 in Rockchip's rknn-toolkit2 repository."


class Rknn(Runtime):
    @classmethod
    def probe(cls) -> wire.RuntimeInfo:
        try:
            import rknnlite.api  # noqa: F401
        except ImportError as error:
            raise DeviceError(
                f"RKNNLite cannot be imported: {error}.",
                remedy=f"On the board, run `{sys.executable} -m pip install rknn-toolkit-lite2`.",
            ) from error
        version = _library_version()
        versions = {"librknnrt": version, "rknn-toolkit-lite2": _lite_version(), "rknpu driver": _driver_version()}
        return wire.RuntimeInfo(
            version=version, providers=[NPU], versions={name: text for name, text in versions.items() if text}
        )

    def __init__(self, setup: Setup) -> None:
        self._model = setup.model
        self._mask = _core_mask(dict(setup.target.runtime_options))
        self._context = _open(self._model, self._mask)
        self._stream_contexts: list[Any] = []

    def bind(self, inputs: Sequence[np.ndarray]) -> Inference:
        return _bound(self._context, inputs)

    def bind_streams(self, inputs: Sequence[np.ndarray], count: int) -> list[Inference]:
        """A context is not safe across threads, and one inference splits poorly across cores: so, one for each."""
        self._release_streams()
        if count == 1:
            return [self.bind(inputs)]
        cores = [core for core in _CORES if not self._mask or core & self._mask]
        for core in islice(cycle(cores), count):
            self._stream_contexts.append(_open(self._model, core))
        return [_bound(context, inputs) for context in self._stream_contexts]

    def providers(self) -> list[str]:
        return [NPU]

    def placement(self, inputs: Sequence[np.ndarray]) -> wire.Placement:
        """The per-layer log slows each inference and is chosen by the environment, so it gets a process of its own."""
        self._release_streams()
        self._context.release()
        np.savez("profiled.npz", *inputs)
        environment = dict(os.environ, RKNN_LOG_LEVEL="4", PYTHONPATH=os.pathsep.join(sys.path))
        command = [sys.executable, "-m", __name__, str(self._model), str(self._mask), "profiled.npz"]
        done = subprocess.run(
            command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=_PROFILE_S
        )
        nodes = read_log(done.stdout.decode(errors="replace"))
        return wire.Placement(nodes=nodes, problem="" if nodes else "The board's library printed no table of layers.")

    def _release_streams(self) -> None:
        while self._stream_contexts:
            self._stream_contexts.pop().release()


def read_log(log: str) -> list[wire.NodeRun]:
    """Each layer's median time over the logged inferences, but for the first, cold one."""
    timed = [table for table in read_tables(log) if table[0].time_us is not None]
    whole = [table for table in timed if len(table) == max(map(len, timed))]
    return [
        wire.NodeRun(
            name=rows[0].name,
            op=rows[0].op,
            provider=rows[0].target,
            time_ms=median(row.time_us for row in rows) / 1000,
            input_types=[rows[0].dtype],
            output_types=[rows[0].dtype],
            output_elements=rows[0].output_elements,
        )
        for rows in zip(*(whole[1:] or whole))
    ]


def _open(model: Path, mask: int) -> Any:
    from rknnlite.api import RKNNLite

    context = RKNNLite()
    if context.load_rknn(str(model)) != 0 or context.init_runtime(core_mask=mask) != 0:
        context.release()
        raise ModelFailed(
            f"librknnrt {_library_version()} could not start the model on the NPU.",
            cause=_logged_errors(),
            remedy="Check that the model was converted for this chip, by a toolkit no newer than that library, "
            "and that this user may open /dev/dri/render*.",
        )
    return context


def _bound(context: Any, inputs: Sequence[np.ndarray]) -> Inference:
    # The library takes images as NHWC, which is how a camera gives them, so the change stays out of the timings.
    feeds = [np.ascontiguousarray(array.transpose(0, 2, 3, 1) if array.ndim == 4 else array) for array in inputs]

    def infer() -> Sequence[Any]:
        outputs = context.inference(inputs=list(feeds))
        if outputs is None:
            raise ModelFailed("RKNNLite could not run the model.", cause=_logged_errors())
        return outputs

    return infer


def _core_mask(options: dict[str, str]) -> int:
    given = options.pop("core_mask", "auto")
    if options:
        raise InputError(f"RKNN has no option `{min(options)[:40]}`.", remedy="Its one option is `core_mask`.")
    for name, mask in _MASKS.items():
        if given.lower() in (name, f"npu_{name}", f"npu_core_{name}", str(mask)):
            return mask
    choices = ", ".join(f"{name} ({mask})" for name, mask in _MASKS.items())
    raise InputError(f"`core_mask` is {given[:40]!r}.", remedy=f"Use one of these names or masks: {choices}.")


def _logged_errors() -> str:
    sys.stdout.flush()
    log = Runtime.LOG.read_text(encoding="utf-8", errors="replace") if Runtime.LOG.exists() else ""
    lines = re.findall(r"^(?:E RKNN: (?:\[[\d:.]+\] )?|\w*(?:Exception|Error): )(.+)", log, re.MULTILINE)
    return "\n".join(list(dict.fromkeys(lines))[-6:])


def _library_version() -> str:
    """From the file, since `get_sdk_version` needs a loaded model, and a library that is too old loads none."""
    try:
        found = re.search(rb"librknnrt version: (\d[\w.]*)", LIBRARY.read_bytes())
    except OSError as error:
        raise DeviceError(f"{LIBRARY} cannot be read: {error.strerror}.", remedy=_GET_LIBRARY) from error
    return found.group(1).decode() if found else "unknown"


def _lite_version() -> str:
    from importlib import metadata

    try:
        return metadata.version("rknn-toolkit-lite2")
    except metadata.PackageNotFoundError:
        return ""


def _driver_version() -> str:
    for path in _DRIVER_FILES:
        try:
            return Path(path).read_text().strip().rpartition(" ")[2].lstrip("v")
        except OSError:
            continue
    return ""


def _profile(model: str, mask: str, inputs: str) -> None:
    with np.load(inputs) as stored:
        arrays = [stored[name] for name in stored.files]
    context = _open(Path(model), int(mask))
    infer = _bound(context, arrays)
    for _ in range(_PROFILED_RUNS):
        infer()
    context.release()


RUNTIME = Rknn

if __name__ == "__main__":
    _profile(*sys.argv[1:])
