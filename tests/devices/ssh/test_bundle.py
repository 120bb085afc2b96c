"""The bundle, run by hand as on a board."""

import json
import os
import socket
import subprocess
import sys
import time
import venv
import zipfile
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from boardfit.devices import load_profile
from boardfit.devices.ssh.bundle import pack, stated_platform
from boardfit_agent.launcher.commands import REPLY
from boardfit_agent.launcher.packages import Platform, this_platform
from boardfit_core import archive
from boardfit_core.errors import InputError
from tests.devices.ssh.bundles import another_build


class Bundle:
    def __init__(self, path, wheels=(), platform=None):
        self.path = path
        self.environment = {**os.environ, "HOME": str(path.parent)}
        with path.open("wb") as file:
            pack(file, wheels, platform or this_platform())

    def by_hand(self, *words, python=sys.executable):
        return subprocess.run([python, self.path, *words], env=self.environment, capture_output=True, text=True)

    def __call__(self, *words, python=sys.executable):
        return json.loads(self.by_hand(*words, "--reply", python=python).stdout.partition(REPLY)[2])


@pytest.fixture
def bundle(tmp_path):
    made = Bundle(tmp_path / "agent.pyz")
    yield made
    made("stop", "--force")


@pytest.fixture
def bare(tmp_path):
    """An interpreter with no packages, and the folder where its own would go."""
    venv.create(tmp_path / "venv", symlinks=True)
    return tmp_path / "venv/bin/python", next(tmp_path.glob("venv/lib/*/site-packages"))


def put(site, module, distribution, version):
    (site / module).mkdir(parents=True)
    (site / module / "__init__.py").touch()
    (site / f"{distribution}-{version}.dist-info").mkdir()
    (site / f"{distribution}-{version}.dist-info/METADATA").write_text(f"Name: {distribution}\nVersion: {version}\n")


def wheel(folder, distribution, module):
    path = folder / f"{distribution}-99-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as file:
        file.writestr(f"{module}/__init__.py", "carried = True")
    return path


def test_a_vendors_runtime_and_its_old_numpy_are_used_while_an_old_protobuf_is_passed_over(tmp_path, bare):
    python, site = bare
    put(site, "numpy", "numpy", "1.17.4")
    put(site, "onnxruntime", "onnxruntime_gpu", "1.15.1")
    put(site, "google/protobuf", "protobuf", "3.6.1")
    (site / "google/__init__.py").touch()
    offered = {"numpy": "numpy", "onnxruntime": "onnxruntime", "protobuf": "google/protobuf"}
    status = Bundle(tmp_path / "b.pyz", [wheel(tmp_path, *pair) for pair in offered.items()])("install", python=python)
    assert list(status["carried"]) == ["google.protobuf"]
    path = {"PYTHONPATH": str(next(tmp_path.glob(".boardfit/*/*/packages/google.protobuf")))}
    subprocess.run([python, "-c", "from google.protobuf import carried"], env=path, check=True)


def test_a_runtime_that_the_board_gains_later_ousts_the_carried_one(tmp_path, bare):
    python, site = bare
    bundle = Bundle(tmp_path / "b.pyz", [wheel(tmp_path, "onnxruntime", "onnxruntime")])
    assert list(bundle("install", python=python)["carried"]) == ["onnxruntime"]
    put(site, "onnxruntime", "onnxruntime_gpu", "1.17.0")
    assert not bundle("status", python=python)["current"]
    assert bundle("install", python=python)["carried"] == {}
    assert not list(tmp_path.glob(".boardfit/**/onnxruntime"))


def test_a_bundle_for_another_board_says_how_to_make_the_right_one(tmp_path, bare):
    here = this_platform()
    bundle = Bundle(tmp_path / "b.pyz", [wheel(tmp_path, "numpy", "numpy")], replace(here, machine="riscv64"))
    done = bundle.by_hand("install", python=bare[0])
    assert done.returncode == 3
    assert f"--python-version {here.python} --machine {here.machine}" in done.stderr


def test_an_agent_that_cannot_start_is_quoted(bundle, bare):
    assert "No module named" in bundle("start", python=bare[0])["error"]["cause"]


def test_starting_twice_at_once_gives_one_agent_and_a_killed_one_is_not_believed_alive(bundle):
    command = [sys.executable, bundle.path, "start", "--reply"]
    starters = [subprocess.Popen(command, env=bundle.environment, stdout=subprocess.PIPE, text=True) for _ in "ab"]
    first, second = (json.loads(starter.communicate()[0].partition(REPLY)[2]) for starter in starters)
    assert first["agent"]["pid"] == second["agent"]["pid"]
    assert first["token"] not in bundle.by_hand("status").stdout

    agent = psutil.Process(first["agent"]["pid"])
    agent.kill()
    while bundle("status")["agent"]:
        time.sleep(0.05)
    assert bundle("start")["agent"]["pid"] != agent.pid


def test_an_agent_in_use_is_neither_replaced_nor_stopped_unless_forced(bundle, tmp_path):
    with another_build() as old_build:
        old = Bundle(tmp_path / "old.pyz")("start")["agent"]
    with socket.create_connection(("127.0.0.1", old["port"])):
        assert "another command is using it" in bundle("start")["error"]["fact"]
        assert "--force" in bundle("stop")["error"]["remedy"]
        assert bundle("status")["agent"] == {**old, "build": old_build, "clients": 1}
        assert bundle("stop", "--force")["agent"] is None
    assert bundle("start")["agent"]["build"] == archive.build()
    assert [path.name for path in tmp_path.glob(".boardfit/*/*/*.zip")] == [f"agent-{archive.build()}.zip"]


def test_an_agent_run_as_a_service_is_found_and_left_to_its_owner(bundle, tmp_path):
    command = [sys.executable, bundle.path, "serve", "--token-file", "elsewhere"]
    with subprocess.Popen(command, env=bundle.environment, cwd=tmp_path) as service:
        try:
            while not (status := bundle("status"))["agent"]:
                assert service.poll() is None
            assert status["agent"]["pid"] == bundle("start")["agent"]["pid"] == service.pid
            assert status["token"] == Path(tmp_path / "elsewhere").read_text().strip()
            with another_build():
                assert "runs as a service" in Bundle(tmp_path / "other.pyz")("start")["error"]["fact"]
        finally:
            service.terminate()
    assert service.returncode == 0


def test_a_board_that_cannot_be_asked_needs_its_python_stated():
    assert stated_platform(load_profile("rk3588"), "3.10", None, None) == Platform("3.10", "aarch64", "2.31")
    assert stated_platform(load_profile("cpu"), None, None, None) == this_platform()
    for python in (None, "3.6", "three"):
        with pytest.raises(InputError, match="python3 -V"):
            stated_platform(load_profile("rk3588"), python, None, None)
