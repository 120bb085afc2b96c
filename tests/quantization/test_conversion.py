from dataclasses import replace

import numpy as np
import onnx
import pytest
from pydantic import TypeAdapter

from boardfit import InputError, graphs
from boardfit.quantization import convert
from boardfit.spec.quantization import QuantizationPlan
from boardfit.spec.quantization import QuantizationSettings as Settings
from tests.quantization import nets
from tests.quantization.nets import ARM, AVX2, FLOAT, HALF, OPENVINO, RKNN, TENSORRT, VNNI, Net, error, images, kernels


@pytest.fixture
def source(tmp_path):
    return nets.resnet(tmp_path / "float.onnx")


@pytest.fixture
def dest(tmp_path):
    return tmp_path / "converted.onnx"


@pytest.mark.parametrize("recipe", [VNNI, AVX2, ARM, TENSORRT, OPENVINO, RKNN], ids=lambda recipe: recipe.target)
def test_each_target_gets_a_valid_file_that_agrees_with_float(source, dest, recipe):
    plan = convert(source, dest, recipe, images())
    onnx.checker.check_model(dest, full_check=True)
    assert 1e-4 < error(source, dest) < 0.05
    assert plan.int8_share == 1
    assert graphs.inspect(dest).ir_version <= recipe.max_ir_version
    assert TypeAdapter(QuantizationPlan).validate_python(plan.to_json()) == plan


@pytest.mark.parametrize("recipe", [VNNI, AVX2], ids=lambda recipe: recipe.target)
def test_a_residual_network_runs_in_integers_from_end_to_end(source, dest, recipe):
    convert(source, dest, recipe, images())
    ran = kernels(dest)
    assert (ran["QLinearConv"], ran["QLinearAdd"], ran["QGemm"]) == (4, 1, 1)
    assert (ran["QuantizeLinear"], ran["DequantizeLinear"]) == (1, 0)


@pytest.mark.parametrize("activation", ["Relu6", "HardSwish", "SiLU"])
def test_gated_activations_and_squeeze_excite_stay_in_integers(tmp_path, dest, activation):
    source = nets.mobile(tmp_path / "float.onnx", activation)
    convert(source, dest, AVX2, images())
    assert all(op.startswith("QLinear") or op.endswith("uantizeLinear") for op in kernels(dest))
    assert kernels(dest)["DequantizeLinear"] == 1
    assert error(source, dest) < 0.06


def test_a_transformers_linear_layers_run_in_integers_and_its_attention_in_float(tmp_path, dest):
    source = nets.transformer(tmp_path / "float.onnx")
    plan = convert(source, dest, AVX2, images(shape=(12, 32)))
    assert {layer.name: layer.precision for layer in plan.layers} == {
        "fc1": "int8",
        "attention": "fp32",
        "mix": "fp32",
        "fc2": "int8",
    }
    assert (kernels(dest)["QGemm"], kernels(dest)["MatMulIntegerToFloat"]) == (1, 1)
    assert error(source, dest) < 0.06


def test_without_vnni_weights_have_seven_bits(source, dest):
    convert(source, dest, AVX2, images())
    assert max(np.abs(array).max() for array in nets.stored(dest).values() if array.dtype == np.int8) == 63


def test_tensorrt_gets_signed_zeros_float_biases_and_no_quantizer_inside_a_fusion(source, dest):
    convert(source, dest, TENSORRT, images())
    stored, graph = nets.stored(dest), onnx.load(dest).graph
    makers = {node.output[0]: node for node in graph.node}
    for node in graph.node:
        if node.op_type.endswith("uantizeLinear"):
            assert stored[node.input[2]].dtype == np.int8
            assert not stored[node.input[2]].any()
        if node.op_type in ("Conv", "Gemm"):
            assert stored[node.input[2]].dtype == np.float32
        if node.op_type == "Add":
            assert sorted(makers[name].op_type for name in node.input) == ["Conv", "DequantizeLinear"]


