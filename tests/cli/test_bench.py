import json

import pytest

from boardfit import InputError
from boardfit.cli.options import parse_shapes
from tests.agent import graphs


@pytest.fixture
def model(tmp_path):
    return graphs.convolutions(tmp_path / "[red]model.onnx")


def test_bench_prints_one_json_document_with_the_promised_fields(cli, model):
    done = cli("bench", model, "--device", "cpu", "--json", "--seconds", "0.05", "--percentile", "90")

    result = json.loads(done.stdout)
    assert done.returncode == 0 and result["format"] == 1 and result["size_bytes"] == model.stat().st_size
    assert 0 < result["latency_ms"]["p50"] <= result["latency_ms"]["p90"] and result["samples"] >= 64
    assert result["provider"]["requested"] == result["provider"]["active"] == "CPUExecutionProvider"
    assert (result["fallback"]["verdict"], result["fallback"]["nodes"]) == ("none", [])
    assert result["outputs"]["agrees"]


def test_bench_labels_a_fallback_and_keeps_its_results_when_another_device_is_refused(cli, model):
    page = model.with_name("page.html")
    done = cli("bench", model, "--device", "raspberry-pi-5", "--device", "cuda", "--soak", "0.002", "--html", page)

    (row,) = [line for line in done.stdout.splitlines() if line.startswith(" [red]model.onnx")]
    assert "CPU (FELL BACK from CUDA)" in row and "These figures are not CUDA's" in done.stderr
    assert "+0.0%" in done.stdout and "did not load" in page.read_text()
    assert done.returncode == 3 and "is for a Raspberry Pi 5, and this machine is not one" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["absent.onnx"], "is not a file"), (["--soak", "2000"], "at most 24 hours"), (["-d", "cpux"], "mean `cpu`")],
)
def test_bad_input_exits_2_at_once(cli, model, arguments, message):
    done = cli("bench", model, *arguments)
    assert (done.returncode, done.stdout) == (2, "") and message in done.stderr


def test_shapes_are_read_as_people_write_them():
    assert parse_shapes(["1x3X8", "input:0=[1, 3]", "a=b=2,2"]) == {"": (1, 3, 8), "input:0": (1, 3), "a=b": (2, 2)}
    with pytest.raises(InputError, match="not a shape"):
        parse_shapes(["1x0x3"])


def test_doctor_tells_a_usable_profile_from_one_whose_provider_or_python_is_missing(cli, tmp_path):
    (tmp_path / "bare.yaml").write_text("python: /bin/false\n")
    done = cli("doctor", "--json", "-d", "cpu", "-d", "cuda", "-d", tmp_path / "bare.yaml")

    cpu, cuda, bare = json.loads(done.stdout)
    assert (done.returncode, cpu["usable"], cuda["usable"], bare["usable"]) == (3, True, False, False)
    (problem,) = [finding for finding in cuda["findings"] if finding["state"] == "problem"]
    assert problem["fact"] == "CUDAExecutionProvider does not load." and "onnxruntime-gpu" in problem["remedy"]
    assert "did not start under /bin/false" in bare["findings"][0]["fact"]


def test_devices_lists_the_shipped_profiles(cli):
    names = [profile["name"] for profile in json.loads(cli("devices", "--json").stdout)]
    boards = ["jetson-orin", "jetson-xavier", "raspberry-pi-5", "rk3588", "rk3588-cpu"]
    assert names == ["cpu", "cuda", "intel-openvino", *boards]
