"""Kill `boardfit optimize` at random moments, and resume it until it finishes: python -m benchmarks.kills"""

import argparse
import json
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from boardfit.spec.files import sha256
from tests.search.test_resuming import assert_all_end
from tests.search.tiny import job, make_project, write_job


def attempt(command, folder, seconds, how):
    """Whether the run was stopped, `seconds` after it opened its folder, before it could finish."""
    journal = folder / "journal.json"
    before = journal.exists() and journal.stat().st_mtime_ns
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as host:
        while host.poll() is None and before == (journal.exists() and journal.stat().st_mtime_ns):
            time.sleep(0.02)
        try:
            output = host.communicate(timeout=seconds)[0]
        except subprocess.TimeoutExpired:
            children = psutil.Process(host.pid).children(recursive=True)
            host.send_signal(how)
            output = host.communicate(timeout=60)[0]
            assert "Traceback" not in output, output
            if children:
                assert_all_end(children)
            return not (folder / "result.json").exists()
    assert host.returncode == 0, output
    return False


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--within", type=float, default=6, help="seconds after the run opens its folder")
    arguments, draw = parser.parse_args(), random.Random(0)
    # As a background job, this process and its children would ignore Ctrl-C.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    kills = runs = 0
    last_steps = set()
    with tempfile.TemporaryDirectory() as scratch:
        project = make_project(Path(scratch))
        file = write_job(project / "job.yaml", job(project, {"size_mb": 0.06, "minutes": 3}))
        while kills < arguments.kills:
            runs += 1
            folder, trained = project / f"run-{runs}", set()
            command = [sys.executable, "-m", "boardfit.cli", "optimize", file, "--out", folder]
            signals = [signal.SIGKILL, signal.SIGKILL, signal.SIGINT]
            while attempt(command, folder, draw.uniform(0, arguments.within), draw.choice(signals)):
                kills += 1
                steps = json.loads((folder / "journal.json").read_text())["steps"]
                last_steps.add(next(reversed(steps), "nothing").split("/")[0])
                if "distilled" in steps:
                    trained.add((folder / "candidates/distilled.safetensors").stat().st_mtime_ns)
            result = json.loads((folder / "result.json").read_text())
            assert result["met"]
            assert result["best"]["sha256"] == sha256(folder / "model.onnx")
            assert trained <= {(folder / "candidates/distilled.safetensors").stat().st_mtime_ns}
            print(f"Run {runs} is valid; {kills} kills so far.", flush=True)
    print(f"{kills} kills over {runs} runs, each resumed to a valid result. They came after: {sorted(last_steps)}")


if __name__ == "__main__":
    main()
