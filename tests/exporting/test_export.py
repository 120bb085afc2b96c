import copy

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torchvision.ops import nms

import boardfit
from boardfit import graphs
from boardfit.exporting import export_onnx
from boardfit.spec.export import ExportSettings
from boardfit_core.errors import InputError
from tests.exporting.nets import Net, Step, image


def assert_computes(path, model, batch):
    (actual,) = next(graphs.host_runner(path)([(batch.numpy(),)]))
    np.testing.assert_allclose(actual, copy.deepcopy(model).eval()(batch).detach(), atol=1e-5)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    return export_onnx(Net(), image(), tmp_path_factory.mktemp("export") / "net.onnx")


def test_the_file_computes_what_the_model_does(exported):
    assert_computes(exported.path, Net(), image(3, seed=5))
    onnx.checker.check_model(exported.path, full_check=True)
    assert [file.name for file in exported.path.parent.iterdir()] == ["net.onnx"]


def test_nodes_and_tensors_carry_module_names_and_no_paths(exported):
    layers = graphs.inspect(exported.path).layers
    assert [(layer.module, layer.op) for layer in layers if layer.op != "Reshape"] == [
        ("stem", "Conv"),
        ("body.0.conv", "Conv"),
        ("body.0.act", "Relu"),
        ("body.0", "Add"),
        ("body.0.act", "Relu"),
        ("pool", "GlobalAveragePool"),
        ("fc", "Gemm"),
    ]
    assert (layers[1].inputs[1], graphs.module_in(layers[1].outputs[0])) == ("body.0.conv.weight", "body.0.bn")
    content = exported.path.read_bytes()
    assert b".py" not in content
    assert b"pkg.torch" not in content


def test_export_is_silent_and_leaves_the_model_as_it_was(tmp_path, capfd):
    model = nn.DataParallel(Net(nn.Dropout(0.5)).to(memory_format=torch.channels_last)).train()
    before, example = copy.deepcopy(model.state_dict()), image()
    export_onnx(model, example, tmp_path / "m.onnx")
    assert capfd.readouterr() == ("", "")
    assert all(module.training for module in model.modules())
    assert all(weight.requires_grad for weight in model.parameters())
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert graphs.inspect(tmp_path / "m.onnx").layers[0].module == "stem"


class Modern(nn.Module):
    """Each step is written, at opset 18, with something that an older opset lacks."""

    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(10)

    def forward(self, x):
        first, second, third = x.chunk(3, 1)
        x = torch.cat([nn.functional.hardswish(first), nn.functional.mish(second), nn.functional.gelu(third)], 1)
        x = nn.functional.pad(nn.functional.interpolate(self.norm(x), scale_factor=2.0), (1, 1))
        return nn.functional.avg_pool2d(x * x.mean(1, keepdim=True) + x.amax(3, keepdim=True), 2)


def test_old_opsets_really_work(tmp_path):
    model, first = Net(Modern()), None
    for opset, ir_version in ((17, 8), (15, 8), (13, 7)):
        first = export_onnx(model, image(), tmp_path / "m.onnx", max_opset=opset, like=first)
        summary = graphs.inspect(first.path)
        assert (summary.opset, summary.ir_version) == (first.opset, first.ir_version) == (opset, ir_version)
        onnx.checker.check_model(first.path, full_check=True)
        assert_computes(first.path, model, image(seed=3))


def test_the_ir_limit_lowers_the_opset(exported, tmp_path):
    older = export_onnx(Net(), image(), tmp_path / "m.onnx", max_ir_version=7, like=exported)
    assert (older.opset, older.ir_version) == (14, 7)


def test_an_opset_that_the_device_cannot_read_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"`export\.opset` is 20"):
        export_onnx(Net(), image(), tmp_path / "m.onnx", max_opset=19, settings=ExportSettings(opset=20))


def test_several_inputs_and_nested_outputs_keep_their_order_and_names(tmp_path):
    class Pair(nn.Module):
        def forward(self, left, right):
            return {"sum": left + right, "note": None, "parts": [left - right, left * 2]}

    same = image()
    export_onnx(Pair(), (same, same), tmp_path / "m.onnx")
    assert [port.name for port in graphs.inspect(tmp_path / "m.onnx").outputs] == ["sum", "parts_0", "parts_1"]
    left, right = image(seed=1).numpy(), image(seed=2).numpy()
    outputs = next(graphs.host_runner(tmp_path / "m.onnx")([(left, right)]))
    np.testing.assert_array_equal(outputs, [left + right, left - right, left * 2])


def test_a_dynamic_batch_holds_at_sizes_that_were_not_traced(tmp_path):
    export_onnx(Net(), image(), tmp_path / "m.onnx", settings=ExportSettings(dynamic_batch=True))
    assert graphs.inspect(tmp_path / "m.onnx").inputs[0].shape == ("batch", 3, 10, 12)
    assert_computes(tmp_path / "m.onnx", Net(), image(7))


def test_a_detector_traced_on_one_image_is_right_with_none_one_and_many_objects(tmp_path):
    class Finder(nn.Module):
        def forward(self, x):
            scores = x[0, 0].flatten()
            corners = torch.arange(120.0)[:, None] * 10 + torch.tensor([0.0, 0, 5, 5])
            boxes, scores = corners[scores > 3], scores[scores > 3]
            return boxes[nms(boxes, scores, 0.5)]

    def scene(count):
        pixels = torch.zeros(1, 3, 10, 12)
        pixels.view(-1)[:count] = 4 + torch.arange(count)
        return pixels

    export_onnx(Finder(), scene(2), tmp_path / "m.onnx", check_inputs=[(scene(n).numpy(),) for n in (0, 1, 50)])
    run = graphs.host_runner(tmp_path / "m.onnx")
    assert [len(boxes) for (boxes,) in run((scene(n).numpy(),) for n in (0, 1, 90))] == [0, 1, 90]


def test_a_narrower_model_reuses_the_trace(exported, tmp_path):
    narrower = Net(width=5, seed=1)
    assert not export_onnx(narrower, image(), tmp_path / "m.onnx", like=exported).traced
    assert_computes(tmp_path / "m.onnx", narrower, image(seed=2))


def test_a_changed_setting_is_traced_again_however_little_it_shows(exported, tmp_path):
    model = Net()
    model.body[0].bn.eps *= 2
    assert export_onnx(model, image(), tmp_path / "m.onnx", like=exported).traced


def test_a_width_baked_into_the_trace_is_not_carried_over(tmp_path):
    by_width = Step(lambda x: x / x.shape[1])
    first = export_onnx(Net(by_width), image(), tmp_path / "m.onnx")
    narrower = Net(by_width, width=4)
    assert export_onnx(narrower, image(), tmp_path / "m.onnx", like=first).traced
    assert_computes(tmp_path / "m.onnx", narrower, image(seed=2))


def test_diff_finds_the_module_whose_weights_are_not_the_files(exported):
    model = Net().eval()
    assert boardfit.diff(model, exported.path, image(2)).first is None
    model.body[0].bn.bias.data += 0.5
    found = boardfit.diff(model, exported.path, [(image(2), torch.zeros(2))] * 1000, samples=3)
    assert found.samples == 4
    assert found.first.module == found.worst[0].module == "body.0.bn"
    assert found.layers[0].error < 1e-6
