import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from boardfit import graphs
from boardfit_core.errors import InputError
from tests.graphs.small import chain, images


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
