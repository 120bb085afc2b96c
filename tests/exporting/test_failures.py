import pytest
import torch
from torch import nn

from boardfit import graphs
from boardfit.exporting import ParityError, export_onnx
from boardfit.spec.export import ExportSettings
from boardfit.spec.settings import parse
from boardfit_core.errors import InputError
from tests.exporting.nets import Net, Step, image

FIXES = """
from torch import nn

def plain(module):
    return nn.Identity()

def other(module):
    return nn.Tanh()

def on_batch(model, images):
    return model(list(images))["logits"]
"""


@torch.library.custom_op("boardfit_tests::copy", mutates_args=())
def vendor_copy(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


vendor_copy.register_fake(torch.empty_like)


class Vendor(nn.Module):
    def forward(self, x):
        return vendor_copy(x)


class Exposure(nn.Module):
    """Brightens dark images. Its author kept the decision from the last real call, to get it past the tracer."""

    def forward(self, x):
        if not torch.compiler.is_exporting():
            self.dark = bool(x.max() < 3)
        return x * 2 if self.dark else x


@pytest.fixture
def settings(tmp_path):
    (tmp_path / "fixes.py").write_text(FIXES)
    return lambda **values: parse(ExportSettings, values, origin="export", folder=tmp_path)


def refusal(model, path, **options):
    with pytest.raises(InputError) as caught:
        export_onnx(model, image(), path / "m.onnx", **options)
    assert not (path / "m.onnx").exists()
    assert len(str(caught.value).splitlines()) <= 6
    return caught.value


def test_an_unsupported_operator_is_reported_with_its_module_and_line(tmp_path):
    error = refusal(Net(Vendor()), tmp_path)
    assert error.fact == "boardfit_tests.copy.default, in body.1 (Vendor), has no ONNX operator."
    assert error.cause.endswith("return vendor_copy(x)")


def test_a_replacement_is_exported_in_its_place(tmp_path, settings):
    model = Net(Vendor())
    done = export_onnx(model, image(), tmp_path / "m.onnx", settings=settings(replace={"Vendor": "fixes.py:plain"}))
    assert done.parity_error < 1e-5
    assert isinstance(model.body[1], Vendor)


def test_a_replacement_that_computes_something_else_is_refused(tmp_path, settings):
    error = refusal(Net(Vendor()), tmp_path, settings=settings(replace={"body.[1]": "fixes.py:other"}))
    assert "The first layer that parts is body.1 (Tanh)" in error.cause
    assert "`export.replace` change the outputs" in error.remedy


def test_a_replacement_that_matches_nothing_lists_the_classes(tmp_path, settings):
    assert "Vendor" in refusal(Net(Vendor()), tmp_path, settings=settings(replace={"vendor": "fixes.py:plain"})).cause


def test_a_tensor_only_forward_is_exported_in_place_of_the_models(tmp_path, settings):
    model = Step(lambda pictures: {"logits": pictures[0].mean((1, 2))[None], "count": len(pictures)})
    chosen = settings(forward="fixes.py:on_batch", input_names=["images"], output_names=["logits"])
    summary = graphs.inspect(export_onnx(model, image(), tmp_path / "m.onnx", settings=chosen).path)
    assert [(port.name, port.shape) for port in (*summary.inputs, *summary.outputs)] == [
        ("images", (1, 3, 10, 12)),
        ("logits", (1, 3)),
    ]


def test_a_branch_on_a_tensors_values_is_reported_with_its_module(tmp_path):
    error = refusal(Net(Step(lambda x: x * 2 if x.mean() > 0 else x)), tmp_path)
    assert "body.1 (Step) depends on a tensor's values" in error.fact
    assert "x.mean() > 0" in error.cause


def test_frozen_control_flow_is_caught_on_an_image_that_was_not_traced(tmp_path):
    error = refusal(Net(Exposure()), tmp_path, check_inputs=[((image() * 0.01).numpy(),), ((image() * 9).numpy(),)])
    assert isinstance(error, ParityError)
    assert error.fact.startswith("On check input")
    assert "The first layer that parts is body.1 " in error.cause
    assert "frozen" in error.remedy


def test_a_branch_on_the_batch_size_is_caught_at_another_size(tmp_path, settings):
    model = Net(Step(lambda x: x * 2 if x.shape[0] > 3 else x))
    assert "a batch of 5" in refusal(model, tmp_path, settings=settings(dynamic_batch=True)).fact


def test_a_loop_over_the_samples_cannot_have_a_dynamic_batch(tmp_path, settings):
    model = Net(Step(lambda x: torch.stack([x[index] for index in range(len(x))])))
    assert "dynamic batch" in refusal(model, tmp_path, settings=settings(dynamic_batch=True)).fact


def test_a_model_that_is_random_in_evaluation_is_told_so(tmp_path):
    assert "another answer each time" in refusal(Net(Step(lambda x: x + 9 * torch.rand_like(x))), tmp_path).remedy


def test_an_operator_newer_than_the_device_is_named_with_its_module(tmp_path):
    warp = Step(lambda x: nn.functional.grid_sample(x, x[:, :2].permute(0, 2, 3, 1), align_corners=False))
    assert refusal(Net(warp), tmp_path, max_opset=15).fact == "GridSample, in body.1, cannot be written at opset 15."


def test_a_model_that_gives_nan_is_not_passed_as_agreeing(tmp_path):
    assert "NaN" in refusal(Net(Step(lambda x: x * torch.nan)), tmp_path).fact


def test_an_example_of_the_wrong_shape_gets_a_short_error(tmp_path):
    assert "shape [1, 3, 10, 12]" in refusal(nn.Linear(5, 2), tmp_path).fact
