from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from boardfit import devices
from boardfit.devices import rknn
from boardfit.devices.rknn import conversion
from boardfit.devices.rknn.fitting import fitted
from boardfit.devices.rknn.header import read_header
from boardfit.graphs import Port
from boardfit.spec.fallback import Kernel
from boardfit.spec.files import sha256
from boardfit_core.errors import InputError
from tests.devices.rknn.board import rknn_bytes
from tests.graphs.small import chain, saved


def header_of(folder, content):
    (folder / "m.rknn").write_bytes(content)
    return read_header(folder / "m.rknn")


def test_a_model_that_normalizes_for_itself_takes_raw_pixels(tmp_path):
    header = header_of(tmp_path, rknn_bytes(shape=(1, 8, 12, 3), quantized=True, layout="nhwc", mean=[0], std=[255]))
    assert (header.inputs, header.precision) == ((Port("input", "uint8", (1, 3, 8, 12)),), "int8")


@given(st.data())
def test_a_damaged_file_is_read_or_refused_and_never_crashes(tmp_path_factory, data):
    content = bytearray(rknn_bytes())
    for place in data.draw(st.lists(st.integers(0, len(content) - 1), min_size=1, max_size=3)):
        content[place] = data.draw(st.integers(0, 255))
    with suppress(InputError):
        assert len(header_of(tmp_path_factory.getbasetemp(), content).inputs) <= 1
    with pytest.raises(InputError, match="not a model from rknn-toolkit2"):
        header_of(tmp_path_factory.getbasetemp(), rknn_bytes()[: data.draw(st.integers(0, len(content) - 1))])


def test_stored_placement_is_used_only_for_the_file_that_it_describes(tmp_path):
    made, profile = tmp_path / "made.rknn", devices.load_profile("rk3588")
    made.write_bytes(rknn_bytes())
    layers = (Kernel("stem/Conv", "Conv", "NPU", 10), Kernel("act/Erf", "Erf", "CPU"))
    record = conversion.Conversion(
        sha256=sha256(made), onnx_sha256="", toolkit="2.5.0", chip="rk3588", precision="fp16", layers=layers
    )
    path = conversion.save(conversion.Converted(made, record), tmp_path / "m.rknn").path

    found = rknn.simulate(profile, path)
    assert (found.fallback.verdict, found.fallback.source, found.outputs) == ("partial", "converter", None)
    assert (found.to_json()["simulated"], found.to_json()["latency_ms"]) == (True, None)
    path.write_bytes(rknn_bytes(quantized=True))
    assert rknn.simulate(profile, path).fallback.verdict == "unknown"


def test_only_a_profile_that_names_no_board_is_simulated():
    assert rknn.lacks_board(devices.load_profile("rk3588"))
    assert not rknn.lacks_board(devices.load_profile("rk3588", ssh="rock@board"))
    assert not rknn.lacks_board(devices.load_profile("rk3588-cpu"))


@pytest.mark.parametrize(
    ("model", "words"),
    [(chain(opset=20), "opset 20"), (chain(activation="NonZero"), r"NonZero in body\.0\.act(.|\n)*rk3588-cpu")],
    ids=["opset", "sizes"],
)
def test_what_the_toolkit_cannot_compile_is_refused_before_it_starts(tmp_path, model, words):
    with pytest.raises(InputError, match=words):
        fitted(saved(model, tmp_path / "m.onnx"))
