"""What the agent adds: to a latency, to a search's step, and to an idle device's memory.

python -m benchmarks.agent_overhead [--pairs N]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil

from boardfit import devices
from boardfit.spec.measurement import MeasureOptions
from tests.agent import graphs

SECONDS = 0.5

# The loop that anyone would write, in a process of its own, as the agent's is.
BARE = """
import statistics, sys, time
import numpy as np, onnxruntime as ort

options = ort.SessionOptions()
options.intra_op_num_threads = 1
session = ort.InferenceSession(sys.argv[1], options, providers=["CPUExecutionProvider"])
port = session.get_inputs()[0]
feed = {port.name: np.random.default_rng(0).standard_normal(port.shape, np.float32)}
for seconds in (0.1, float(sys.argv[2])):
    timings, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        session.run(None, feed)
        timings.append(time.perf_counter() - start)
print(statistics.median(timings) * 1000)
"""


def bare_ms(path, seconds=SECONDS):
    return float(subprocess.check_output([sys.executable, "-c", BARE, path, str(seconds)]))


def model_of(path, target_ms, **shape):
    """A convolutional model whose input is sized so that it takes about `target_ms` here."""
    side = 16
    for _ in range(3):
        side = max(2, round(side * (target_ms / bare_ms(graphs.convolutions(path, side=side, **shape), 0.1)) ** 0.5))
    return graphs.convolutions(path, side=side, **shape), side


def latency_ratio(device, path, pairs):
    """Pairs in alternating order. The ratio is the median of the pairs' own."""
    options = MeasureOptions.quick(percentile=50, min_seconds=SECONDS, max_seconds=SECONDS, placement=False)
    sides = {"bare": lambda: bare_ms(path), "agent": lambda: device.measure(path, options).latency_ms.p50}
    rows = [{name: sides[name]() for name in sorted(sides, reverse=index % 2)} for index in range(pairs)]
    ratios = sorted(row["agent"] / row["bare"] for row in rows)
    bare, agent = (median(row[name] for row in rows) for name in sides)
    print(
        f"bare loop {bare:.3f} ms, agent {agent:.3f} ms: ratio {median(ratios):.3f} "
        f"({ratios[0]:.3f} to {ratios[-1]:.3f} over {pairs} pairs)"
    )


def search_step(device, folder, repeats=7):
    shape = {"channels": 264, "layers": 5}
    _, side = model_of(folder / "sizing.onnx", 10, **shape)
    seconds = []
    for seed in range(repeats):
        path = graphs.convolutions(folder / "candidate.onnx", side=side, seed=time.time_ns() + seed, **shape)
        start = time.perf_counter()
        measurement = device.measure(path, MeasureOptions.quick())
        seconds.append(time.perf_counter() - start)
    print(
        f"a new {measurement.size_bytes / 1e6:.1f} MB candidate of {measurement.latency_ms.p50:.1f} ms "
        f"(p90 {measurement.latency_ms.p90:.1f}), with its upload and placement: "
        f"{median(seconds):.2f} s, {max(seconds):.2f} s at worst of {repeats}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=11)
    pairs = parser.parse_args().pairs
    with tempfile.TemporaryDirectory() as scratch, devices.connect("cpu") as device:
        folder = Path(scratch)
        print(device.info.hardware, "- ONNX Runtime", device.info.runtime.version)
        for target_ms, channels in ((0.2, 32), (20, 128)):
            latency_ratio(device, model_of(folder / "model.onnx", target_ms, channels=channels, layers=4)[0], pairs)
        search_step(device, folder)
        (agent,) = psutil.Process().children()
        resident = sum(process.memory_info().rss for process in [agent, *agent.children()])
        print(f"the idle agent, after all that: {resident / 1e6:.1f} MB resident")


if __name__ == "__main__":
    main()
