"""The loops that hold the stopwatch. They run in the worker."""

from __future__ import annotations

import gc
import os
from array import array
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier
from time import perf_counter
from typing import Iterator, Sequence

from boardfit_agent import system
from boardfit_agent.runtimes.base import Inference
from boardfit_core import wire


def sample(inferences: Iterator[Inference], request: wire.Sample) -> wire.Round:
    """Time one inference after another, and at least one, for `request.seconds`."""
    timings = array("f")
    waits = system.waits_s()
    gc.disable()
    try:
        began = perf_counter()
        if request.lead_in:
            next(inferences)()
        own_start = _own_clock()
        deadline = perf_counter() + request.seconds
        for infer in inferences:
            start = perf_counter()
            infer()
            end = perf_counter()
            timings.append((end - start) * 1000)
            if end >= deadline:
                break
        own_ms = (_own_clock() - own_start) * 1000 / len(timings)
    finally:
        gc.enable()
    waited_s = max((wait - waits.get(thread, 0) for thread, wait in system.waits_s().items()), default=0)
    keep = min(request.keep, len(timings))
    kept = [timings[index * len(timings) // keep] for index in range(keep)]
    return wire.Round(timings_ms=kept, seconds=end - began, waited_s=waited_s, inferences=len(timings), own_ms=own_ms)


def _own_clock() -> float:
    """Seconds on a clock that stands still while this thread waits for a core, where the kernel tells that."""
    try:
        schedstat = os.open("/proc/thread-self/schedstat", os.O_RDONLY)
    except OSError:
        return perf_counter()
    try:
        while True:
            # A wait between reading the one and the other would count on one side only.
            before, now, after = os.pread(schedstat, 64, 0), perf_counter(), os.pread(schedstat, 64, 0)
            if before.split()[1] == after.split()[1]:
                return now - int(after.split()[1]) / 1e9
    finally:
        os.close(schedstat)


def sustain(streams: Sequence[Inference], seconds: float) -> wire.Throughput:
    """Run every stream flat out, each in its own thread, and count what they finish."""
    for infer in streams:
        infer()
    ready = Barrier(len(streams))

    def run(infer: Inference) -> tuple[int, float, float]:
        ready.wait()
        count = 0
        start = end = perf_counter()
        while end - start < seconds:
            infer()
            count += 1
            end = perf_counter()
        return count, start, end

    with ThreadPoolExecutor(len(streams)) as pool:
        counts, starts, ends = zip(*pool.map(run, streams))
    return wire.Throughput(streams=len(streams), inferences=sum(counts), seconds=max(ends) - min(starts))
