import shutil
from pathlib import Path

import pytest

from boardfit import devices
from boardfit_core.failures import ModelFailed
from tests.agent import graphs
from tests.agent.processes import BRIEF, Agent

TENSORRT = "TensorrtExecutionProvider"


def test_an_engine_is_reused_only_when_whole_and_for_the_same_weights_and_runtime(tmp_path):
    shutil.copy(Path(__file__).with_name("fake_tensorrt.py"), tmp_path / "sitecustomize.py")
    (tmp_path / "version").write_text("1.20.0")
    path = graphs.quantized(tmp_path / "model.onnx")

    with (
        Agent(tmp_path / "home", environment={"PYTHONPATH": str(tmp_path)}) as agent,
        devices.connect(agent.profile(providers=[TENSORRT, "CUDAExecutionProvider"])) as device,
    ):
        (tmp_path / "fail").touch()
        with pytest.raises(ModelFailed, match="SIGABRT while building"):
            device.measure(path, BRIEF)
        (tmp_path / "fail").unlink()

        first = device.measure(path, BRIEF)
        renamed = device.measure(shutil.copy(path, tmp_path / "copy.onnx"), BRIEF)
        (tmp_path / "version").write_text("1.23.0")
        updated = device.measure(path, BRIEF)
        retrained = device.measure(graphs.quantized(path, weight_peak=50), BRIEF)

    assert [each.engine_cached for each in (first, renamed, updated, retrained)] == [False, True, False, False]
    assert first.provider.options[TENSORRT] == {"trt_fp16_enable": "True", "trt_int8_enable": "True"}
    assert first.fallback.verdict == "unknown" and not first.accelerator_memory_counted
