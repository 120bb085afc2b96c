from pathlib import Path

import numpy as np
import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from boardfit_core import failures, tensors, transport, wire
from boardfit_core.errors import DeviceError, InputError
from proto.generate import generate

DTYPES = st.one_of(arrays.boolean_dtypes(), arrays.integer_dtypes(), arrays.floating_dtypes())


def test_the_committed_messages_are_those_of_the_proto_file(tmp_path):
    generate(tmp_path)
    fresh, committed = (folder / "wire.binpb" for folder in (tmp_path, Path(wire.__file__).parent))
    assert FileDescriptorSet.FromString(fresh.read_bytes()) == FileDescriptorSet.FromString(committed.read_bytes())


@given(arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, min_side=0)))
def test_arrays_of_any_byte_order_and_layout_come_back_equal_and_writable(array):
    (back,) = tensors.unpack(wire.Batch.FromString(tensors.pack([array.T]).SerializeToString()))
    np.testing.assert_array_equal(back, array.T)
    assert (back.shape, back.dtype.name, back.flags.writeable) == (array.T.shape, array.dtype.name, True)


@pytest.mark.parametrize(
    "tensor", [wire.Tensor(dtype="object", shape=[1], data=bytes(8)), wire.Tensor(dtype="int8", shape=[9], data=b"x")]
)
def test_objects_and_short_data_are_refused(tensor):
    with pytest.raises(InputError):
        tensors.unpack(wire.Batch(tensors=[tensor]))


def test_messages_of_any_length_are_cut_and_joined_again():
    messages = [b"\x07" * (transport.PIECE_BYTES * count + extra) for count in (0, 1, 2) for extra in (0, 1)]
    assert list(transport.joined(piece for message in messages for piece in transport.pieces(message))) == messages


@pytest.mark.parametrize("kind", [InputError, DeviceError, failures.ModelFailed, failures.NotStored])
def test_an_error_keeps_its_kind_and_both_ends_of_a_long_cause(kind):
    message = failures.to_message(kind("Fact.", cause=f"first{'é' * 9000}last", remedy="Remedy."))
    error = failures.to_error(message)

    assert (type(error), error.fact, error.remedy) == (kind, "Fact.", "Remedy.")
    assert error.cause.startswith("first") and error.cause.endswith("last") and message.ByteSize() < 5000
