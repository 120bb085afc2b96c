import tracemalloc
from dataclasses import replace

import numpy as np
import onnx_ir as ir
import pytest
from hypothesis import given
from hypothesis import strategies as st

from boardfit import graphs
from boardfit.quantization import convert, ranges, source
from boardfit.quantization.arithmetic import grid_for
from boardfit.quantization.calibration import calibrate
from boardfit.quantization.observing import Histogram
from boardfit.spec.quantization import QuantizationSettings as Settings
from boardfit.spec.quantization import TensorRange
from tests.quantization import nets
from tests.quantization.nets import ARM, OPENVINO, TENSORRT, VNNI, Net, error, images

magnitudes = st.floats(-6, 6).map(lambda power: 10.0**power)


def range_of(values, method, percentiles=(0.1, 99.9)):
    histogram = Histogram()
    for part in np.array_split(values.astype(np.float32), 3):
        histogram.add(part)
    return ranges.choose(histogram, method, percentiles, symmetric=False)


@given(magnitudes, st.floats(0.01, 10), st.floats(90, 99.99))
def test_percentiles_are_numpys_at_any_magnitude_and_despite_an_outlier(size, low, high):
    values = np.append(np.random.default_rng(0).laplace(size=50_000), 1e9) * size
    found = range_of(values, "percentile", (low, high))
    expected = np.percentile(values, [low, high], method="inverted_cdf")
    assert (found.low, found.high) == pytest.approx(expected, rel=0.01)


def test_least_error_beats_both_other_methods_on_long_tails():
    values = np.random.default_rng(0).laplace(size=2_000_000).astype(np.float32)
    errors = {
        method: np.mean((grid_for(range_of(values, method), VNNI).round(values) - values) ** 2)
        for method in ("least_error", "minmax", "percentile")
    }
    assert errors["least_error"] < 0.9 * errors["minmax"] < errors["percentile"]


def test_a_tensor_that_is_almost_all_zeros_keeps_its_few_values():
    assert range_of(np.append(np.zeros(100_000), 5), "percentile").high == 5


@given(magnitudes, st.floats(0, 1), st.sampled_from([VNNI, ARM, TENSORRT]))
def test_a_grid_holds_zero_exactly_and_its_range_to_half_a_step(width, below, recipe):
    low, high = -width * below, width * (1 - below)
    grid, values = grid_for(TensorRange(low, high, low, high), recipe), np.linspace(low, high, 999, dtype=np.float32)
    assert grid.round(np.zeros(1)) == 0
    assert np.iinfo(grid.dtype).min <= grid.zero_point <= np.iinfo(grid.dtype).max
    assert np.abs(grid.round(values) - values).max() <= 0.501 * grid.scale <= 0.501 * width / 126


def test_memory_does_not_grow_with_the_images(tmp_path):
    path = nets.resnet(tmp_path / "float.onnx")

    class Endless:
        def __iter__(self):
            return (images(4, seed=seed)[0] for seed in range(10**9))

    def peak(count):
        tracemalloc.start()
        assert calibrate(source.read(path, VNNI), VNNI, Endless(), Settings(images=count)).images == count
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    assert peak(320) < 1.2 * peak(32)


BUILDS = {
    "relu": lambda path: nets.mobile(path, "Relu", 100),
    "hardswish": lambda path: nets.mobile(path, "HardSwish", 100),
    "silu": lambda path: nets.mobile(path, "SiLU", 100),
    "layernorm": nets.transformer,
}


@pytest.mark.parametrize("build", BUILDS.values(), ids=BUILDS)
def test_equalizing_changes_no_float_output_and_halves_the_error_of_uneven_channels(tmp_path, build):
    path = build(tmp_path / "float.onnx")
    batches = images(32, graphs.inspect(path).inputs[0].shape[1:])
    equalized = calibrate(source.read(path, VNNI), VNNI, batches, Settings())
    assert equalized.rescaled
    assert error(path, ir.to_proto(equalized.source.model)) < 1e-5

    for name, equalize in (("with", True), ("without", False)):
        convert(path, tmp_path / name, VNNI, batches, Settings(equalize=equalize, sensitivity_images=0))
    assert error(path, tmp_path / "with") < 0.5 * error(path, tmp_path / "without")


@pytest.mark.parametrize("activation", ["Relu6", "HardSwish", "SiLU"])
def test_depthwise_layers_are_widened_to_the_fast_kernels_multiple_with_no_change_in_float(tmp_path, activation):
    path = nets.mobile(tmp_path / "float.onnx", activation, width=24)
    widened = ir.to_proto(calibrate(source.read(path, VNNI), VNNI, images(), Settings()).source.model)
    assert {each.i for node in widened.graph.node for each in node.attribute if each.name == "group"} == {1, 32}
    assert error(path, widened) < 1e-5


def test_equalizing_leaves_alone_a_clip_whose_floor_would_cut_raised_channels(tmp_path):
    net, gain = Net(), np.geomspace(0.5, 100, 8)
    x = net.op("Clip", net.conv("input", 3, 8, gain=gain), net.constant(-0.2), net.constant(100))
    path = net.save(tmp_path / "float.onnx", net.conv(x, 8, 8, group=8, gain=1 / gain))
    assert error(path, ir.to_proto(calibrate(source.read(path, ARM), ARM, images(), Settings()).source.model)) < 1e-5


def test_a_depthwise_layer_whose_channels_are_an_output_keeps_its_width(tmp_path):
    net = Net()
    path = net.save(tmp_path / "float.onnx", net.conv(net.conv("input", 3, 24), 24, 24, group=24))
    convert(path, tmp_path / "int8.onnx", VNNI, images())
    assert error(path, tmp_path / "int8.onnx") < 0.03


@pytest.mark.parametrize("layer", [{}, {"group": 3}, {"strides": [2, 1], "dilations": [2, 2], "pads": [0, 1, 2, 3]}])
def test_learned_rounding_and_bias_correction_each_cut_the_error_from_weights(tmp_path, layer):
    net, batches = Net(), [(images(32)[0][0] + 2,)]
    path = net.save(tmp_path / "float.onnx", net.conv("input", 3, 24, **layer))

    def error_with(**settings):
        # With no rounding of the output, as OpenVINO wants it, the weights' error is most of what there is.
        recipe = replace(OPENVINO, weight_bits=7)
        convert(path, tmp_path / "int8.onnx", recipe, batches, Settings(method="minmax", **settings))
        return error(path, tmp_path / "int8.onnx", batches)

    nearest = error_with(rounding="nearest", correct_bias=False)
    corrected = error_with(rounding="nearest")
    assert corrected < 0.8 * nearest
    assert error_with() < 0.9 * corrected
