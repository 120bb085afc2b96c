"""One run of the toolkit: a process that converts a model and then simulates it."""

import io
import json
import re
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import onnx

from boardfit.devices.rknn.toolkit import Toolkit, child_environment
from boardfit.spec.arrays import Arrays
from boardfit_core.failures import ModelFailed

_DRIVER = Path(__file__).with_name("driver.py")
_COLOURS = re.compile(r"\x1b\[[\d;]*m")
_COMPLAINT = re.compile(
    r"^(?:E RKNN: (?:\[[\d:.]+\] )?|E (?:\w+: )?|(?:\w+\.)+[A-Z]\w+: |\w*(?:Exception|Error): )(.+)", re.MULTILINE
)


class Session:
    def __init__(self, toolkit: Toolkit, folder: Path, link: Connection, child: subprocess.Popen, limit_s: float):
        self._toolkit = toolkit
        self._folder = folder
        self._link = link
        self._child = child
        self._limit_s = limit_s

    @property
    def rknn(self) -> Path:
        return self._folder / "model.rknn"

    @property
    def log(self) -> str:
        return _COLOURS.sub("", (self._folder / "log").read_text(encoding="utf-8", errors="replace"))

    def simulate(self, batches: Iterable[Arrays]) -> Iterator[Arrays]:
        for batch in batches:
            packed = io.BytesIO()
            np.savez(packed, *batch)
            with np.load(io.BytesIO(self.ask("simulate", packed.getvalue()))) as stored:
                yield tuple(stored[name] for name in stored.files)

    def ask(self, verb: str, message: bytes | None = None) -> bytes:
        """Send `message` if there is one, and wait for the answer."""
        fact = f"rknn-toolkit2 {self._toolkit.version} could not {verb} the model."
        try:
            if message is not None:
                self._link.send_bytes(message)
            if self._link.poll(self._limit_s):
                return self._link.recv_bytes()
        except (EOFError, OSError) as error:
            code = self._child.wait()
            complaints = [line for line in _COMPLAINT.findall(self.log) if not line.startswith(("Traceback", "rknn-"))]
            cause = "\n".join(line[:400] for line in list(dict.fromkeys(complaints))[:4])
            ending = f"It was ended by signal {-code}." if code < 0 else f"It exited with {code}."
            raise ModelFailed(fact, cause=cause or ending, remedy=_remedy(cause)) from error
        raise ModelFailed(
            fact, cause=f"It had not finished after {self._limit_s:g} s.", remedy="Raise the profile's `build_minutes`."
        )


@contextmanager
def converting(
    toolkit: Toolkit, model: onnx.ModelProto, chip: str, limit_s: float, calibration: Iterable[Arrays] | None = None
) -> Iterator[Session]:
    """Yield once `model` is converted. With `calibration`, the toolkit quantizes a float model by its own method."""
    with tempfile.TemporaryDirectory(prefix="boardfit-rknn-") as scratch:
        folder = Path(scratch)  # The toolkit drops files wherever it runs.
        (folder / "model.onnx").write_bytes(model.SerializeToString())
        request = {"chip": chip, "dataset": None if calibration is None else _write_dataset(folder, calibration)}
        (folder / "request.json").write_text(json.dumps(request), encoding="utf-8")
        link, theirs = Pipe()
        with link, theirs, (folder / "log").open("wb") as log:
            child = subprocess.Popen(
                # Isolated, so that this folder's files cannot stand in for the toolkit's modules.
                [toolkit.python, "-I", _DRIVER, str(theirs.fileno())],
                cwd=folder,
                env=child_environment() | {"TMPDIR": scratch},
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
            try:
                theirs.close()
                session = Session(toolkit, folder, link, child, limit_s)
                session.ask("convert")
                yield session
            finally:
                child.kill()
                child.wait()


def _write_dataset(folder: Path, calibration: Iterable[Arrays]) -> str:
    lines = []
    for number, batch in enumerate(calibration):
        names = [f"sample-{number}-{index}.npy" for index in range(len(batch))]
        for name, array in zip(names, batch, strict=True):
            np.save(folder / name, array)
        lines.append(" ".join(names))
    (folder / "dataset.txt").write_text("\n".join(lines), encoding="utf-8")
    return "dataset.txt"


def _remedy(cause: str) -> str:
    if "No module named" in cause:
        return "Run `boardfit rknn setup` again."
    return "Keep that step out of the graph, or name another module for it under `export.replace`."