@pytest.mark.parametrize("build", [nets.resnet, lambda path: nets.mobile(path, "SiLU", 100)], ids=["relu", "silu"])
def test_a_rough_file_has_the_graph_and_size_of_the_real_one(tmp_path, dest, build):
    source, rough = build(tmp_path / "float.onnx"), tmp_path / "rough.onnx"
    convert(source, dest, VNNI, images())
    convert(source, rough, VNNI, images(), rough=True)
    assert kernels(rough) == kernels(dest)
    assert rough.stat().st_size == pytest.approx(dest.stat().st_size, rel=0.03)


def test_the_decoding_tail_stays_in_float_so_scores_survive_beside_pixels(tmp_path, dest):
    source = nets.detector(tmp_path / "float.onnx")
    plan = convert(source, dest, VNNI, images(), Settings(method="percentile"))
    (exact,), (found,) = (nets.outputs(path, images()) for path in (source, dest))
    assert exact[:, :4].max() > 500
    assert np.abs(found - exact)[:, 4:].mean() < 0.01
    layers = {layer.name: layer for layer in plan.layers}
    assert (layers["dfl"].precision, layers["dfl"].reason) == ("fp32", "part of the decoding tail")
    assert layers["scores"].output_range.clipped_share == 0 < layers["body"].output_range.clipped_share


def test_a_layer_kept_in_float_between_two_integer_ones_really_runs_in_float(source, dest):
    plan = convert(source, dest, VNNI, images(), Settings(keep_float=("block.conv1",)))
    ran = kernels(dest)
    assert (ran["QLinearConv"], ran["Conv"] + ran["FusedConv"]) == (3, 1)
    assert [layer.name for layer in plan.layers if layer.reason == "named in keep_float"] == ["block.conv1"]


def test_a_module_stands_for_the_layers_inside_it(source, dest):
    plan = convert(source, dest, VNNI, images(), Settings(keep_float=("block", "f?")), rough=True)
    assert [layer.name for layer in plan.layers if layer.precision == "fp32"] == ["block.conv1", "block.conv2", "fc"]


def test_vanishing_weights_give_no_zero_scale_overflow_or_denormal(tmp_path, dest):
    net, gain = Net(), np.array([1, 0, 1e-12, 1e-30, 1e-42, 1, 1, 1])
    x = net.conv("input", 3, 8, gain=gain, bias=np.array([0, 2, 3, 4, 5, 0, 0, 0]))
    source = net.save(tmp_path / "float.onnx", net.conv(net.relu(x), 8, 8))
    convert(source, dest, VNNI, images())
    for array in nets.stored(dest).values():
        if array.dtype == np.float32:
            assert array.min() >= np.finfo(np.float32).tiny
    assert error(source, dest) < 0.03


def test_a_head_used_at_two_levels_is_stored_once(tmp_path, dest):
    net = Net()
    fine = net.relu(net.conv("input", 3, 16))
    coarse = net.relu(net.conv(fine, 16, 16, 1, strides=[2, 2], gain=5))
    head = net.constant(net.weights(4, 16, 3, 3)), net.constant(np.ones(4))
    source = net.save(tmp_path / "float.onnx", net.op("Conv", fine, *head), net.op("Conv", coarse, *head))
    convert(source, dest, VNNI, images())
    assert [array.shape for array in nets.stored(dest).values()].count((4, 16, 3, 3)) == 1
    assert kernels(dest)["QLinearConv"] == 4
    assert error(source, dest) < 0.04


def test_batch_norm_before_a_convolution_and_concatenation_stay_in_integers(tmp_path, dest):
    net = Net()

    def normalised(x, channels):
        parts = (net.constant(net.random.uniform(0.5, 1.5, channels)) for _ in range(4))
        return net.relu(net.op("BatchNormalization", x, *parts))

    x = normalised(net.conv("input", 3, 8), 8)
    x = net.op("Concat", x, net.conv(x, 8, 8), axis=1)
    source = net.save(tmp_path / "float.onnx", net.conv(normalised(x, 16), 16, 8))
    convert(source, dest, AVX2, images())
    assert kernels(dest) == {"QuantizeLinear": 1, "QLinearConv": 4, "QLinearConcat": 1, "DequantizeLinear": 1}
    assert error(source, dest) < 0.04


