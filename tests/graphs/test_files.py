import numpy as np
import onnx
import pytest
from onnx import helper

from boardfit import graphs
from boardfit_core.errors import InputError
from tests.graphs.small import chain, images, model_of, saved


@pytest.fixture
def with_side_file(tmp_path):
    (tmp_path / "models").mkdir()
    options = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    return saved(chain(), tmp_path / "models" / "model.onnx", **options)


def point_at(path, location):
    model = onnx.load(path, load_external_data=False)
    next(entry for entry in model.graph.initializer[0].external_data if entry.key == "location").value = location
    path.write_bytes(model.SerializeToString())


def test_side_files_are_read_and_counted_in_the_size(with_side_file):
    side = with_side_file.with_name("weights.bin")
    summary = graphs.inspect(with_side_file)
    assert summary.side_files == (side,)
    assert summary.size_bytes == with_side_file.stat().st_size + side.stat().st_size
    (expected,), (actual,) = (next(graphs.host_runner(model)([images(1)])) for model in (chain(), with_side_file))
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("way", ["up", "absolute", "backslash", "link"])
def test_a_side_file_outside_the_folder_is_refused(with_side_file, tmp_path, way):
    outside = tmp_path / "outside.bin"
    outside.write_bytes(bytes(10_000))
    with_side_file.with_name("link.bin").symlink_to(outside)
    locations = {"up": "../outside.bin", "absolute": str(outside), "backslash": "..\\outside.bin", "link": "link.bin"}
    point_at(with_side_file, locations[way])
    with pytest.raises(InputError, match="outside its folder"):
        graphs.load_model(with_side_file)


def test_a_side_file_named_inside_a_branch_is_checked_too(tmp_path):
    value = onnx.TensorProto(name="v", data_type=1, dims=[1], data_location=onnx.TensorProto.EXTERNAL)
    value.external_data.add(key="location", value="../outside.bin")
    branch = model_of([helper.make_node("Constant", [], ["c"], value=value)], {}, {"c": [1]}).graph
    node = helper.make_node("If", ["flag"], ["y"], then_branch=branch, else_branch=branch)
    (tmp_path / "m.onnx").write_bytes(model_of([node], {}, {"y": [1]}, {"flag": True}).SerializeToString())
    with pytest.raises(InputError, match="outside its folder"):
        graphs.inspect(tmp_path / "m.onnx")


def test_a_model_and_side_file_linked_into_one_store_load(with_side_file, tmp_path):
    for name in ("model.onnx", "weights.bin"):
        (tmp_path / "snapshot").mkdir(exist_ok=True)
        (tmp_path / "snapshot" / name).symlink_to(with_side_file.with_name(name))
    assert graphs.load_model(tmp_path / "snapshot/model.onnx").graph.initializer == chain().graph.initializer


def test_a_missing_or_short_side_file_is_named(with_side_file):
    side = with_side_file.with_name("weights.bin")
    side.write_bytes(side.read_bytes()[:-1])
    with pytest.raises(InputError, match=r"weights\.bin is cut short"):
        graphs.inspect(with_side_file)
    side.unlink()
    with pytest.raises(InputError, match=r"'weights\.bin', which is missing"):
        graphs.inspect(with_side_file)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"PK\x03\x04archive", "PyTorch checkpoint"),
        (chain().SerializeToString()[:500], "cut short"),
    ],
    ids=["empty", "pointer", "checkpoint", "half"],
)
def test_a_file_that_is_not_onnx_is_told_for_what_it_is(tmp_path, content, cause):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        graphs.load_model(tmp_path / "m.onnx")
