"""Rockchip's real toolkit and simulator. Where a board is needed, RKNNLite is the fake."""

import json

import onnx
import pytest

import boardfit
from boardfit import devices, graphs, quantization
from boardfit.devices import rknn
from boardfit.devices.rknn import conversion
from boardfit.devices.rknn.header import read_header
from boardfit.spec import events
from boardfit.spec.files import sha256
from boardfit.spec.measurement import MeasureOptions
from boardfit_core.errors import DeviceError
from tests.devices.rknn.board import Board
from tests.graphs.small import chain, images, saved
from tests.parts.catalogue import RKNN
from tests.search.tiny import job, make_project, write_job


@pytest.fixture(autouse=True)
def toolkit(monkeypatch):
    monkeypatch.setenv("BOARDFIT_RKNN_PYTHON", str(RKNN.python))


@pytest.fixture
def rock(tmp_path, monkeypatch):
    return Board.set_up(tmp_path / "board", monkeypatch)


def test_with_no_board_there_are_outputs_and_placement_but_no_latency(cli, tmp_path):
    folder = tmp_path / "modèles à tester"
    folder.mkdir()
    model = saved(chain("batch", "Sin"), folder / "m.onnx", save_as_external_data=True, size_threshold=0)
    before = set(folder.iterdir())
    found = json.loads(cli("rknn", "simulate", model, "--json", cwd=folder).stdout)
    assert (found["simulated"], found["latency_ms"], found["fps"]) == (True, None, None)
    assert 0 < found["outputs"]["error"] < 0.01
    assert (found["fallback"]["verdict"], found["fallback"]["source"]) == ("partial", "converter")
    assert [(node["name"], node["provider"]) for node in found["fallback"]["nodes"]] == [("body.0.act/Sin", "CPU")]
    assert set(folder.iterdir()) == before


def test_a_qdq_file_runs_in_int8_with_its_own_ranges(tmp_path):
    profile, quantized = devices.load_profile("rk3588"), tmp_path / "int8.onnx"
    calibration = [images(1, seed) for seed in range(8)]
    quantization.convert(saved(chain(), tmp_path / "float.onnx"), quantized, rknn.recipe_for("int8"), calibration)
    # Far outside the calibrated range, only the same ranges clip alike.
    batch = (images(3)[0] * 4,)
    with rknn.simulator(profile, quantized) as run:
        simulated = next(run([batch]))
    assert graphs.compare_outputs(next(graphs.host_runner(quantized)([batch])), simulated).relative < 0.02
    assert graphs.compare_outputs(next(graphs.host_runner(chain())([batch])), simulated).relative > 0.2

    converted = rknn.convert(profile, quantized)
    assert (converted.fallback.verdict, converted.fallback.int8.nodes) == ("none", ())
    header = read_header(tmp_path / "int8.rknn")
    assert (header.toolkit, header.chips, header.precision) == ("2.5.0", ("rk3588",), "int8")
    assert header.inputs == graphs.inspect(quantized).inputs


def test_an_onnx_file_is_converted_once_for_each_content_and_delivered_as_rknn(rock, tmp_path):
    model, heard = saved(chain(width=16), tmp_path / "m.onnx"), []
    options = MeasureOptions.quick(compare_outputs=True)
    with devices.connect(rock.profile()) as device, events.listening(heard.append):
        delivered = device.deployable(model)
        assert delivered == tmp_path / "m.rknn"
        rock.computes(delivered, model)
        for path in (model, delivered):
            measured = device.measure(path, options)
            assert (measured.size_bytes, measured.precision) == (delivered.stat().st_size, "fp16")
            assert (measured.fallback.verdict, measured.fallback.source) == ("none", "converter")
            assert measured.outputs.agrees

        first = delivered.read_bytes()
        saved(chain(width=16, spoil="head"), model)
        assert device.package(model).path.read_bytes() != first
    assert delivered.read_bytes() == first
    assert sum("Converting" in getattr(event, "text", "") for event in heard) == 2


def test_a_library_older_than_the_toolkit_is_named_before_any_conversion(rock):
    rock.install_library("2.3.2")
    with devices.connect(rock.profile()) as device, pytest.raises(DeviceError) as caught:
        device.recipes()
    assert "librknnrt 2.3.2, older than this machine's rknn-toolkit2 2.5.0" in caught.value.fact
    assert "boardfit rknn setup --version 2.3.2" in caught.value.remedy


def test_a_failed_conversion_gives_the_toolkits_reason(cli, tmp_path):
    model = chain()
    model.graph.node[3].CopyFrom(onnx.helper.make_node("Frobnicate", ["body.0/Conv_out"], ["body.0.act/out"]))
    done = cli("rknn", "convert", saved(model, tmp_path / "m.onnx"))
    assert done.returncode == 3
    assert "Frobnicate" in done.stderr
    assert not (tmp_path / "m.rknn").exists()


def test_optimize_delivers_the_rknn_file_that_it_measured(rock, tmp_path, monkeypatch):
    def convert(path, *arguments, real=conversion.convert):
        converted = real(path, *arguments)
        rock.computes(converted.path, path)
        return converted

    monkeypatch.setattr(conversion, "convert", convert)
    profile = write_job(tmp_path / "rock.yaml", rock.profile(channel_multiple=32).model_dump(mode="json"))
    settings = job(make_project(tmp_path), {"size_mb": 0.15, "minutes": 10}, device=str(profile))
    assert boardfit.optimize(settings, out=tmp_path / "run").met

    best = json.loads((tmp_path / "run" / "result.json").read_text())["best"]
    delivered = tmp_path / "run" / "model.rknn"
    assert (best["sha256"], best["precision"], best["provider"]["active"]) == (sha256(delivered), "int8", "NPU")
    assert best["size_bytes"] == delivered.stat().st_size <= 150_000
    assert conversion.source_of(delivered, conversion.record_of(delivered)) == delivered.with_suffix(".onnx")
