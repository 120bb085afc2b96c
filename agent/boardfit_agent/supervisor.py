"""A worker process as the agent sees it. Whatever the runtime does in there, the agent outlives it and says what."""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Iterator

from boardfit_agent import system
from boardfit_agent.calls import Call
from boardfit_core import failures, wire
from boardfit_core.failures import ModelFailed

_LOG_BYTES = 32_000
_MAX_LOG_BYTES = 500_000_000
# Longer than a round of timing, so that the agent sleeps through one.
_WATCH_S = 0.25
_WATCH_MEMORY_S = 0.02


class Worker:
    def __init__(self, call: Call, folder: Path, memory_bytes: int) -> None:
        self._call = call
        self._memory_bytes = memory_bytes
        self._log = folder / "worker.log"
        self._log_read = 0
        self._oom_kills = system.out_of_memory_kills()
        ours, theirs = socket.socketpair()
        with ours, theirs, self._log.open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-u", "-m", "boardfit_agent.worker", str(theirs.fileno()), str(os.getpid())],
                cwd=folder,
                env=_environment(),
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
            self._connection = Connection(ours.detach())
        self.pid = self._process.pid

    def ask(self, command: wire.Command, doing: str, limit_s: float) -> wire.Reply:
        """`doing` completes "while ...", for heartbeats and errors."""
        self._call.phase = doing
        self._process.send_signal(signal.SIGCONT)
        try:
            self._connection.send_bytes(command.SerializeToString())
            self._wait(doing, limit_s, quietly=command.WhichOneof("kind") in ("sample", "sustain"))
            reply = wire.Reply.FromString(self._connection.recv_bytes())
        except (EOFError, OSError) as error:
            raise self._death(doing) from error
        if reply.HasField("failure"):
            reply.failure.fact = reply.failure.fact or f"The runtime failed while {doing}."
            raise failures.to_error(reply.failure)
        return reply

    def park(self) -> None:
        """Freeze it until it is next asked: an idle runtime's threads spin, and would slow whatever is timed."""
        self._process.send_signal(signal.SIGSTOP)

    def new_log(self) -> str:
        """What it has printed since this was last called, or the start and the end of that."""
        with self._log.open("rb") as log:
            log.seek(self._log_read)
            text = log.read(_LOG_BYTES)
            log.seek(max(log.tell(), self._log.stat().st_size - _LOG_BYTES))
            text += log.read(_LOG_BYTES)
            self._log_read = log.tell()
        return text.decode(errors="replace").replace("\0", "")

    def kill(self) -> None:
        """The only way a worker ends, since some runtimes hang or abort on a clean exit."""
        self._process.kill()
        self._process.wait()
        self._connection.close()

    def _wait(self, doing: str, limit_s: float, *, quietly: bool) -> None:
        step_s = _WATCH_MEMORY_S if self._memory_bytes and not quietly else _WATCH_S
        # Counted in steps and not by the clock, so that a device which was suspended is not taken for a hang.
        waited_s = 0.0
        while True:
            answered = self._connection.poll(step_s)
            self._call.check()
            if self._memory_bytes and system.resident_bytes(self.pid) > self._memory_bytes:
                raise ModelFailed(
                    f"The model took over {self._memory_bytes / 1e6:,.0f} MB of memory while {doing}, and was stopped.",
                    remedy="Use a smaller model or batch, or raise `memory_limit_mb` in the profile.",
                )
            if answered:
                return
            waited_s += step_s
            if self._process.poll() is not None:
                raise self._death(doing)
            if waited_s > limit_s or self._log.stat().st_size > _MAX_LOG_BYTES:
                raise ModelFailed(
                    f"The runtime was still {doing} after {waited_s:.0f} s, and was stopped.",
                    cause=self._last_words(),
                    remedy="If it is slow and not hung, raise `build_minutes` or `inference_seconds` in the profile.",
                )

    def _death(self, doing: str) -> ModelFailed:
        deadline = time.monotonic() + 5
        while self._process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.01)
        code = self._process.returncode or 0
        if code == -signal.SIGKILL and system.out_of_memory_kills() > self._oom_kills:
            return ModelFailed(
                f"The device ran out of memory while {doing}, and its kernel ended the runtime.",
                remedy="Use a smaller model or batch, or free some memory on the device.",
            )
        names = {number.value: number.name for number in signal.Signals}
        how = f"was ended by {names.get(-code, -code)}" if code < 0 else f"exited with status {code}"
        return ModelFailed(
            f"The runtime {how} while {doing}.",
            cause=self._last_words(),
            remedy="If `boardfit doctor` finds the runtime sound, try the model in another opset or precision.",
        )

    def _last_words(self) -> str:
        lines = self.new_log().strip().splitlines()[-12:]
        return "\n".join(["It last printed:", *lines]) if lines else ""


@contextmanager
def fresh_worker(call: Call, folder: Path, memory_bytes: int = 0) -> Iterator[Worker]:
    worker = Worker(call, folder, memory_bytes)
    try:
        yield worker
    finally:
        worker.kill()


def _environment() -> dict[str, str]:
    archive = Path(__file__).resolve().parents[1]
    paths = [str(archive)] if archive.is_file() else []
    # The worker runs in another folder.
    paths += [str(Path(path).resolve()) for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
    return {
        # ONNX Runtime would report each session to its makers, from a thread beside the one being timed.
        "ORT_DISABLE_TELEMETRY": "1",
        **os.environ,
        "PYTHONPATH": os.pathsep.join(paths),
        # NumPy's BLAS would start a spinning thread per core, for nothing.
        "OPENBLAS_NUM_THREADS": "1",
    }
