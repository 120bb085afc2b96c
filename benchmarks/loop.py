"""Whole runs of `boardfit optimize`, timed from outside, with the delivered file timed again by `boardfit bench`.

python -m benchmarks.loop demo --seeds 0 1 2
python -m benchmarks.loop resnet18 IMAGENETTE_FOLDER
python -m benchmarks.loop deit IMAGENETTE_FOLDER
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from benchmarks import imagenette

DEMO = Path(__file__).parents[1] / "examples/solar_cells"
BOARDFIT = [sys.executable, "-m", "boardfit.cli"]

IMAGENETTE_JOBS = {
    "resnet18": {"model": "resnet18", "budget": {"speedup": 4, "accuracy_drop": 8, "minutes": 5}},
    "deit": {
        "model": "deit_tiny",
        "device": {"extends": "cpu", "precisions": ["fp32"]},
        "budget": {"speedup": 1.5, "accuracy_drop": 3, "minutes": 10},
        "pruning": {"blocks": False},
    },
}


def optimize(name, job, folder, started):
    (folder / "job.yaml").write_text(yaml.safe_dump(job))
    code = subprocess.run([*BOARDFIT, "optimize", "job.yaml", "--out", "run"], cwd=folder).returncode
    seconds = time.monotonic() - started
    result = json.loads((folder / "run/result.json").read_text())
    bench = [*BOARDFIT, "bench", f"run/{result['best']['model']}", "--device", job["device"], "--json"]
    again = json.loads(subprocess.run(bench, cwd=folder, check=True, stdout=subprocess.PIPE).stdout)
    before, after, drop = result["baseline"], result["best"], result["drop"]
    return (
        f"| {name} | {code} | {seconds:.0f} s | {result['speedup']:.2f}x | {result['compression']:.1f}x "
        f"| {before['metric']:.2f} to {after['metric']:.2f} "
        f"| {drop['points']:.2f} ({drop['low']:.2f} to {drop['high']:.2f}) "
        f"| {again['latency_ms']['p50'] / after['latency_ms']['p50']:.3f} |"
    )


def demo(seed, folder):
    """What `make demo` does, with this seed for the split, the original's training and the search."""
    started = time.monotonic()
    subprocess.run([sys.executable, DEMO / "prepare.py", f"--seed={seed}", f"--out={folder / 'work'}"], check=True)
    job = yaml.safe_load((DEMO / "job.yaml").read_text()) | {"search": {"seed": seed}}
    return optimize(f"demo, seed {seed}", job, folder, started)


def on_imagenette(name, data, seed, folder):
    job = {"device": {"extends": "cpu"}} | IMAGENETTE_JOBS[name]
    (folder / "device.yaml").write_text(yaml.safe_dump(job["device"]))
    job |= imagenette.job_sections(job["model"], data) | {"device": "device.yaml", "search": {"seed": seed}}
    return optimize(f"{name}, seed {seed}", job, folder, time.monotonic())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=["demo", *IMAGENETTE_JOBS])
    parser.add_argument("data", type=Path, nargs="?", help="Imagenette at 160 px, with train/ and val/")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--work", type=Path, help="where the runs are kept; a new temporary folder unless given")
    arguments = parser.parse_args()
    if arguments.job != "demo" and not arguments.data:
        parser.error("this job needs the Imagenette folder")
    work = (arguments.work or Path(tempfile.mkdtemp(prefix="boardfit-loop-"))).resolve()
    rows = []
    for seed in arguments.seeds:
        folder = work / f"{arguments.job}-{seed}"
        folder.mkdir(parents=True)
        if arguments.job == "demo":
            rows.append(demo(seed, folder))
        else:
            rows.append(on_imagenette(arguments.job, arguments.data.resolve(), seed, folder))
    print("\n| Job | Exit | Time | Faster | Smaller | Score | Drop (95% interval) | `bench` over `result.json` |")
    print("|---" * 8 + "|", *rows, f"\nThe runs are in {work}.", sep="\n")


if __name__ == "__main__":
    main()
