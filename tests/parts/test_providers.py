"""A local agent in other environments: real providers, and an old Python with an old protobuf."""

import pytest

from boardfit import devices
from boardfit.devices.diagnosis import diagnose
from boardfit.spec.fallback import CPU
from boardfit_core.failures import ModelFailed
from tests.agent import graphs
from tests.agent.processes import BRIEF
from tests.parts.catalogue import CUDA, OLDEST, OPENVINO

FULL = BRIEF.model_copy(update={"placement": True, "compare_outputs": True})


def under(part, name):
    return devices.load_profile(name).model_copy(update={"python": str(part.python), "expects": None})


def test_openvino_runs_the_model_and_reuses_what_it_compiled(tmp_path):
    path = graphs.convolutions(tmp_path / "model.onnx", seed=11)
    with devices.connect(under(OPENVINO, "intel-openvino")) as device:
        first, again = device.measure(path, FULL), device.measure(path, FULL)
        other = device.measure(graphs.convolutions(path, seed=12), FULL)

    assert (first.provider.active, first.fallback.verdict) == ("OpenVINOExecutionProvider", "none")
    assert [each.engine_cached for each in (first, again, other)] == [False, True, False]
    assert all(each.outputs.agrees for each in (first, again, other))


@pytest.mark.parametrize("name", ["cuda", "jetson-orin"])
def test_a_listed_provider_that_lacks_its_libraries_is_seen_through(tmp_path, name):
    profile = under(CUDA, name)
    with devices.connect(profile) as device:
        measurement = device.measure(graphs.convolutions(tmp_path / "model.onnx"), FULL)
    problem = next(finding for finding in diagnose(profile).findings if finding.state == "problem")

    assert (measurement.provider.active, measurement.fallback.cause) == (CPU, "not_loaded")
    assert problem.fact.startswith(profile.providers[0]) and ".so" in problem.cause


def test_the_agent_works_with_the_oldest_libraries_that_it_declares(tmp_path):
    with devices.connect(under(OLDEST, "cpu")) as device:
        measurement = device.measure(graphs.convolutions(tmp_path / "model.onnx"), FULL)
        with pytest.raises(ModelFailed, match="NoSuchOperator"):
            device.measure(graphs.convolutions(tmp_path / "odd.onnx", between="NoSuchOperator"), BRIEF)

    assert measurement.device.software["python"].startswith("3.8")
    assert (device.info.runtime.max_opset, device.info.runtime.max_ir_version) == (19, 9)
    assert measurement.outputs.agrees and measurement.fallback.source == "profile"
