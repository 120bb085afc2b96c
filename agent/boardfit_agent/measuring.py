"""Carries out a plan: build, warm up, sample in rounds, then memory, outputs and placement."""

from __future__ import annotations

import math
import time
from contextlib import ExitStack
from statistics import median
from typing import Sequence

from boardfit_agent import sensors, system
from boardfit_agent.calls import Call
from boardfit_agent.subjects import Staged, building
from boardfit_agent.supervisor import Worker, fresh_worker
from boardfit_core import latency, limits, wire
from boardfit_core.failures import ModelFailed

_NOTHING = wire.Nothing()
_WARMUP_ROUND_S = 0.025
_MAX_WARMUP_ROUNDS = 120
_STEADY = 0.97
_MAX_READINGS = 300
# Past this, cold caches are too small a part of an inference to be worth an untimed one.
_LEAD_IN_BELOW_MS = 100


class _Timed:
    """One model in its worker, and all that has been learnt of it."""

    def __init__(self, model: Staged, worker: Worker, request: wire.MeasureRequest) -> None:
        self.model, self.worker, self.plan, self.limits = model, worker, request.plan, request.limits
        self.report = wire.Report()
        self.timings: list[float] = []
        self.typical_ms = 0.0
        self.sampled_s = 0.0

    def build(self) -> None:
        with building(self.model):
            self._ask(wire.Command(load=self.model.load), "loading", self.limits.build_s)
            self.report.load_log = self.worker.new_log()
            built = self._ask(wire.Command(build=_NOTHING), "building the first inference of", self.limits.build_s)
        self.report.loaded.CopyFrom(built.build)

    def warm_up(self) -> None:
        """Until it has stopped getting faster."""
        timings: list[float] = []
        spent_s = 0.0
        while True:
            seconds = max(_WARMUP_ROUND_S, self.plan.max_warmup_s / _MAX_WARMUP_ROUNDS)
            warm = self._round(wire.Sample(seconds=seconds, keep=100), "warming up")
            self.report.warmup_runs += warm.inferences
            timings += warm.timings_ms
            spent_s += warm.seconds
            *_, before, last = latency.blocks(timings, 3) if len(timings) >= 3 else (0, median(timings))
            self.report.steady = last >= _STEADY * before
            settled = self.report.steady and len(timings) >= 3 and spent_s >= self.plan.min_warmup_s
            if settled or spent_s >= self.plan.max_warmup_s:
                self.typical_ms = last
                return

    def sample(self, started_s: float, *, in_turn: bool) -> None:
        share = self.plan.round_s / max(self.plan.max_s, self.plan.round_s)
        request = wire.Sample(
            seconds=self.plan.round_s,
            lead_in=in_turn and self.typical_ms < _LEAD_IN_BELOW_MS,
            keep=math.ceil(limits.MAX_SAMPLES * share),
        )
        done = self._round(request, "timing")
        done.started_s = started_s
        self.report.rounds.append(done)
        self.timings += done.timings_ms
        self.sampled_s += done.seconds

    def has_enough(self) -> bool:
        """Whether the percentiles are backed, but for those that the time left would not reach."""
        count = len(self.timings)
        reachable = count * self.plan.max_s / self.sampled_s
        return count >= self.plan.min_samples and not any(count < n <= reachable for n in self.plan.wanted_samples)

    def is_tight(self) -> bool:
        low, high = latency.median_interval(self.timings)
        return high - low <= self.plan.tolerance * (high + low)

    def finish(self) -> None:
        plan, report, ask = self.plan, self.report, self._ask
        if plan.streams:
            sustain = wire.Sustain(streams=plan.streams, seconds=plan.throughput_s, input_path=self.model.sustain_path)
            # A new batch size or a context for each stream has to be built first.
            reply = ask(
                wire.Command(sustain=sustain), "measuring the throughput of", plan.throughput_s + self.limits.build_s
            )
            report.throughput.CopyFrom(reply.sustain)
        report.usage.CopyFrom(ask(wire.Command(usage=_NOTHING), "reading the memory of", self.limits.inference_s).usage)
        if plan.outputs:
            reply = ask(wire.Command(outputs=_NOTHING), "computing the outputs of", self.limits.inference_s)
            report.outputs.CopyFrom(reply.outputs)
        report.run_log = self.worker.new_log()
        if plan.placement:
            try:
                reply = ask(wire.Command(placement=_NOTHING), "profiling", self.limits.build_s)
                report.placement.CopyFrom(reply.placement)
            except ModelFailed as error:
                report.placement.problem = str(error)

    def _round(self, request: wire.Sample, doing: str) -> wire.Round:
        return self._ask(wire.Command(sample=request), doing, request.seconds + self.limits.inference_s).sample

    def _ask(self, command: wire.Command, doing: str, limit_s: float) -> wire.Reply:
        return self.worker.ask(command, f"{doing} {self.model.name}", limit_s)


def measure(models: Sequence[Staged], request: wire.MeasureRequest, call: Call) -> list[wire.Report]:
    with ExitStack() as stack:
        workers = [stack.enter_context(fresh_worker(call, m.folder, request.limits.memory_bytes)) for m in models]
        timed = [_Timed(model, worker, request) for model, worker in zip(models, workers)]
        power_mode = sensors.power_mode()
        for step in (_Timed.build, _Timed.warm_up):
            for one in timed:
                step(one)
                if len(timed) > 1:
                    one.worker.park()

        before = system.CpuTicks.now([worker.pid for worker in workers])
        readings = _sample_in_turn(timed, request.plan)
        after = system.CpuTicks.now([worker.pid for worker in workers])
        readings[0].power_mode = power_mode

        ticks = max(after.total - before.total, 1)
        for one in timed:
            one.report.conditions.extend(readings)
            one.report.stolen_share = (after.stolen - before.stolen) / ticks
            one.report.others_share = max(after.others - before.others, 0) / ticks
            one.finish()
            one.worker.park()
        return [one.report for one in timed]


def _sample_in_turn(timed: list[_Timed], plan: wire.Plan) -> list[wire.Conditions]:
    """The order is reversed each round, so that a steady drift favours no model. Sensors are read between rounds."""
    start = time.monotonic()
    readings: list[wire.Conditions] = []
    reading_every_s = max(0.5, plan.max_s * len(timed) / _MAX_READINGS)

    def read_sensors() -> None:
        readings.append(sensors.conditions())
        readings[-1].at_s = time.monotonic() - start

    read_sensors()
    order = list(timed)
    next_look_s = plan.min_s
    while True:
        for one in order:
            one.sample(time.monotonic() - start, in_turn=len(timed) > 1)
            if len(timed) > 1:
                one.worker.park()
        order.reverse()

        each_s = (time.monotonic() - start) / len(timed)
        if each_s >= plan.max_s and all(len(one.timings) >= plan.min_samples for one in timed):
            break
        if each_s >= next_look_s and all(one.has_enough() for one in timed):
            if all(one.is_tight() for one in timed):
                break
            next_look_s = each_s * 1.2
        if time.monotonic() - start - readings[-1].at_s >= reading_every_s:
            read_sensors()
    read_sensors()
    return readings
