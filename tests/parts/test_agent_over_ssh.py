"""From an SSH login to a measurement, on a real sshd and real runtimes."""

import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from boardfit import devices, graphs
from boardfit.devices.ssh import endpoint, logged_in
from boardfit.spec.measurement import MeasureOptions
from boardfit_core import archive
from tests.checking.networks import convolutions, quantized
from tests.devices.ssh.bundles import another_build
from tests.parts.catalogue import AARCH64, OPENVINO, PYTHON38

BRIEFLY = ("--seconds", "0.2", "--json")


@pytest.fixture
def model(tmp_path):
    return convolutions(tmp_path / "model.onnx")


def succeeded(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def files_of(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path: path.stat().st_mtime for path in files}


def assert_computes_as_the_host(device, model, tolerance=1e-4):
    inputs = graphs.inspect(model).random_inputs()
    (actual,), (expected,) = device.runner(model)([inputs]), graphs.host_runner(model)([inputs])
    assert graphs.compare_outputs(expected, actual).relative < tolerance


def test_install_measure_upgrade_and_stop_on_a_vendors_python_38(board, cli, profile_for, model):
    profile = profile_for(PYTHON38)
    vendors_files = files_of(PYTHON38.path("lib"))
    (board.home / ".bashrc").write_text("printf 'Welcome to the board'\n")

    def agent(verb):
        return succeeded(cli("agent", verb, "--device", profile, "--json"))

    assert agent("status")["installed"] is None
    installed = agent("install")
    assert set(installed["carried"]) == {"grpc", "typing_extensions", "google.protobuf"}
    assert not installed["running"]
    started = agent("start")["agent"]

    result = succeeded(cli("bench", model, "--device", profile, *BRIEFLY))
    assert result["latency_ms"]["p50"] > 0
    assert result["device"]["runtime"]["version"] == "1.19.2"
    assert result["device"]["software"]["python"].startswith("3.8.")
    assert agent("status")["agent"]["pid"] == started["pid"]

    with another_build() as other, logged_in(devices.load_profile(profile)) as session:
        older = session.set_up(start=True).agent
    assert older.build == other != archive.build()
    upgraded = cli("bench", model, "--device", profile, *BRIEFLY)
    assert "Updating the agent" in upgraded.stderr
    assert succeeded(upgraded)["device"]["agent_build"] == archive.build()

    assert not agent("stop")["running"]
    assert not [process for process in board.processes() if "python" in process.name()]
    assert files_of(PYTHON38.path("lib")) == vendors_files


def test_a_first_command_sets_the_agent_up_with_no_port_on_the_network_and_no_secret_on_show(
    board, cli, profile_for, model
):
    profile = profile_for(PYTHON38)
    shown = [cli("bench", model, "--device", profile, *BRIEFLY), cli("doctor", "--device", profile)]
    shown += [cli("agent", "status", "--device", profile, *flag) for flag in ([], ["--json"])]
    assert [done.returncode for done in shown] == [0] * 4
    assert "Installing the agent on board, with grpcio" in shown[0].stderr

    def listening(process):
        return {link.laddr.ip for link in process.net_connections() if link.status == psutil.CONN_LISTEN}

    before = listening(psutil.Process())
    with endpoint(devices.load_profile(profile)) as way:
        assert listening(psutil.Process()) == before
        assert Path(way.address.removeprefix("unix:")).parent.stat().st_mode & 0o077 == 0
        processes = board.processes()
        assert {ip.removeprefix("::ffff:") for process in processes for ip in listening(process)} == {"127.0.0.1"}
        texts = [f"{process.cmdline()} {process.environ()}" for process in processes]
    assert not Path(way.address.removeprefix("unix:")).exists()

    texts += [done.stdout + done.stderr for done in shown]
    texts += [log.read_text() for log in board.folder.rglob("*.log")]
    assert not [text for text in texts if way.token in text]
    token = board.home / ".boardfit/token"
    assert (token.read_text().strip(), token.stat().st_mode & 0o077) == (way.token, 0)


def test_a_session_outlives_a_stalled_link_a_dropped_one_and_a_reboot(board, profile_for, model):
    with devices.connect(devices.load_profile(profile_for(PYTHON38, stall_seconds=5))) as device:
        board.stall_links()
        assert_computes_as_the_host(device, model)
        board.drop_links()
        assert device.measure(model, MeasureOptions.quick()).latency_ms.p90 > 0
        board.power_off()
        board.power_on()
        assert device.measure(model, MeasureOptions.quick()).latency_ms.p90 > 0


def test_a_large_model_and_its_outputs_cross_the_tunnel_intact_on_openvino(board, profile_for, tmp_path):
    model = convolutions(tmp_path / "wide.onnx", channels=320, size=64)
    assert model.stat().st_size > 7e6
    options = {"OpenVINOExecutionProvider": {"device_type": "CPU", "precision": "FP32"}}
    with devices.connect(
        devices.load_profile(profile_for(OPENVINO, "intel-openvino", provider_options=options))
    ) as device:
        result = device.measure(model, MeasureOptions.quick(percentile=50))
        assert_computes_as_the_host(device, model)
    assert (result.provider.active, result.fallback.verdict) == ("OpenVINOExecutionProvider", "none")


def test_a_bundle_copied_by_hand_serves_a_bare_arm_board(board, cli, profile_for, tmp_path, model):
    profile = profile_for(AARCH64)
    bundle = board.home / "agent.pyz"
    assert cli("agent", "bundle", "--device", profile, "--out", bundle).returncode == 0
    by_hand = subprocess.run([AARCH64.python, bundle, "start"], env={"HOME": str(board.home)}, capture_output=True)
    assert by_hand.returncode == 0, by_hand.stderr
    status = succeeded(cli("agent", "status", "--device", profile, "--json"))
    assert status["current"]
    assert {"numpy", "onnxruntime", "grpc"} <= set(status["carried"])

    with devices.connect(devices.load_profile(profile)) as device:
        assert device.info.hardware.architecture == "aarch64"
        assert device.recipe("int8").weight_bits == 8
        assert device.measure(model, MeasureOptions.quick()).fallback.verdict == "none"
        assert_computes_as_the_host(device, quantized(tmp_path / "int8.onnx"), tolerance=0.02)
    assert succeeded(cli("agent", "status", "--device", profile, "--json"))["agent"]["pid"] == status["agent"]["pid"]


def test_a_boards_profile_refuses_this_machine(board, cli, profile_for, model):
    done = cli("bench", model, "--device", profile_for(OPENVINO, "jetson-orin"))
    assert done.returncode == 3
    assert "Jetson Orin" in done.stderr
    assert not done.stdout


def test_an_interpreters_path_stays_a_path(board, cli, profile_for):
    name = "it's my $(touch ran) `env`; é/python"
    profile = profile_for(OPENVINO, python=f"~/{name}")
    missing = cli("agent", "status", "--device", profile)
    assert missing.returncode == 3
    assert f"no Python 3.8 or later at ~/{name}" in missing.stderr

    script = board.home / name
    script.parent.mkdir()
    script.write_text(f'#!/bin/sh\nexec "{OPENVINO.python}" "$@"\n')
    script.chmod(0o755)
    assert succeeded(cli("agent", "status", "--device", profile, "--json"))["python"] == str(OPENVINO.python)


def test_a_server_that_forbids_forwarding_is_named(board, cli, profile_for, model):
    board.power_off()
    board.settings = ("AllowTcpForwarding no",)
    board.power_on()
    done = cli("bench", model, "--device", profile_for(OPENVINO))
    assert done.returncode == 3
    assert "AllowTcpForwarding" in done.stderr


def test_a_new_host_is_confirmed_at_a_terminal_and_refused_without_one(board, cli, profile_for):
    known = board.user_home / ".ssh/known_hosts"
    known.unlink()
    command = ["agent", "status", "--device", profile_for(OPENVINO)]
    assert cli(*command, input="yes\n").returncode == 3

    keyboard, terminal = pty.openpty()
    try:
        os.write(keyboard, b"yes\n")
        done = subprocess.run([sys.executable, "-m", "boardfit.cli", *command], stdin=terminal, stderr=terminal)
        assert b"Trust it?" in os.read(keyboard, 10_000)
    finally:
        os.close(keyboard)
        os.close(terminal)
    assert done.returncode == 0
    assert board.host_key in known.read_text()
