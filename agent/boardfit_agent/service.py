"""The calls of proto/agent.proto. Requests are checked against the limits before any work starts."""

from __future__ import annotations

import math
import time
from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path
from typing import Generator, Iterator

from boardfit_agent import hardware, measuring, runtimes, sensors
from boardfit_agent.calls import Call
from boardfit_agent.store import Store
from boardfit_agent.subjects import building, settled, staged
from boardfit_agent.supervisor import fresh_worker
from boardfit_agent.turns import Turns
from boardfit_core import archive, limits, transport, wire
from boardfit_core.errors import InputError
from boardfit_core.failures import ModelFailed

_PROBE_S = 120
_TRIAL_S = 300
_UPLOAD_STALL_S = 60


class Service:
    def __init__(self, home: Path, store: Store) -> None:
        self._store = store
        self._turns = Turns(home)
        self.build = archive.build()

    def describe(self, request: wire.DescribeRequest, call: Call) -> None:
        description = wire.Description(
            build=self.build,
            hardware=hardware.describe(),
            versions=hardware.versions(),
            conditions=sensors.conditions(),
            max_upload_bytes=self._store.max_upload_bytes,
            free_disk_bytes=self._store.free_bytes(),
        )
        description.conditions.power_mode = sensors.power_mode()
        for name in dict.fromkeys(request.runtimes):
            _within("The number of runtimes", len(request.runtimes), 1, len(runtimes.names()))
            # Importing a runtime would disturb a measurement.
            with self._turns.taken(call):
                description.runtimes.append(self._probe(name, request, call))
        call.answer(description.SerializeToString())

    def missing(self, request: wire.Hashes, call: Call) -> None:
        lacking = [sha256 for sha256 in request.sha256 if not self._store.has(sha256)]
        call.answer(wire.Hashes(sha256=lacking).SerializeToString())

    def upload(self, chunks: Iterator[wire.Chunk], call: Call) -> None:
        first = next(chunks, wire.Chunk())

        def parts() -> Generator[bytes, None, None]:
            # Hashing and writing would disturb a measurement.
            with self._turns.taken(call):
                call.phase = "receiving"
                for chunk in chain([first], chunks):
                    yield chunk.data
                    call.patience_s = _UPLOAD_STALL_S
            call.patience_s = math.inf
            call.check()

        with closing(parts()) as data:
            self._store.put(first.sha256, first.size_bytes, data)

    def measure(self, request: wire.MeasureRequest, call: Call) -> None:
        _check_plan(request.plan)
        _within("The number of models timed in turn", len(request.subjects), 1, limits.MAX_MODELS_IN_TURN)
        for subject in request.subjects:
            _check_subject(subject, request.limits)
            _within("The number of input sets", len(subject.inputs_sha256), 1, limits.MAX_INPUT_SETS)
        with ExitStack() as stack:
            models = [stack.enter_context(staged(subject, self._store)) for subject in request.subjects]
            with self._turns.taken(call):
                reports = measuring.measure(models, request, call)
        if any(Path(model.load.engine_folder).exists() for model in models):
            self._store.make_room(0)
        for report in reports:
            call.answer(report.SerializeToString())

    def run(self, requests: Iterator[wire.RunRequest], call: Call) -> None:
        """Takes a turn for each batch, so that a caller may hold several models open, or be slow with the next."""
        first = next(requests, wire.RunRequest())
        _check_subject(first.open, first.limits)
        with ExitStack() as stack:
            model = stack.enter_context(staged(first.open, self._store))
            worker, limit_s = None, first.limits.build_s
            for batch in transport.joined(request.piece for request in requests):
                with self._turns.taken(call), ExitStack() as first_batch:
                    began = time.monotonic()
                    if worker is None:
                        first_batch.enter_context(building(model))
                        worker = stack.enter_context(fresh_worker(call, model.folder, first.limits.memory_bytes))
                        worker.ask(wire.Command(load=model.load), f"loading {model.name}", limit_s)
                        outputs = worker.ask(wire.Command(infer=batch), f"starting {model.name}", limit_s).infer
                        # A later batch of another shape may be built for afresh.
                        limit_s = first.limits.inference_s + 2 * (time.monotonic() - began)
                    else:
                        outputs = worker.ask(wire.Command(infer=batch), f"running {model.name}", limit_s).infer
                    worker.park()
                call.answer(outputs)

    def _probe(self, name: str, request: wire.DescribeRequest, call: Call) -> wire.RuntimeInfo:
        with self._store.scratch() as folder, fresh_worker(call, folder) as worker:
            try:
                info = worker.ask(wire.Command(probe=name), f"importing {name}", _PROBE_S).probe
            except ModelFailed as error:
                return wire.RuntimeInfo(name=name, problem=f"{error.fact}\n{error.cause}".strip())
        if request.try_providers and not info.problem:
            asked = request.target.providers if request.target.runtime == name else []
            for provider in dict.fromkeys([*asked, *info.providers]):
                target = settled(request.target)
                target.runtime = name
                target.providers[:] = [provider]
                info.trials.append(self._trial(target, call))
        return info

    def _trial(self, target: wire.Target, call: Call) -> wire.ProviderTrial:
        with self._store.scratch() as folder, fresh_worker(call, folder) as worker:
            try:
                trial = worker.ask(wire.Command(trial=target), f"trying {target.providers[0]}", _TRIAL_S).trial
            except ModelFailed as error:
                return wire.ProviderTrial(provider=target.providers[0], reason=f"{error.fact}\n{error.cause}".strip())
            if not trial.loaded:
                trial.reason = f"{worker.new_log()}\n{trial.reason}".strip()
            return trial


def _check_plan(plan: wire.Plan) -> None:
    for name in ("min_warmup_s", "max_warmup_s", "min_s", "max_s", "throughput_s"):
        _within(f"The plan's {name}", getattr(plan, name), 0, limits.MAX_SECONDS)
    _within("The plan's round_s", plan.round_s, max(0.001, plan.max_s / limits.MAX_ROUNDS), 60)
    _within("The plan's min_samples", plan.min_samples, 2, 10_000)
    _within("The number of streams", plan.streams, 0, limits.MAX_STREAMS)


def _check_subject(subject: wire.Subject, given: wire.Limits) -> None:
    _within("The number of files in a model", len(subject.files), 1, limits.MAX_FILES)
    _within("The number of providers", len(subject.target.providers), 1, 16)
    _within("The number of threads", subject.target.threads, 0, limits.MAX_THREADS)
    _within("The time allowed for a build", given.build_s, 0, limits.MAX_SECONDS)
    _within("The time allowed for an inference", given.inference_s, 0, limits.MAX_SECONDS)


def _within(what: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise InputError(f"{what} is {value:g}, and the agent takes {low:g} to {high:g}.")
