import numpy as np
import pytest

from boardfit import devices, graphs
from boardfit.spec import events
from boardfit.spec.measurement import MeasureOptions
from boardfit_core.errors import DeviceError, InputError
from boardfit_core.failures import ModelFailed
from tests.devices.rknn.board import TABLE, Board, rknn_bytes
from tests.graphs.small import chain, images, saved

BRIEF = {"min_seconds": 0, "max_seconds": 0.05, "throughput_seconds": 0.1, "max_warmup_seconds": 0.05}


@pytest.fixture
def board(tmp_path, monkeypatch):
    monkeypatch.delenv("BOARDFIT_RKNN_PYTHON", raising=False)
    return Board.set_up(tmp_path / "board", monkeypatch)


@pytest.fixture
def model(board, tmp_path):
    (tmp_path / "m.rknn").write_bytes(rknn_bytes())
    board.computes(tmp_path / "m.rknn", saved(chain(activation="Sin"), tmp_path / "source.onnx"))
    return tmp_path / "m.rknn"


def test_a_rknn_file_is_run_timed_and_judged_by_the_boards_own_log(board, model):
    with devices.connect(board.profile()) as device:
        assert device.info.runtime.version == "2.5.0"
        (actual,) = next(device.runner(model)([images(3)]))
        np.testing.assert_allclose(actual, next(graphs.host_runner(chain(activation="Sin"))([images(3)]))[0], atol=1e-5)

        assert device.measure(model, MeasureOptions.quick(**BRIEF)).fallback.verdict == "unknown"
        (board.folder / "table").write_text(TABLE)
        measured = device.measure(model, MeasureOptions.quick(**BRIEF, streams=4))

    assert (measured.precision, measured.size_bytes) == ("fp16", model.stat().st_size)
    assert not measured.accelerator_memory_counted
    assert (measured.fallback.verdict, measured.fallback.source) == ("partial", "board")
    assert [(node.name, node.time_share) for node in measured.fallback.nodes] == [("body.0.act/Sin", 0.6)]
    assert [mask for mask in board.masks() if mask] == [1, 2, 4, 1]


def test_streams_stay_on_the_cores_of_the_mask(board, model):
    with devices.connect(board.profile(runtime_options={"core_mask": "NPU_CORE_0_1"})) as device:
        device.measure(model, MeasureOptions.quick(**BRIEF, streams=3, placement=False))
    assert board.masks() == [3, 1, 2, 1]


def test_failures_that_come_as_return_codes_are_raised_with_the_librarys_words(board, model, tmp_path):
    options, heard = MeasureOptions.quick(**BRIEF), []
    (board.folder / "broken").touch()
    with devices.connect(board.profile()) as device, pytest.raises(ModelFailed, match="failed to submit"):
        device.measure(model, options)

    board.install_library("1.4.0")
    with devices.connect(board.profile()) as device, events.listening(heard.append):
        with pytest.raises(ModelFailed, match=r"librknnrt 1\.4\.0(.|\n)*Invalid RKNN model version 6"):
            device.measure(model, options)
        (caution,) = [event.text for event in heard if isinstance(event, events.Caution)]
        assert "rknn-toolkit2 2.5.0" in caution
        assert "librknnrt 1.4.0" in caution

        with pytest.raises(DeviceError, match="boardfit rknn setup"):
            device.recipes()
        (tmp_path / "other.rknn").write_bytes(rknn_bytes(chip="rk3566"))
        with pytest.raises(InputError, match="converted for rk3566"):
            device.measure(tmp_path / "other.rknn", options)


def test_a_board_without_the_library_says_where_to_get_it(board):
    (board.folder / "librknnrt.so").unlink()
    with (
        pytest.raises(DeviceError, match=r"librknnrt\.so cannot be read(.|\n)*rknpu2"),
        devices.connect(board.profile()),
    ):
        pass
