import numpy as np
import pytest
from onnx import helper

from boardfit import graphs
from boardfit_core.errors import InputError
from tests.graphs.small import chain, model_of


@pytest.mark.parametrize(("batch", "samples"), [(1, 1), (2, 2), ("batch", 1)])
def test_multiplications_are_counted_for_each_module(batch, samples):
    summary = graphs.inspect(chain(batch))
    per_channel = samples * 8 * 12 * 8 * 9
    counted = {layer.module: layer.macs for layer in summary.layers if layer.macs}
    assert counted == {"stem": per_channel * 3, "body.0": per_channel * 8, "head": per_channel * 8}
    assert summary.batch == (None if batch == "batch" else batch)


def test_products_and_transposed_convolutions_are_counted():
    nodes = [
        helper.make_node("ConvTranspose", ["x", "up"], ["a"], strides=[2, 2]),
        helper.make_node("MatMul", ["a", "mix"], ["b"]),
        helper.make_node("Flatten", ["b"], ["c"]),
        helper.make_node("Gemm", ["c", "fc"], ["y"], transB=1),
    ]
    shapes = {"up": (3, 5, 2, 2), "mix": (8, 7), "fc": (2, 280)}
    weights = {name: np.ones(shape, np.float32) for name, shape in shapes.items()}
    summary = graphs.inspect(model_of(nodes, {"x": [1, 3, 4, 4]}, {"y": [1, 2]}, weights))
    assert [layer.macs for layer in summary.layers] == [48 * 20, 280 * 8, 0, 560]


def test_noise_needs_a_size_for_a_dynamic_side():
    summary = graphs.inspect(model_of([helper.make_node("Relu", ["x"], ["y"])], {"x": ["n", 3, "h", 4]}, {"y": None}))
    with pytest.raises(InputError, match="--shape x=Nx3xNx4"):
        summary.random_inputs()
    assert summary.random_inputs(shapes={"x": (2, 3, 5, 4)})[0].shape == (2, 3, 5, 4)


@pytest.mark.parametrize(
    ("name", "module"),
    [
        ("layer1.0.conv1/Conv", "layer1.0.conv1"),
        ("Add_3", ""),
        ("/layer1/layer1.0/downsample/downsample.0/Conv", "layer1.0.downsample.0"),
        ("/Flatten", ""),
    ],
)
def test_modules_are_read_from_our_names_and_from_torchscripts(name, module):
    assert graphs.module_in(name) == module
