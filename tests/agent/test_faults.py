"""Each fault gets a message that names its cause, and the agent serves the next request."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from contextvars import copy_context

import numpy as np
import psutil
import pytest

from boardfit import DeviceError, devices
from boardfit.devices.client import Blob, Client
from boardfit.devices.endpoint import Endpoint
from boardfit.spec import events
from boardfit.spec.files import sha256
from boardfit_agent import server, service
from boardfit_agent.store import Store
from boardfit_core.failures import ModelFailed
from tests.agent import graphs
from tests.agent.processes import BRIEF, Agent, Relay, is_gone, lasting, until


@pytest.fixture
def later():
    """Starts a call in another thread, with this one's listeners."""
    with ThreadPoolExecutor(1) as pool:
        yield lambda *call: pool.submit(copy_context().run, *call)


def losses(heard):
    return sum(isinstance(event, events.Caution) and "was lost" in event.text for event in heard)


def is_clean(agent):
    return not agent.workers() and not any((agent.home / "scratch").iterdir())


def test_a_runtime_that_crashes_is_reported_with_its_signal(agent, device, small, later):
    measuring = later(device.measure, small, lasting(60))
    agent.busy_worker().send_signal(signal.SIGSEGV)

    with pytest.raises(ModelFailed, match=r"ended by SIGSEGV while .* small\.onnx"):
        measuring.result()
    assert device.measure(small, BRIEF).samples >= 11


def test_a_model_that_hangs_is_stopped_at_its_deadline_with_heartbeats_meanwhile(agent, tmp_path, heard):
    with devices.connect(agent.profile(build_minutes=1.2 / 60)) as device, pytest.raises(ModelFailed) as failure:
        device.measure(graphs.endless(tmp_path / "endless.onnx"), BRIEF)

    assert "endless.onnx after 1 s" in failure.value.fact and "build_minutes" in failure.value.remedy
    assert any("endless.onnx" in getattr(event, "detail", "") for event in heard)
    until(lambda: is_clean(agent))


def test_a_model_that_eats_memory_is_stopped(agent, tmp_path):
    with devices.connect(agent.profile(memory_limit_mb=200)) as device, pytest.raises(ModelFailed, match="over 200 MB"):
        device.measure(graphs.glutton(tmp_path / "glutton.onnx", 400), BRIEF)


def test_a_model_that_does_not_load_gets_the_runtimes_reason(device, tmp_path):
    with pytest.raises(ModelFailed, match=r"loading odd\.onnx(.|\n)*NoSuchOperator"):
        device.measure(graphs.convolutions(tmp_path / "odd.onnx", between="NoSuchOperator"), BRIEF)


def test_a_runtime_that_aborts_on_import_leaves_the_agent_to_tell_of_it(tmp_path):
    (tmp_path / "onnxruntime.py").write_text("import os\nos.write(2, b'cpuinfo is unreadable')\nos.abort()\n")
    with Agent(tmp_path / "home", environment={"PYTHONPATH": str(tmp_path)}) as agent:
        with pytest.raises(DeviceError, match=r"SIGABRT(.|\n)*cpuinfo is unreadable"), devices.connect(agent.profile()):
            pass
        assert agent.process.poll() is None


def test_a_full_disk_is_named_and_leaves_no_part_of_the_file(tmp_path, small):
    launcher = ("sh", "-c", 'ulimit -f 1000; exec "$@"', "sh", sys.executable, "-m", "boardfit_agent")
    with Agent(tmp_path / "home", launcher=launcher) as agent, devices.connect(agent.profile()) as device:
        with pytest.raises(DeviceError, match="disk is full"):
            device.measure(graphs.matrix(tmp_path / "big.onnx", 2), BRIEF)
        assert is_clean(agent) and not any((agent.home / "files").iterdir())
        assert device.measure(small, BRIEF).samples >= 11


@pytest.mark.parametrize("fault", ["drop", "stall"])
def test_an_upload_and_a_timing_both_survive_a_link_that_fails(agent, tmp_path, heard, later, fault):
    path = graphs.matrix(tmp_path / "big.onnx", 5, seed=len(fault))
    with Relay(agent.port) as relay, devices.connect(agent.profile(relay.port, stall_seconds=2.5)) as device:
        relay.fault, relay.after_bytes = getattr(relay, fault), 2_000_000
        measuring = later(device.measure, path, lasting(0.8))
        interrupted = agent.busy_worker()
        relay.fault()
        measurement = measuring.result()

    assert losses(heard) >= 2 and is_gone(interrupted)
    assert measurement.sha256 == sha256(agent.home / "files" / sha256(path))
    until(lambda: is_clean(agent))


