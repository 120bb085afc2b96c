"""Many measurements on one agent: its memory, handles, threads and disk must stay flat. Exits 1 if they do not.

python -m benchmarks.agent_endurance [--count N]

Every model is new, so the store has to drop old ones. One in ten fails to load, and one in ten is also run.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

from boardfit import devices
from boardfit_core.failures import ModelFailed
from tests.agent import graphs
from tests.agent.processes import BRIEF, Agent, until

STORE_MB = 5
GROWTH_ALLOWED = {"resident MB": 3, "handles": 2, "threads": 4, "disk MB": 0.5}


def use(device, path, index):
    broken = index % 10 == 3
    graphs.convolutions(path, channels=64, seed=index, between="NoSuchOperator" if broken else None)
    try:
        device.measure(path, BRIEF.model_copy(update={"placement": True}))
    except ModelFailed:
        if not broken:
            raise
    if index % 10 == 6:
        list(device.runner(path)([(np.ones((2, 3, 16, 16), np.float32),)]))


def footprint(agent):
    until(lambda: not agent.workers() and not any((agent.home / "scratch").iterdir()))
    return {
        "resident MB": agent.process.memory_info().rss / 1e6,
        "handles": agent.process.num_fds(),
        "threads": agent.process.num_threads(),
        "disk MB": sum(path.stat().st_size for path in agent.home.rglob("*") if path.is_file()) / 1e6,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000)
    count = parser.parse_args().count
    rows = []
    print("measurements", *GROWTH_ALLOWED, sep=" | ")
    with (
        tempfile.TemporaryDirectory() as scratch,
        Agent(Path(scratch, "home"), "--max-store-mb", STORE_MB) as agent,
        devices.connect(agent.profile(stall_seconds=600)) as device,
    ):
        for index in range(1, count + 1):
            use(device, Path(scratch, "model.onnx"), index)
            if index % max(count // 10, 1) == 0:
                rows.append(footprint(agent))
                print(index, *(f"{value:.4g}" for value in rows[-1].values()), sep=" | ", flush=True)
    grown = [name for name, allowed in GROWTH_ALLOWED.items() if rows[-1][name] - rows[0][name] > allowed]
    print(f"Grew: {', '.join(grown)}" if grown else "Flat.")
    sys.exit(bool(grown))


if __name__ == "__main__":
    main()
