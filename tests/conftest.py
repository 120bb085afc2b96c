import os
import signal
import socket
import subprocess
import sys

import pytest
from hypothesis import settings

import boardfit  # noqa: F401  Before any test imports onnxruntime, since this turns its telemetry off.

# The tests run side by side on tiny models, where threads would only wait for one another.
os.environ.setdefault("OMP_NUM_THREADS", "1")

# A shell's background job ignores Ctrl-C, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BOARDFIT_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("HF_HUB_OFFLINE", "1")
        yield


@pytest.fixture(scope="session")
def cli():
    """Runs `boardfit` as a user does, in a process of its own."""

    def run(*arguments, **options):
        command = [sys.executable, "-m", "boardfit.cli", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def torchrun():
    """Runs a script or a module as two ranks on loopback."""

    def run(*arguments, **options):
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            meeting = ["--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"]
        command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *meeting, *map(str, arguments)]
        environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
        return subprocess.run(command, capture_output=True, text=True, timeout=600, env=environment, **options)

    return run
