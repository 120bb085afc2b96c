"""`boardfit check` on runtimes that really fall back."""

import json

import pytest

from tests.checking import networks
from tests.parts.catalogue import CUDA, OPENVINO, RKNN


@pytest.fixture
def check(cli, tmp_path):
    def run(model, profile, *arguments):
        (tmp_path / "device.yaml").write_text(profile)
        done = cli("check", model, "--device", tmp_path / "device.yaml", "--json", *arguments)
        result = json.loads(done.stdout)
        failures = [" ".join([f["summary"], *f["details"]]) for f in result["findings"] if f["status"] == "fail"]
        return done.returncode, result, " ".join(failures)

    return run


@pytest.fixture
def model(tmp_path):
    return lambda between=None: networks.convolutions(tmp_path / f"{between}.onnx", 4, channels=32, between=between)


def openvino(more=""):
    return f"extends: intel-openvino\npython: {OPENVINO.python}\nthreads: 1\n{more}"


def test_cuda_on_a_machine_without_it_fails_with_the_loaders_reason(check, model):
    code, result, said = check(model(), f"extends: cuda\npython: {CUDA.python}")
    assert (code, result["fallback"]["verdict"], result["provider"]["active"]) == (1, "total", "CPUExecutionProvider")
    assert "CUDAExecutionProvider did not load" in said
    assert "cannot open shared object file" in said or "CUDA failure" in said
    assert check(model(), f"extends: cpu\npython: {CUDA.python}")[0] == 0


def test_hardmax_under_openvino_fails_and_its_twin_passes(check, model):
    code, result, said = check(model("Hardmax"), openvino())
    assert (code, result["fallback"]["verdict"]) == (1, "partial")
    assert "odd (Hardmax) on CPU" in said
    assert 0 < result["fallback"]["time_share"] < 1
    code, result, _ = check(model(), openvino())
    assert (code, result["fallback"]["verdict"]) == (0, "none")


def test_a_baseline_accepts_a_fallen_node_and_never_a_lost_provider(check, model, tmp_path):
    fallen, baseline = model("Hardmax"), tmp_path / "baseline.json"
    assert check(fallen, openvino(), "--save-baseline", baseline)[0] == 0
    assert check(fallen, openvino(), "--baseline", baseline, "--tolerance", 1000)[0] == 0
    code, result, said = check(fallen, "extends: intel-openvino", "--baseline", baseline)
    assert (code, "It did load when the baseline was saved." in said) == (1, True)
    assert any(change.startswith("onnxruntime: 1.24") for change in result["changes"])


@pytest.mark.parametrize(("operator", "expected"), [("Sin", 1), ("Erf", 1), ("Relu", 0)])
def test_rknns_converter_shows_what_leaves_the_npu(check, model, monkeypatch, operator, expected):
    monkeypatch.setenv("BOARDFIT_RKNN_PYTHON", str(RKNN.python))
    code, result, said = check(model(operator), "extends: rk3588")
    assert (code, result["fallback"]["source"], result["latency_ms"]) == (expected, "converter", None)
    assert (f"({operator}) on CPU" in said and "not from the board" in said) == bool(expected)


@pytest.mark.parametrize(("layers", "expected"), [(("unfused", "int8"), 1), (("int8", "int8"), 0)])
def test_int8_convolutions_that_did_not_fuse_fail(check, tmp_path, layers, expected):
    code, _, said = check(networks.quantized(tmp_path / "int8.onnx", layers), "extends: cpu")
    assert (code, "ran in float" in said) == (expected, bool(expected))
