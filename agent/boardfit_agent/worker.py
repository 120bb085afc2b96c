"""The worker: the only process that imports a runtime. It loads one model and obeys the agent until it is killed."""

from __future__ import annotations

import ctypes
import hashlib
import os
import resource
import signal
import sys
import threading
import time
from itertools import cycle
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from boardfit_agent import runtimes, system, timing
from boardfit_agent.runtimes.base import Setup
from boardfit_core import failures, tensors, wire
from boardfit_core.errors import BoardfitError, DeviceError

_PR_SET_PDEATHSIG = 1


class Model:
    """A loaded model. Each public method answers the command of its name."""

    def __init__(self, load: wire.Load) -> None:
        if load.target.cores:
            os.sched_setaffinity(0, load.target.cores)
        kind = runtimes.find(load.target.runtime)
        info = _probe(load.target.runtime)
        if info.problem:
            raise DeviceError(
                f"{info.name} does not load on the device.", cause=info.problem, remedy="Run `boardfit doctor`."
            )
        software = hashlib.sha256(repr((info.version, sorted(info.versions.items()))).encode()).hexdigest()[:16]
        folders = (Path(folder) / software for folder in (load.engine_folder, load.shared_folder))
        self._inputs = [_read_batch(path) for path in load.input_paths]

        system.tell_kernel("/proc/self/clear_refs", "5")  # Resets the peak.
        self._idle_bytes = system.peak_resident_bytes()
        start = time.perf_counter()
        self._runtime = kind(Setup(Path(load.model_path), load.target, *folders))
        self._loaded = wire.Loaded(
            load_s=time.perf_counter() - start,
            threads=load.target.threads,
            cores=load.target.cores,
            providers=self._runtime.providers(),
            engine_cached=self._runtime.engine_cached,
        )
        self._inferences = [self._runtime.bind(inputs) for inputs in self._inputs]
        self._next = cycle(self._inferences)

    def build(self, _: wire.Nothing) -> wire.Loaded:
        start = time.perf_counter()
        self._inferences[0]()
        self._loaded.build_s = time.perf_counter() - start
        # Other inputs may have other shapes, and need engines of their own.
        for infer in self._inferences[1:]:
            infer()
        return self._loaded

    def sample(self, request: wire.Sample) -> wire.Round:
        return timing.sample(self._next, request)

    def sustain(self, request: wire.Sustain) -> wire.Throughput:
        inputs = _read_batch(request.input_path) if request.input_path else self._inputs[0]
        return timing.sustain(self._runtime.bind_streams(inputs, request.streams), request.seconds)

    def usage(self, _: wire.Nothing) -> wire.Usage:
        accelerator_bytes = self._runtime.accelerator_bytes()
        return wire.Usage(
            idle_bytes=self._idle_bytes,
            peak_bytes=system.peak_resident_bytes(),
            accelerator_counted=accelerator_bytes is not None,
            accelerator_bytes=accelerator_bytes or 0,
            providers=self._runtime.providers(),
        )

    def outputs(self, _: wire.Nothing) -> wire.Batch:
        outputs = self._inferences[0]()
        # Sequences and maps can be timed, though not sent.
        return tensors.pack(outputs) if all(isinstance(output, np.ndarray) for output in outputs) else wire.Batch()

    def placement(self, _: wire.Nothing) -> wire.Placement:
        # These hold the timed session, which the runtime is about to unload.
        self._inferences = []
        self._next = cycle(())
        try:
            return self._runtime.placement(self._inputs[0])
        except Exception as error:
            return wire.Placement(problem=_words(error))

    def infer(self, batch: bytes) -> bytes:
        outputs = self._runtime.bind(tensors.unpack(wire.Batch.FromString(batch)))()
        return tensors.pack(outputs).SerializeToString()


def _read_batch(path: str) -> tuple[np.ndarray, ...]:
    return tensors.unpack(wire.Batch.FromString(Path(path).read_bytes()))


def _words(error: Exception) -> str:
    return str(error).strip() or type(error).__name__


def _probe(name: str) -> wire.RuntimeInfo:
    try:
        info = runtimes.find(name).probe()
    except Exception as error:
        return wire.RuntimeInfo(name=name, problem=_words(error))
    info.name = name
    info.versions["numpy"] = np.__version__
    return info


def _trial(target: wire.Target) -> wire.ProviderTrial:
    try:
        runtimes.find(target.runtime).trial(target)
    except Exception as error:
        return wire.ProviderTrial(provider=target.providers[0], reason=_words(error))
    return wire.ProviderTrial(provider=target.providers[0], loaded=True)


def _obey(connection: Connection) -> None:
    model = None
    while True:
        command = wire.Command.FromString(connection.recv_bytes())
        kind = command.WhichOneof("kind") or ""
        answer: Any
        try:
            if kind == "load":
                model, answer = Model(command.load), wire.Nothing()
            elif kind == "probe":
                answer = _probe(command.probe)
            elif kind == "trial":
                answer = _trial(command.trial)
            else:
                answer = getattr(model, kind)(getattr(command, kind))
            reply = wire.Reply(**{kind: answer})
        except BoardfitError as error:
            reply = wire.Reply(failure=failures.to_message(error))
        except Exception as error:
            # The agent words the fact, since it knows what was being done to which model.
            reply = wire.Reply(failure=failures.to_message(failures.ModelFailed("", cause=_words(error))))
        connection.send_bytes(reply.SerializeToString())


def _die_with(agent_pid: int) -> None:
    def watch() -> None:
        while os.getppid() == agent_pid:
            time.sleep(1)
        os._exit(1)

    if sys.platform == "linux":
        # The kernel does it even to a worker that is parked, or hung in native code.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL.value)
        if os.getppid() != agent_pid:
            os._exit(1)
    else:
        threading.Thread(target=watch, daemon=True).start()


def main() -> None:
    handle, agent_pid = map(int, sys.argv[1:])
    _die_with(agent_pid)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # When memory runs out, the kernel is to end this process, not the agent or the user's own.
    system.tell_kernel("/proc/self/oom_score_adj", "1000")
    _obey(Connection(handle))


if __name__ == "__main__":
    main()
