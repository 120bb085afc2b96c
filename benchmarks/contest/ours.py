"""boardfit's side: the command as a user types it, with nothing remembered from other runs, timed from outside."""

import json
import shutil
import subprocess
import time

import yaml

from benchmarks import imagenette
from benchmarks.contest.arena import Point
from benchmarks.loop import BOARDFIT


def run(arena, work, speedup, *, side="boardfit", seconds=None, seed=0, **search):
    in_full, seconds = seconds is None, seconds or arena.seconds
    rest = f"x in {seconds:.0f} s, seed {seed}"
    # Aims come from timings, which differ a little when a stopped contest is taken up again.
    finished = (work / arena.name).glob(f"{side}, aimed at *{rest}/seconds")
    aims = [float(path.parent.name.removesuffix(rest).split()[-1]) for path in finished]
    speedup = next((aim for aim in aims if abs(aim / speedup - 1) < 0.04), speedup)
    label = f"aimed at {speedup:.1f}{rest}"
    folder = work / arena.name / f"{side}, {label}"
    if not (folder / "seconds").exists():
        # A run that resumed would be charged only the rest of its time.
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        # The accuracy is what the contest reads, so its budget is left wide open.
        budget = {"speedup": round(speedup, 1), "accuracy_drop": 100, "minutes": seconds / 60}
        search |= {"seed": seed, "remember": False}
        job = arena.settings | {"device": "device.yaml", "budget": budget, "search": search}
        # As the expert's files are INT8, and the stock model's are in both precisions.
        precisions = ["int8", "fp32"] if "students" in search else ["int8"]
        (folder / "device.yaml").write_text(yaml.safe_dump({"extends": "cpu", "precisions": precisions}))
        (folder / "job.yaml").write_text(yaml.safe_dump(job))
        started = time.monotonic()
        done = subprocess.run([*BOARDFIT, "optimize", "job.yaml", "--out", "run"], cwd=folder)
        if done.returncode not in (0, 1):
            raise SystemExit(done.returncode)
        (folder / "seconds").write_text(str(time.monotonic() - started))
    result = json.loads((folder / "run/result.json").read_text())
    size, file = result["stages"][-1]["input_size"] or imagenette.SIZE, folder / "run" / result["best"]["model"]
    probes = sum(row["metric"] is None and row["precision"] == "int8" for row in result["iterations"])
    label += f", {probes} INT8 probes"
    took, aim = float((folder / "seconds").read_text()), round(speedup, 1) if in_full else None
    return Point(side, label, file, size, took, result["best"]["metric"], aim=aim)
