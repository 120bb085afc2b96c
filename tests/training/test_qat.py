import copy

import numpy as np
import pytest
import torch
from torch import nn

import boardfit
from boardfit import graphs
from boardfit.models import Classification, TorchBatch, torch_runner
from boardfit.quantization import convert, source
from boardfit.quantization.calibration import calibrate
from boardfit.quantization.writer import write_qdq
from boardfit.spec.quantization import QuantizationSettings
from boardfit.spec.training import DistillationSettings
from boardfit.training import Distillation, Schedule
from boardfit.training.qat import Untrainable, train_quantized
from boardfit.training.qat_graph import QuantizedGraph
from tests.quantization import nets
from tests.quantization.nets import AVX2, TENSORRT, VNNI, Net, images


def odds_and_ends(path):
    net = Net()
    x = net.op("LeakyRelu", net.conv("input", 3, 8, pads=[0, 0, 1, 1], strides=[2, 2]), alpha=0.2)
    left, right = (net.op("Slice", x, net.ints(start), net.ints(start + 4), net.ints(1)) for start in (0, 4))
    x = net.op("Concat", left, net.op("AveragePool", right, kernel_shape=[3, 3], pads=[1] * 4), axis=1)
    x = net.conv(
        net.op(
            "Resize",
            x,
            "",
            net.constant([1, 1, 2, 2]),
            mode="nearest",
            nearest_mode="floor",
            coordinate_transformation_mode="asymmetric",
        ),
        8,
        8,
    )
    x = net.op(
        "ConvTranspose",
        net.op("Pad", x, net.ints(0, 0, 1, 0, 0, 0, 0, 2)),
        net.constant(net.weights(8, 4, 2, 2)),
        strides=[2, 2],
    )
    return net.save(path, x)


BUILDS = {
    "resnet": nets.resnet,
    "dynamic": lambda path: nets.resnet(path, ("batch", 3, 16, 16)),
    "hardswish": lambda path: nets.mobile(path, "HardSwish", 100),
    "silu": lambda path: nets.mobile(path, "SiLU", 100),
    "transformer": nets.transformer,
    "detector": nets.detector,
    "odds and ends": odds_and_ends,
}


@pytest.mark.parametrize("recipe", [VNNI, TENSORRT], ids=["cpu", "tensorrt"])
@pytest.mark.parametrize("build", BUILDS.values(), ids=BUILDS)
def test_the_trained_graph_computes_what_its_file_does(tmp_path, build, recipe):
    path, dest = build(tmp_path / "float.onnx"), tmp_path / "int8.onnx"
    batches, original = images(8, graphs.inspect(path).inputs[0].shape[1:]), source.read(path, recipe)
    scheme = calibrate(original, recipe, batches, QuantizationSettings()).scheme()
    graph, generator = QuantizedGraph(scheme, original.batch), torch.Generator().manual_seed(0)
    for parameter in graph.parameters():
        parameter.data *= 1 + 0.03 * torch.randn(parameter.shape, generator=generator)
    source.write(write_qdq(graph.learned(scheme)), dest, recipe)

    apart = graphs.compare_outputs(nets.outputs(dest, batches), next(torch_runner(graph)(batches))).relative
    assert apart < 0.1 * nets.error(path, dest, batches)


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 16, 3, 2), nn.BatchNorm2d(16), nn.ReLU6(), nn.Conv2d(16, 16, 3, 2), nn.ReLU()
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 4)).eval()
    model[-1].weight.data *= 20
    return model


@pytest.fixture(scope="module")
def exported(model, tmp_path_factory):
    return boardfit.export_onnx(model, torch.zeros(1, 3, 16, 16), tmp_path_factory.mktemp("qat") / "float.onnx").path


def test_training_mends_bad_ranges_and_the_file_has_the_calibrated_files_kernels(model, exported, tmp_path):
    batches, task = images(64), Classification()
    settings = QuantizationSettings(method="percentile", percentiles=(10, 90), sensitivity_images=0)
    before = convert(exported, tmp_path / "calibrated.onnx", AVX2, batches, settings)
    pixels = torch.from_numpy(batches[0][0])
    trained, after = train_quantized(
        model,
        (pixels[:1],),
        [TorchBatch((part,)) for part in pixels.split(16)],
        task,
        Schedule(steps=100, rate=50),
        [Distillation(model, task, DistillationSettings())],
        dest=tmp_path / "trained.onnx",
        recipe=AVX2,
        calibration=batches,
        settings=settings,
        exported=exported,
    )
    assert nets.error(exported, tmp_path / "trained.onnx") < 0.7 * nets.error(exported, tmp_path / "calibrated.onnx")
    assert after.layers[0].input_range.high > 1.1 * before.layers[0].input_range.high
    assert nets.kernels(tmp_path / "trained.onnx") == nets.kernels(tmp_path / "calibrated.onnx")
    (in_training,), (in_file,) = next(torch_runner(trained)(batches)), nets.outputs(tmp_path / "trained.onnx", batches)
    np.testing.assert_array_equal(in_training.argmax(1), in_file.argmax(1))


@pytest.mark.parametrize(
    ("op", "attributes", "cause"),
    [
        ("Sin", {}, "no counterpart for training: Sin"),
        ("AveragePool", {"kernel_shape": [2, 2], "pads": [0, 0, 1, 1]}, "other values"),
    ],
)
def test_a_graph_that_pytorch_cannot_mirror_is_refused_before_training(model, tmp_path, op, attributes, cause):
    net = Net()
    path = net.save(tmp_path / "float.onnx", net.op(op, net.conv("input", 3, 8), **attributes))
    files = {"dest": tmp_path / "int8.onnx", "exported": path}
    with pytest.raises(Untrainable, match=cause):
        train_quantized(model, (), [], Classification(), Schedule(steps=1), recipe=VNNI, calibration=images(2), **files)


def test_quantize_takes_a_module_and_a_loader_and_leaves_the_module_alone(model, exported, tmp_path):
    before = copy.deepcopy(model.state_dict())
    loader = torch.utils.data.DataLoader([(image, 0) for image in torch.from_numpy(images(32)[0][0])], batch_size=8)
    result = boardfit.quantize(model, tmp_path / "int8.onnx", data=loader, epochs=0.5, keep_float=["7"])
    assert (result.plan.method, result.after.precision) == ("qat", "int8")
    assert [(layer.name, layer.precision) for layer in result.plan.layers] == [
        ("0", "int8"),
        ("3", "int8"),
        ("7", "fp32"),
    ]
    assert nets.error(exported, result.path) < 0.05
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
