import numpy as np
import pytest

import boardfit
from boardfit.checking.entry import cases_for
from boardfit.spec.profile import Profile
from tests.checking import networks


def test_a_failed_check_on_real_inputs_is_a_result(tmp_path):
    model = networks.convolutions(tmp_path / "model.onnx", size="side")
    np.save(tmp_path / "images.npy", np.ones((3, 8, 12, 12), np.float32))
    result = boardfit.check(model, device="cpu", budget={"size_mb": 0.001}, inputs={"data": tmp_path / "images.npy"})
    assert [finding.rule for finding in result.failures] == ["size_mb"]
    assert (result.measurement.inputs, result.measurement.input_shapes) == ("real", {"image": (1, 8, 12, 12)})


def test_a_device_that_cannot_be_used_is_raised(models):
    with pytest.raises(boardfit.DeviceError, match="needs a board"):
        boardfit.check(models.light, device="rk3588", budget={"latency_ms": 5})


def test_several_devices_get_a_baseline_each(tmp_path):
    cases = cases_for("net.onnx", [Profile(name="a"), Profile(name="b")], save_baseline=tmp_path / "kept")
    assert [case.baseline for case in cases] == [tmp_path / "kept/a/net.onnx.json", tmp_path / "kept/b/net.onnx.json"]
