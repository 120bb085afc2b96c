from dataclasses import replace

import numpy as np
import onnx
from hypothesis import given
from hypothesis import strategies as st

from boardfit.quantization import convert
from tests.quantization.nets import VNNI, Net, images, outputs


@given(
    size=st.sampled_from([2, 3, 4, 5, 6, 7]),
    channels=st.sampled_from([1, 3]),
    width=st.sampled_from([12, 14]),
    filters=st.sampled_from([5, 16, 40]),
    lopsided=st.booleans(),
)
def test_a_folded_stem_gives_the_very_same_integers(tmp_path_factory, size, channels, width, filters, lopsided):
    folder, net = tmp_path_factory.mktemp("stem"), Net(("batch", channels, 8, width))
    before = (size - 1) // 2 if not lopsided else (size - 2) // 2
    pads = [
        before,
        before,
        size - 2 - before + size % 2 * (not lopsided),
        size - 2 - before + size % 2 * (not lopsided),
    ]
    stem = net.conv("input", channels, filters, size, strides=[2, 2], pads=pads)
    source, batches = net.save(folder / "float.onnx", net.relu(stem)), images(3, (channels, 8, width))
    convert(source, folder / "folded.onnx", VNNI, batches, rough=True)
    convert(source, folder / "plain.onnx", replace(VNNI, target="arm"), batches, rough=True)

    assert {"SpaceToDepth", "Reshape"} & {node.op_type for node in onnx.load(folder / "folded.onnx").graph.node}
    np.testing.assert_array_equal(outputs(folder / "folded.onnx", batches), outputs(folder / "plain.onnx", batches))


def test_a_stem_on_an_odd_size_is_left_as_it_is(tmp_path):
    net = Net((1, 3, 9, 9))
    source = net.save(tmp_path / "float.onnx", net.conv("input", 3, 16, strides=[2, 2]))
    convert(source, tmp_path / "int8.onnx", VNNI, images(2, (3, 9, 9)), rough=True)
    found = {node.op_type for node in onnx.load(tmp_path / "int8.onnx").graph.node}
    assert found == {"QuantizeLinear", "DequantizeLinear", "Conv"}
