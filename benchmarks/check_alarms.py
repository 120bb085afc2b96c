"""How often `boardfit check` cries wolf, how often it catches a model that is 10% slower, and how long it takes.

    python -m benchmarks.check_alarms [--equal 200] [--slower 100]     the rates; run it on a busy machine
    python -m benchmarks.check_alarms --start-to-exit                  whole commands; run it on an idle one

Every check goes through the gate itself and a real agent, with default settings.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import replace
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


def rates(folder, equal, slower):
    old = network(folder / "old.onnx", LAYERS, seed=0)
    models = {
        "equal": network(folder / "equal.onnx", LAYERS, seed=1),
        "slower": network(folder / "slower.onnx", LAYERS + 1, seed=1),
    }
    kinds = ["equal"] * equal + ["slower"] * slower
    random.Random(0).shuffle(kinds)
    alarms, seconds, changes = defaultdict(int), defaultdict(list), defaultdict(list)
    profile, baseline = devices.load_profile("cpu"), folder / "baseline.json"

    with devices.connect(profile) as device:
        for index, kind in enumerate(kinds):
            if index % CHECKS_PER_BASELINE == 0:
                saved = check_on(device, Case(old, profile, old.name, baseline=baseline, saving=True))
            case = Case(models[kind], profile, kind)
            results = {}
            for method, against in (("in turn", {"baseline_model": old}), ("stored", {"baseline": baseline})):
                start = time.perf_counter()
                results[method] = result = check_on(device, replace(case, **against))
                seconds[method, kind].append(time.perf_counter() - start)
                alarms[method, kind] += not result.passed
                changes[method, kind].append(result.slowdown.change)
            alarms["plain", kind] += plain_mean(results["stored"]) > plain_mean(saved) * (1 + TOLERANCE)
            so_far = (
                f"{method} {r.slowdown.change:+.1%} in {r.slowdown.looks}: {r.outcome}" for method, r in results.items()
            )
            print(index + 1, kind, *so_far, sep="  ", file=sys.stderr, flush=True)

    print(
        f"The old model takes {saved.measurement.latency_ms.p50:.2f} ms. By the median of the checks in turn, ", end=""
    )
    print(", and ".join(f"the {kind} one takes {median(changes['in turn', kind]):+.1%}" for kind in models))
    print(f"{'method':8} {'false alarms':>14} {'caught':>12}  median seconds (equal, slower)")
    for method in ("in turn", "stored", "plain"):
        counts = [f"{alarms[method, kind]} in {kinds.count(kind)}" for kind in models]
        times = [f"{median(seconds[method, kind]):.1f}" for kind in models if method != "plain"]
        print(f"{method:8} {counts[0]:>14} {counts[1]:>12}  {', '.join(times)}")


def start_to_exit(folder, repeats=5):
    old = network(folder / "old.onnx", LAYERS, seed=0)
    equal, slower = network(folder / "equal.onnx", LAYERS, seed=1), network(folder / "slower.onnx", LAYERS + 1, seed=1)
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
    parser.add_argument("--equal", type=int, default=200, help="checks of an equally fast model")
    parser.add_argument("--slower", type=int, default=100, help="checks of a model that is 10%% slower")
    parser.add_argument("--start-to-exit", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.start_to_exit:
            start_to_exit(Path(folder))
        else:
            rates(Path(folder), arguments.equal, arguments.slower)


if __name__ == "__main__":
    main()
