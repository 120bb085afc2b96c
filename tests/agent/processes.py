"""A real agent on loopback, and a link to it that can be cut or stalled."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress

import psutil

from boardfit.devices.client import Client
from boardfit.devices.endpoint import Endpoint
from boardfit.spec.measurement import MeasureOptions
from boardfit.spec.profile import Profile

BRIEF = MeasureOptions.quick(percentile=50, min_seconds=0.02, max_seconds=0.02, max_warmup_seconds=0, placement=False)


def lasting(seconds):
    return BRIEF.model_copy(update={"min_seconds": seconds, "max_seconds": seconds})


def until(condition, seconds=60):
    # Counted in steps, so that a machine which is suspended meanwhile does not fail the test.
    for _ in range(seconds * 100):
        if found := condition():
            return found
        time.sleep(0.01)
    raise AssertionError("The condition never held.")


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Agent:
    def __init__(self, home, *arguments, launcher=(sys.executable, "-m", "boardfit_agent"), environment=None):
        self.home, self.port = home, 0
        self._command = [*launcher, "--home", home, *arguments]
        self._environment = {**os.environ, **(environment or {})}
        self.start()

    def start(self):
        """On the port that it had before."""
        command = [*map(str, self._command), "--listen", f"127.0.0.1:{self.port}"]
        self.process = psutil.Popen(command, stdout=subprocess.PIPE, env=self._environment)
        with self.process.stdout as output:
            self.port = json.loads(output.readline())["port"]

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with suppress(psutil.NoSuchProcess):
            self.process.terminate()
            self.process.wait(30)

    @property
    def token(self):
        return (self.home / "token").read_text().strip()

    def profile(self, port=None, **changes):
        address = f"127.0.0.1:{port or self.port}"
        return Profile(
            **{"name": "bench", "address": address, "token_file": self.home / "token", "threads": 1} | changes
        )

    def client(self, token=None):
        return Client(Endpoint(f"127.0.0.1:{self.port}", token or self.token), "bench", 60)

    def workers(self):
        return self.process.children()

    def busy_worker(self):
        """Waits for a worker that is timing a model. By then it has written two kernel settings and four replies."""

        def busy():
            with suppress(psutil.Error):
                for worker in self.workers():
                    if any(self.home.glob("scratch/*/model")) and worker.io_counters().write_count >= 6:
                        return worker
            return None

        return until(busy)


class Relay:
    """Passes TCP on to a port. Once `after_bytes` have gone up, it calls `fault` once."""

    def __init__(self, port):
        self._port, self._sockets, self._stalled = port, [], set()
        self.after_bytes, self.fault, self.sent_bytes = None, None, 0
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._sockets.append(self._listener)
        self.drop()
        for each in self._sockets:
            each.close()

    def drop(self):
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def stall(self):
        """The connections stay open, and carry nothing more but for their closing."""
        self._stalled.update(self._sockets)

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                try:
                    far = socket.create_connection(("127.0.0.1", self._port))
                except OSError:
                    near.close()
                    continue
                self._sockets += [near, far]
                for ends in ((near, far, True), (far, near, False)):
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink, upward):
        with suppress(OSError):
            while data := source.recv(65536):
                self.sent_bytes += len(data) * upward
                if upward and self.after_bytes is not None and self.sent_bytes > self.after_bytes:
                    self.after_bytes = None
                    self.fault()
                if source not in self._stalled:
                    sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
