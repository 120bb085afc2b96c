import numpy as np
import pytest

from boardfit import InputError
from boardfit.devices import load_profile
from boardfit.devices.onnx_backend import OnnxBackend
from boardfit.spec import events
from boardfit.spec.device import DeviceInfo, Hardware, RuntimeInfo
from tests.agent import graphs

AVX2 = Hardware(architecture="x86_64", cpu_features=["avx2"])
VNNI = Hardware(architecture="x86_64", cpu_features=["avx2", "avx_vnni"])
ARM = Hardware(architecture="aarch64", cpu_features=["asimddp"])
NANO = Hardware(architecture="aarch64", compatible=["nvidia,tegra210"])


def backend(profile, hardware):
    runtime = RuntimeInfo(name="onnxruntime", version="1.16.0", max_opset=19, max_ir_version=9)
    return OnnxBackend(load_profile(profile), DeviceInfo(name="board", hardware=hardware, runtime=runtime))


@pytest.mark.parametrize(
    ("profile", "hardware", "expected"),
    [
        ("cpu", AVX2, ("x86", 7, False, False)),
        ("cpu", VNNI, ("x86-vnni", 8, False, False)),
        ("cpu", ARM, ("arm", 8, True, False)),
        ("intel-openvino", AVX2, ("openvino", 7, False, False)),
        ("jetson-orin", AVX2, ("tensorrt", 8, True, True)),
        ("jetson-orin", NANO, None),
        ("cuda", VNNI, None),
    ],
)
def test_the_int8_recipe_follows_the_provider_and_the_cpu(profile, hardware, expected):
    recipe = backend(profile, hardware).recipe("int8")
    assert expected == (recipe and (recipe.target, recipe.weight_bits, recipe.signed_activations, recipe.float_bias))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"zero_point": np.uint8(0)}, "quantize is unsigned"),
        ({"zero_point": np.int8(-128)}, "quantize has a zero point other than 0"),
        ({"bias": np.zeros(4, np.int32)}, "bias holds a quantized bias"),
    ],
)
def test_a_file_that_tensorrt_would_reject_is_refused_on_the_host(tmp_path, changes, cause):
    path = graphs.quantized(tmp_path / "model.onnx", **changes)
    with pytest.raises(InputError, match=cause):
        backend("jetson-orin", ARM).package(path)
    assert backend("cpu", ARM).package(path).precision == "int8"


@pytest.mark.parametrize(("hardware", "peak", "cautions"), [(AVX2, 127, 1), (AVX2, 64, 0), (VNNI, 127, 0)])
def test_weights_that_can_saturate_get_a_caution(tmp_path, hardware, peak, cautions):
    heard = []
    with events.listening(heard.append):
        backend("cpu", hardware).package(graphs.quantized(tmp_path / "model.onnx", weight_peak=peak))
    assert len(heard) == cautions


def test_an_fp32_file_is_known_to_run_in_fp16_where_the_profile_asks_for_that(tmp_path):
    path = graphs.convolutions(tmp_path / "model.onnx")
    half = load_profile("jetson-orin").model_copy(
        update={"provider_options": {"TensorrtExecutionProvider": {"trt_fp16_enable": "True"}}}
    )
    assert [backend(profile, ARM).package(path).narrowed for profile in ("jetson-orin", half)] == [False, True]


def test_a_file_too_new_for_an_old_runtime_is_refused_with_the_limits_to_export_at(tmp_path):
    with pytest.raises(InputError, match=r"IR version 10(.|\n)*max_opset=19, max_ir_version=9"):
        backend("cpu", ARM).package(graphs.convolutions(tmp_path / "new.onnx", ir_version=10))
