import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper

from boardfit import graphs
from boardfit.graphs import saturation
from boardfit_core.errors import InputError
from tests.graphs.small import chain, images, model_of, saved


@given(st.integers(1, 5), st.lists(st.integers(1, 11), max_size=5), st.booleans())
def test_any_batches_pass_through_a_fixed_size_unchanged(size, counts, reads_ahead):
    def doubled(batches):
        for (array,) in list(batches) if reads_ahead else batches:
            assert len(array) == size
            yield (array * 2,)

    batches = [(np.arange(count * 2).reshape(count, 2) + count,) for count in counts]
    outputs = graphs.in_batches_of(size, doubled)(batches)
    assert [array.tolist() for (array,) in outputs] == [(array * 2).tolist() for (array,) in batches]


def test_outputs_with_no_batch_axis_are_not_joined_as_if_they_had_one():
    run = graphs.in_batches_of(1, lambda batches: ((np.zeros((7, 4)),) for _ in batches))
    assert next(run([images(1)]))[0].shape == (7, 4)
    with pytest.raises(InputError, match="no batch axis"):
        next(run([images(2)]))


def test_a_fixed_batch_gives_what_a_dynamic_one_does():
    (fixed,), (dynamic,) = (next(graphs.host_runner(chain(batch))([images(5)])) for batch in (2, "batch"))
    np.testing.assert_allclose(fixed, dynamic, atol=1e-6)


def test_inputs_of_another_size_get_the_shape_that_the_model_takes():
    with pytest.raises(InputError, match=r"takes input \[1, 3, 8, 12\]"):
        next(graphs.host_runner(chain())([(np.zeros((1, 3, 9, 9), np.float32),)]))


def test_an_unknown_operator_is_named():
    with pytest.raises(InputError, match="Frobnicate"):
        graphs.host_runner(chain(activation="Frobnicate"))


def test_int8_is_exact_on_any_host_also_where_layers_share_weights(monkeypatch):
    def rounded(source, result, scale):
        yield helper.make_node("QuantizeLinear", [source, scale, "zero"], [f"{result}_levels"])
        yield helper.make_node("DequantizeLinear", [f"{result}_levels", scale, "zero"], [result])

    nodes = [helper.make_node("DequantizeLinear", ["levels", "steps", "zeros"], ["weight"], axis=0)]
    for name in "ab":
        nodes += [
            *rounded(name, f"{name}_in", "one"),
            helper.make_node("Conv", [f"{name}_in", "weight"], [f"{name}_sum"]),
        ]
        nodes += rounded(f"{name}_sum", f"{name}_out", "coarse")
    weights = {
        "levels": np.full((4, 8, 1, 1), 127, np.int8),
        "steps": np.ones(4, np.float32),
        "zeros": np.zeros(4, np.int8),
        "zero": np.uint8(0),
        "one": np.float32(1),
        "coarse": np.float32(127 * 8),
    }
    model = model_of(nodes, dict.fromkeys("ab", (1, 8, 2, 2)), {"a_out": None, "b_out": None}, weights)
    brightest = np.full((1, 8, 2, 2), 255, np.float32)
    for saturates in (saturation.saturates, lambda: True):
        monkeypatch.setattr("boardfit.graphs.host.saturates", saturates)
        np.testing.assert_array_equal(next(graphs.host_runner(model)([(brightest, brightest)])), 255 * 127 * 8)


def test_images_run_side_by_side_give_the_same_outputs_in_the_same_order():
    batches = [images(count, seed=count) for count in (1, 23, 4, 17)]
    alone, together = (graphs.host_runner(chain(), threads=1, streams=streams)(batches) for streams in (1, 3))
    for (expected,), (found,) in zip(alone, together, strict=True):
        np.testing.assert_array_equal(found, expected)


def test_the_structure_digest_ignores_weights_but_not_widths_or_operators(tmp_path):
    models = chain(), chain(spoil="head"), chain(width=16), chain(activation="Tanh"), chain(batch=2)
    first, *others = (graphs.structure_digest(saved(model, tmp_path / "model.onnx")) for model in models)
    assert [digest == first for digest in others] == [True, False, False, False]