def test_an_upload_that_stalls_for_good_gives_up_its_turn(tmp_path, monkeypatch):
    monkeypatch.setattr(service, "_UPLOAD_STALL_S", 0.5)
    released = threading.Event()

    class Stalling(Blob):
        def chunks(self):
            yield next(super().chunks())
            released.wait()

    token = "t" * 16
    running, port = server.start(service.Service(tmp_path, Store(tmp_path, 99, 99)), "127.0.0.1:0", token, None)
    try:
        with closing(Client(Endpoint(f"127.0.0.1:{port}", token), "bench", 60)) as client:
            with pytest.raises(DeviceError, match="An upload stalled"):
                client.send([Stalling.of(b"never")])
            monkeypatch.undo()
            client.send([Blob.of(b"next")])
    finally:
        released.set()
        running.stop(None).wait()

    assert [path.read_bytes() for path in (tmp_path / "files").iterdir()] == [b"next"]


def test_work_goes_on_when_a_killed_agent_comes_back_and_ends_when_it_does_not(tmp_path, heard, later):
    path = graphs.matrix(tmp_path / "big.onnx", 5)
    with Agent(tmp_path / "home") as agent, Relay(agent.port) as relay:
        with devices.connect(agent.profile(relay.port)) as device:
            relay.fault, relay.after_bytes = agent.kill, 2_000_000
            measuring = later(device.measure, path, lasting(0.8))
            until(lambda: losses(heard))
            agent.start()
            orphan = agent.busy_worker()
            agent.kill()
            agent.start()
            assert measuring.result().samples >= 11
            assert is_gone(orphan) and is_clean(agent)

        with devices.connect(agent.profile(reconnect_seconds=0.3)) as device:
            agent.kill()
            for _ in range(2):
                with pytest.raises(DeviceError, match=r"did not come back in 0\.3 s"):
                    device.measure(path, BRIEF)


def test_a_stream_of_batches_goes_on_after_its_local_agent_is_killed(tmp_path):
    batches = [(np.full((2, 4), value, np.float32),) for value in range(3)]
    others = set(psutil.Process().children())
    with devices.connect("cpu") as device:
        stream = device.runner(graphs.doubler(tmp_path / "double.onnx"))(batches)
        outputs = [next(stream)]
        (own,) = set(psutil.Process().children()) - others
        own.kill()
        outputs += stream

    assert [batch[0][0, 0] for batch in outputs] == [0, 2, 4]
    assert set(psutil.Process().children()) <= others


HOST = """
import multiprocessing, sys, time
import numpy as np
from boardfit import devices

with devices.connect("cpu") as device:
    def batches():
        for value in range(3):
            # As a DataLoader does, with the channel open and a call in flight.
            with multiprocessing.get_context("fork").Pool(2) as pool:
                yield (np.array([pool.map(float, [value] * 4)], np.float32),)
    print([float(outputs[0].sum()) for outputs in device.runner(sys.argv[1])(batches())], flush=True)
    device.measure(sys.argv[2])
"""


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_a_host_may_fork_behind_a_proxy_and_leaves_nothing_when_it_is_killed(tmp_path, ending):
    models = graphs.doubler(tmp_path / "double.onnx"), graphs.endless(tmp_path / "endless.onnx")
    proxies = dict.fromkeys(["grpc_proxy", "http_proxy", "https_proxy"], "http://proxy.invalid:1") | {"no_proxy": ""}
    with psutil.Popen(
        [sys.executable, "-c", HOST, *models],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | proxies,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as host:
        try:
            assert host.stdout.readline() == b"[0.0, 8.0, 16.0]\n"
            (agent,) = host.children()

            def hung_worker():
                return next((w for w in agent.children() if not is_gone(w) and w.cpu_times().user > 0.3), None)

            worker = until(hung_worker)
        finally:
            host.send_signal(ending)

    until(lambda: is_gone(agent) and is_gone(worker))