@pytest.mark.parametrize("batch", ["batch", 4])
def test_dynamic_and_larger_batches_are_right_at_other_sizes(tmp_path, dest, batch):
    source = nets.resnet(tmp_path / "float.onnx", (batch, 3, 16, 16))
    convert(source, dest, VNNI, images(22))
    assert graphs.inspect(dest).inputs == graphs.inspect(source).inputs
    assert error(source, dest, images(7, seed=3)) < 0.05


def test_a_model_that_takes_any_size_is_counted_at_the_size_of_its_images(source, tmp_path, dest):
    flexible = nets.resnet(tmp_path / "flexible.onnx", ("batch", 3, "height", "width"))
    plans = [convert(path, dest, VNNI, images()) for path in (source, flexible)]
    assert [layer.macs for layer in plans[1].layers] == [layer.macs for layer in plans[0].layers]
    assert error(flexible, dest, images(4, (3, 15, 22))) < 0.1


@pytest.mark.parametrize(("opset", "limit", "written"), [(11, 21, 13), (18, 15, 15)])
def test_the_file_is_held_to_the_runtimes_opset_and_ir_version(tmp_path, dest, opset, limit, written):
    source = nets.resnet(tmp_path / "float.onnx", opset=opset)
    convert(source, dest, replace(AVX2, max_opset=limit, max_ir_version=8), images(), rough=True)
    assert (graphs.inspect(dest).opset, graphs.inspect(dest).ir_version) == (written, 8)


def test_diff_finds_no_false_culprit_where_tensors_were_rescaled_or_clipped(tmp_path, dest):
    source = nets.mobile(tmp_path / "float.onnx", "HardSwish", 100)
    convert(source, dest, VNNI, images())
    found = graphs.layer_errors(source, dest, images(2))
    assert found.layers
    assert max(layer.error for layer in found.layers) < 0.15


def test_fp32_is_passed_through(source, dest):
    assert convert(source, dest, FLOAT).precision == "fp32"
    assert error(source, dest) == 0


def test_fp16_halves_the_body_and_keeps_inputs_outputs_and_tail_in_fp32(tmp_path, dest):
    source = nets.detector(tmp_path / "float.onnx")
    plan = convert(source, dest, HALF)
    onnx.checker.check_model(dest, full_check=True)
    before, after = graphs.inspect(source), graphs.inspect(dest)
    assert (after.precision, after.inputs, after.outputs) == ("fp16", before.inputs, before.outputs)
    assert [layer.name for layer in plan.layers if layer.precision == "fp32"] == ["dfl"]
    assert 0 < error(source, dest) < 2e-3


def test_weights_past_the_range_of_fp16_keep_their_layer_in_fp32(tmp_path, dest):
    net = Net()
    x = net.conv(net.conv("input", 3, 8, gain=1e-3), 8, 8, gain=1e6, module="huge")
    source = net.save(tmp_path / "float.onnx", x)
    assert [layer.precision for layer in convert(source, dest, HALF).layers] == ["fp16", "fp32"]
    assert error(source, dest) < 5e-3


@pytest.mark.parametrize(
    ("calibration", "settings", "message"),
    [
        ([], {}, "there are none"),
        (iter(images()), {}, "generator"),
        (images(shape=(3, 8, 8)), {}, r"\[1, 3, 16, 16\]"),
        ([(np.full((2, 3, 16, 16), np.nan, np.float32),)], {}, "NaN or infinity at input"),
        (images(), {"keep_float": ("blok",)}, "matches no layer"),
        (images(), {"keep_float": ("*",)}, "no layer to put in INT8"),
    ],
)
def test_bad_input_is_refused_by_name_and_writes_nothing(source, dest, calibration, settings, message):
    with pytest.raises(InputError, match=message):
        convert(source, dest, VNNI, calibration, Settings(**settings))
    assert not dest.exists()


def test_a_quantized_file_is_not_quantized_again(source, dest):
    convert(source, dest, VNNI, images(), rough=True)
    with pytest.raises(InputError, match="already INT8"):
        convert(dest, source, VNNI, images())
