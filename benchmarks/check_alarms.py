"""How often `boardfit check` cries wolf, how often it catches a model that is 10% slower, and how long it takes.

    python -m benchmarks.check_alarms in-turn         with --baseline-model; run it on a busy machine
    python -m benchmarks.check_alarms stored          with --baseline, and by the means of 20 runs; likewise
    python -m benchmarks.check_alarms start-to-exit   whole commands; run it on an idle one

Every check goes through the gate itself and a real agent, with default settings.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path
from statistics import fmean, median

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from boardfit import devices
from boardfit.checking.cases import Case
from boardfit.checking.gate import check_on

LAYERS = 10
CHECKS_PER_BASELINE = 15
PLAIN_RUNS = 20
TOLERANCE = 0.05


def network(path, layers, seed):
    """Identical convolutions that share one weight, so that a layer more adds time and nothing else to object to."""
    weight = np.random.default_rng(seed).normal(0, 1 / 24, (64, 64, 3, 3)).astype(np.float32)
    nodes = [helper.make_node("Conv", [f"x{i}", "w"], [f"x{i + 1}"], f"conv{i}", pads=[1] * 4) for i in range(layers)]
    ports = [[helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, [1, 64, 28, 28])] for i in (0, layers)]
    graph = helper.make_graph(nodes, "chain", *ports, [numpy_helper.from_array(weight, "w")])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path


def plain_mean(result):
    return fmean(result.measurement.timings_ms[:PLAIN_RUNS])


def models_in(folder):
    old = network(folder / "old.onnx", LAYERS, seed=0)
    return old, network(folder / "equal.onnx", LAYERS, seed=1), network(folder / "slower.onnx", LAYERS + 1, seed=1)


def rates(folder, method, equal_checks, slower_checks):
    old, equal, slower = models_in(folder)
    trials = [equal] * equal_checks + [slower] * slower_checks
    random.Random(0).shuffle(trials)
    alarms, plain_alarms, seconds, changes = Counter(), Counter(), defaultdict(list), defaultdict(list)
    profile, baseline, loads = devices.load_profile("cpu"), folder / "baseline.json", []
    against = {"baseline": baseline} if method == "stored" else {"baseline_model": old}

    with devices.connect(profile) as device:
        for index, model in enumerate(trials):
            if method == "stored" and index % CHECKS_PER_BASELINE == 0:
                saved = check_on(device, Case(old, profile, old.name, baseline=baseline, saving=True))
            start = time.perf_counter()
            result = check_on(device, Case(model, profile, model.name, **against))
            seconds[model].append(time.perf_counter() - start)
            alarms[model] += not result.passed
            changes[model].append(result.slowdown.change)
            loads.append(os.getloadavg()[0])
            if method == "stored":
                plain_alarms[model] += plain_mean(result) > plain_mean(saved) * (1 + TOLERANCE)
            found = f"{result.slowdown.change:+.1%} after {result.slowdown.looks}: {result.outcome}"
            print(index + 1, model.stem, found, f"{seconds[model][-1]:.1f} s", file=sys.stderr, flush=True)

    print(f"{result.slowdown.before_ms:.2f} ms a run; median load {median(loads):.1f} on {os.cpu_count()} cores")
    for model, word in ((equal, "false alarms"), (slower, "caught")):
        count = len(seconds[model])
        medians = f"median change {median(changes[model]):+.1%}, median {median(seconds[model]):.1f} s a check"
        print(f"{method}: {word} {alarms[model]} in {count}; {medians}")
        if method == "stored":
            print(f"means of {PLAIN_RUNS} runs: {word} {plain_alarms[model]} in {count}")


def start_to_exit(folder, repeats=3):
    old, equal, slower = models_in(folder)
    baseline = folder / "baseline.json"
    commands = {
        "no baseline": [old],
        "--save-baseline": [old, "--save-baseline", baseline],
        "--baseline, same model": [old, "--baseline", baseline],
        "--baseline, 10% slower": [slower, "--baseline", baseline],
        "--baseline-model, equally fast": [equal, "--baseline-model", old],
        "--baseline-model, 10% slower": [slower, "--baseline-model", old],
    }
    print(f"{'check':32} {'median s':>8} {'longest s':>9}  exit codes")
    for name, arguments in commands.items():
        times, codes = [], []
        for _ in range(1 if "--save-baseline" in arguments else repeats):
            start = time.perf_counter()
            command = [sys.executable, "-m", "boardfit.cli", "check", *map(str, arguments), "--device", "cpu"]
            codes.append(subprocess.run(command, capture_output=True, check=False).returncode)
            times.append(time.perf_counter() - start)
        print(f"{name:32} {median(times):8.2f} {max(times):9.2f}  {codes}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("method", choices=["in-turn", "stored", "start-to-exit"])
    parser.add_argument("--equal", type=int, default=200, help="checks of an equally fast model")
    parser.add_argument("--slower", type=int, default=100, help="checks of a model that is 10%% slower")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.method == "start-to-exit":
            start_to_exit(Path(folder))
        else:
            rates(Path(folder), arguments.method, arguments.equal, arguments.slower)


if __name__ == "__main__":
    main()
