from types import SimpleNamespace

import pytest

from boardfit import devices
from boardfit.checking import gate, looks
from tests.checking import networks


@pytest.fixture(scope="package")
def models(tmp_path_factory):
    """`heavy` is about eight times slower than `light`, far past anything that a busy machine could hide."""
    folder = tmp_path_factory.mktemp("models")
    return SimpleNamespace(
        light=networks.convolutions(folder / "light.onnx", 1, channels=32),
        heavy=networks.convolutions(folder / "heavy.onnx", 10, channels=32),
        fused=networks.quantized(folder / "fused.onnx"),
        unfused=networks.quantized(folder / "unfused.onnx", ("unfused", "int8")),
    )


@pytest.fixture(scope="package")
def device():
    with devices.connect(devices.load_profile("cpu")) as connected:
        yield connected


@pytest.fixture(autouse=True)
def short_looks(monkeypatch):
    monkeypatch.setattr(looks, "_LOOK_SECONDS", 0.1)
    monkeypatch.setattr(looks, "_LONG_LOOK_SECONDS", (0.1, 0.1))
    monkeypatch.setattr(looks, "_PAUSE_SECONDS", 0)
    monkeypatch.setattr(gate, "STORED_LOOKS", 2)
