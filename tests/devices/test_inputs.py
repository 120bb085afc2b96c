import numpy as np
import pytest
from PIL import Image

from boardfit import InputError
from boardfit.devices.inputs import input_sets, inputs_from, rebatched
from boardfit.graphs import Port

IMAGE = Port("image", "float32", ("n", 3, "h", "w"))
FIXED = Port("image", "float32", (2, 3, 4, 4))


def test_noise_is_seeded_and_takes_the_shape_given():
    ports = [IMAGE, Port("ids", "int64", ("n", 5))]
    (first,), (again,) = (input_sets(ports, {"image": (1, 3, 8, 6)}, None) for _ in range(2))
    assert [(array.shape, array.dtype.name) for array in first] == [((1, 3, 8, 6), "float32"), ((1, 5), "int64")]
    np.testing.assert_array_equal(first[0], again[0])


def test_samples_are_dealt_into_the_models_batches_and_other_inputs_stay_whole():
    images = np.arange(5.0).reshape(5, 1, 1, 1) * np.ones((3, 4, 4))
    sets = input_sets([FIXED, Port("anchors", "float32", (5,))], {}, (images, np.arange(5.0)))
    assert [inputs[0][:, 0, 0, 0].tolist() for inputs in sets] == [[0, 1], [2, 3]]
    assert [(inputs[0].dtype.name, inputs[1].tolist()) for inputs in sets] == [("float32", [0, 1, 2, 3, 4])] * 2


@pytest.mark.parametrize(
    ("ports", "shapes", "given", "message"),
    [
        ([IMAGE], {}, None, "--shape image="),
        ([IMAGE], {"input": (1, 3, 8, 8)}, None, "no input 'input'"),
        ([IMAGE, FIXED], {"": (1, 3, 8, 8)}, None, "needs a name"),
        ([IMAGE], {"": (1, 4, 8, 8)}, None, r"is \[1, 4, 8, 8\]"),
        ([IMAGE], {"": (1, 3, 10**5, 10**5)}, None, "over the limit"),
        ([FIXED], {}, (np.zeros((2, 4, 4, 3)),), r"is \[2, 4, 4, 3\]"),
        ([FIXED], {}, (np.zeros((2, 3, 4, 4), np.uint8),), "takes float32, and was given uint8"),
        ([FIXED], {}, (np.zeros((0, 3, 4, 4)),), "no samples"),
        ([FIXED], {}, (np.float32(1),), r"is \[\]"),
    ],
)
def test_inputs_that_do_not_fit_are_refused(ports, shapes, given, message):
    with pytest.raises(InputError, match=message):
        input_sets(ports, shapes, given)


def test_only_a_dynamic_batch_can_be_changed():
    assert rebatched([IMAGE], (np.ones((1, 3, 4, 4)),), 6)[0].shape == (6, 3, 4, 4)
    with pytest.raises(InputError, match="batches of 2 only"):
        rebatched([FIXED], (np.ones((2, 3, 4, 4)),), 6)


def test_images_are_normalised_for_floats_and_left_raw_for_bytes(tmp_path):
    Image.new("RGB", (9, 7), (255, 51, 0)).save(tmp_path / "one.png")

    (floats,) = inputs_from(tmp_path, [FIXED], mean=[0.5], std=[0.5])
    (pixels,) = inputs_from(tmp_path, [Port("frame", "uint8", (1, 6, 8, 3))])

    assert floats[0, :, 0, 0] == pytest.approx([1, -0.6, -1])
    assert (pixels.shape, pixels[0, 0, 0].tolist()) == ((1, 6, 8, 3), [255, 51, 0])


def test_arrays_are_matched_by_name_and_never_unpickled(tmp_path):
    ports = [Port("a", "float32", (1,)), Port("b", "float32", (1,))]
    np.savez(tmp_path / "named.npz", b=[2.0], a=[1.0])
    np.savez(tmp_path / "objects.npz", a=np.array([{}]), b=[1.0])

    assert [array.item() for array in inputs_from(tmp_path / "named.npz", ports)] == [1, 2]
    with pytest.raises(InputError, match="plain NumPy arrays"):
        inputs_from(tmp_path / "objects.npz", ports)
