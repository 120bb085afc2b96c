import json

import numpy as np
import pytest

from boardfit import graphs, quantization
from boardfit.spec.recipes import Recipe
from boardfit_core.errors import InputError
from tests.graphs.small import chain, images, saved


def renamed(model):
    for node in model.graph.node:
        node.name = ""
        for names in (node.input, node.output):
            names[:] = [name[::-1] if "/" in name else name for name in names]
    return model


def test_a_model_does_not_part_from_itself():
    found = graphs.layer_errors(chain(), chain("batch"), [images(3)])
    assert (found.first, found.worst, found.samples) == (None, (), 3)
    assert [layer.error for layer in found.layers] == [0] * 6


@pytest.mark.parametrize("other", [chain(spoil="body.0"), renamed(chain(spoil="body.0"))], ids=["by name", "by place"])
def test_the_layer_that_adds_the_error_is_blamed_and_not_those_that_carry_it(other):
    found = graphs.layer_errors(chain(), other)
    assert found.first == found.worst[0]
    assert (found.first.module, found.first.error) == ("body.0", pytest.approx(0.5))
    assert found.layers[-1].error == pytest.approx(0.5)
    assert found.layers[-1].added == 0


def test_a_quantized_tensor_is_read_as_the_next_layer_sees_it(tmp_path):
    original, quantized = saved(chain(), tmp_path / "float.onnx"), tmp_path / "int8.onnx"
    quantization.convert(original, quantized, Recipe("arm", "int8", 18, 8), [images(1, seed) for seed in range(16)])
    inside = graphs.layer_errors(original, quantized, [images(4)])
    assert inside.first is None
    assert 1e-3 < inside.outputs.relative < 0.1

    clipped = graphs.layer_errors(original, quantized, [(images(4)[0] * 10,)])
    assert clipped.first.module.startswith("stem")


def test_layers_of_other_widths_are_listed_and_not_compared():
    found = graphs.layer_errors(chain(), chain(width=4))
    assert len(found.unmatched) == 6
    assert "shape [1, 4, 8, 12]" in found.outputs.mismatch
    assert json.loads(json.dumps(found.to_json(), allow_nan=False))["outputs"]["relative"] is None


def test_models_with_other_inputs_are_refused():
    with pytest.raises(InputError, match="different inputs"):
        graphs.layer_errors(chain(1), chain(2))


def test_the_command_names_the_first_layer_and_gates_only_when_asked(cli, tmp_path):
    files = saved(chain(), tmp_path / "a.onnx"), saved(chain(spoil="head"), tmp_path / "b.onnx")
    np.save(tmp_path / "samples.npy", images(3)[0])
    shown = cli("diff", *files)
    assert shown.returncode == 0
    assert "The first layer that parts is head (Conv), by 0.5." in shown.stdout

    gated = cli("diff", *files, "--data", tmp_path / "samples.npy", "--tolerance", "0.4", "--json")
    document = json.loads(gated.stdout)
    assert (gated.returncode, document["samples"], document["first"]["module"]) == (1, 3, "head")
