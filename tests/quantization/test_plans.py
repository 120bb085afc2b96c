import math

import numpy as np
import onnx
import pytest

from boardfit.quantization import convert, mix_precision
from boardfit.spec import events
from boardfit.spec.quantization import QuantizationSettings as Settings
from tests.quantization import nets
from tests.quantization.nets import TENSORRT, VNNI, Net, error, images

PLAIN = Settings(equalize=False)


def fragile(path, spreads):
    """Pairs of layers whose channels differ by `spreads` between them, which one range cannot hold."""
    net = Net()
    x = net.conv("input", 3, 8, module="stem")
    for name, spread in spreads.items():
        gain = np.geomspace(1, spread, 8)
        x = net.conv(x, 8, 8, 1, gain=gain, module=f"{name}.up")
        x = net.conv(x, 8, 8, 1, group=8, gain=1 / gain, bias=np.zeros(8), module=f"{name}.down")
        x = net.conv(x, 8, 8, 1, module=f"{name}.after")
    return net.save(path, x)


def timer(usual_ms, **dear_ms):
    """A device on which the model takes 1 ms, and each layer in float adds its own cost."""

    def time_of(file):
        graph, stored = onnx.load(file).graph, nets.stored(file)
        in_float = [node.name for node in graph.node if node.op_type == "Conv" and node.input[1] in stored]
        return 1 + sum(dear_ms.get(name.partition(".")[0], usual_ms) for name in in_float)

    return lambda files: list(map(time_of, files))


@pytest.mark.parametrize(("recipe", "culprit"), [(VNNI, "b.up"), (TENSORRT, "b.down")], ids=["cpu", "tensorrt"])
def test_the_plan_names_the_layer_that_causes_the_error_and_its_noise_is_the_files(tmp_path, recipe, culprit):
    source, dest = fragile(tmp_path / "float.onnx", {"a": 1, "b": 100}), tmp_path / "int8.onnx"
    held_out = images(16, seed=5)
    plan = convert(source, dest, recipe, images(), PLAIN, validation=held_out)
    layers = {layer.name: layer for layer in plan.layers}
    assert layers[culprit].sensitivity > 0.8
    assert sum(layer.sensitivity for layer in plan.layers) == pytest.approx(1)
    assert layers["a.after"].noise_db > layers["b.after"].noise_db + 10
    assert plan.output_noise_db == pytest.approx(-20 * math.log10(error(source, dest, held_out)), abs=1)
    assert layers["stem"].input_range.seen_high == pytest.approx(images()[0][0].max())


def test_proposals_that_swap_places_do_not_count_as_error_and_their_scores_keep_their_range(tmp_path):
    net = Net()
    x = net.relu(net.conv("input", 3, 8, module="body"))
    scores = net.op("Reshape", net.conv(x, 8, 1, module="objectness"), net.ints(-1))
    net.nodes.append(onnx.helper.make_node("TopK", [scores, net.ints(100)], ["best", "places"]))
    corners = net.random.uniform(0, 8, (256, 2))
    boxes = net.op("Gather", net.constant(np.hstack([corners, corners + 4])), "places")
    regions = net.op("RoiAlign", x, boxes, net.ints(*[0] * 100), output_height=2, output_width=2)
    source = net.save(tmp_path / "float.onnx", net.conv(regions, 8, 4, module="box_head"))
    plan = convert(source, tmp_path / "int8.onnx", VNNI, images(), Settings(method="percentile"))
    assert plan.int8_share == 1
    assert error(source, tmp_path / "int8.onnx", images(1)) > 0.2
    assert plan.output_noise_db > 28
    assert plan.layers[1].output_range.clipped_share == 0


def test_dead_and_saturated_layers_are_reported(tmp_path):
    net = Net()
    x = net.relu(net.conv("input", 3, 8, module="sound"))
    dead = net.relu(net.conv(x, 8, 8, bias=np.full(8, -100), module="dead"))
    full = net.op("Clip", net.conv(x, 8, 8, bias=np.full(8, 7), module="full"), net.constant(0), net.constant(6))
    source = net.save(tmp_path / "float.onnx", net.conv(net.op("Concat", x, dead, full, axis=1), 24, 8))
    heard = []
    with events.listening(heard.append):
        plan = convert(source, tmp_path / "int8.onnx", VNNI, images())
    assert [(each.kind, each.layer) for each in plan.findings] == [("dead", "dead"), ("saturated", "full")]
    assert [each.text for each in heard if isinstance(each, events.Caution)] == [each.text for each in plan.findings]
    assert error(source, tmp_path / "int8.onnx") < 0.05


@pytest.mark.parametrize(
    ("change", "kinds"),
    [(lambda x: x, []), (lambda x: 60 * x + 110, ["unlike_data"]), (lambda x: x / 4, ["unlike_data"])],
    ids=["alike", "not normalised", "dim"],
)
def test_calibration_images_unlike_the_validation_images_are_reported(tmp_path, change, kinds):
    source, validation = nets.resnet(tmp_path / "float.onnx"), [(change(images(32, seed=9)[0][0]),)]
    plan = convert(source, tmp_path / "int8.onnx", VNNI, images(32), validation=validation)
    assert [finding.kind for finding in plan.findings] == kinds


def test_mixed_precision_floats_the_fragile_pair_and_no_more(tmp_path):
    source, dest = fragile(tmp_path / "float.onnx", {"a": 1, "b": 100}), tmp_path / "mixed.onnx"
    judges = {"good_enough": lambda file: error(source, file) < 0.05, "time_ms": timer(0.1)}
    plan = mix_precision(source, dest, VNNI, images(), PLAIN, **judges)
    assert [layer.name for layer in plan.layers if layer.reason == "sensitive"] == ["b.up", "b.down"]
    assert error(source, dest) < 0.05
    assert nets.kernels(dest)["QLinearConv"] == 5


@pytest.mark.parametrize(("dear", "kept"), [("a", "b"), ("b", "a")])
def test_the_devices_timings_decide_between_two_fragile_pairs(tmp_path, dear, kept):
    source, dest = fragile(tmp_path / "float.onnx", {"a": 200, "b": 40}), tmp_path / "mixed.onnx"
    time_ms = timer(0.1, **{dear: 5})
    plan = mix_precision(source, dest, VNNI, images(), PLAIN, good_enough=lambda _: True, time_ms=time_ms)
    assert [layer.name for layer in plan.layers if layer.precision == "fp32"] == [f"{kept}.up", f"{kept}.down"]


def test_mixed_precision_gives_up_where_it_would_be_too_slow(tmp_path):
    source, dest = fragile(tmp_path / "float.onnx", {"b": 100}), tmp_path / "mixed.onnx"
    judges = {"good_enough": lambda _: True, "time_ms": timer(1)}
    assert mix_precision(source, dest, VNNI, images(), PLAIN, max_slowdown=1.5, **judges) is None
    assert not dest.exists()
