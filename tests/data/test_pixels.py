import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torchvision import transforms

from boardfit import InputError
from boardfit.data import ImageSet, image_folder, pixel_cache
from boardfit.data.boxes import boxes_from
from boardfit.data.pixels import load_picture
from boardfit.spec.data import IMAGENET_MEAN, IMAGENET_STD, Augment, Preprocess
from tests.data import files
from tests.data.files import noise, save

SMALL = Preprocess(height=8, width=8)
RAW = {"mean": 0, "std": 1 / 255}


def inputs_of(dataset):
    return np.concatenate([inputs for (inputs,) in dataset.inputs(3)])


def extent(mask):
    ys, xs = np.nonzero(mask)
    return [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]


@pytest.mark.parametrize(("mode", "suffix"), [("P", "png"), ("RGBA", "png"), ("CMYK", "tif"), ("RGB", "BMP")])
def test_colour_images_of_any_mode_give_their_colour(tmp_path, mode, suffix):
    path = save(tmp_path / f"a.{suffix}", Image.new("RGB", (5, 5), (204, 102, 51)).convert(mode))
    assert (load_picture(path, SMALL).pixels == (204, 102, 51)).all()
    assert (load_picture(path, Preprocess(height=8, width=8, colour="bgr")).pixels == (51, 102, 204)).all()


@pytest.mark.parametrize(("dtype", "scale", "suffix"), [("u1", 1, "png"), ("<u2", 257, "png"), (">u2", 257, "tif")])
@pytest.mark.parametrize("channels", [1, 3])
def test_grey_images_keep_their_levels_at_any_depth(tmp_path, dtype, scale, suffix, channels):
    levels = np.arange(0, 256, 4).reshape(8, 8)
    path = save(tmp_path / f"a.{suffix}", (levels * scale).astype(dtype))
    pixels = load_picture(path, Preprocess(height=8, width=8, channels=channels, **RAW)).pixels
    assert pixels.shape == (8, 8, channels) and (pixels == levels[..., None]).all()


@pytest.mark.parametrize("shape", [(50, 37, 3), (33, 71, 3)])
@pytest.mark.parametrize(
    ("settings", "steps"),
    [
        ({}, [transforms.Resize((28, 28))]),
        ({"resize": "crop", "crop_fraction": 0.875}, [transforms.Resize(32), transforms.CenterCrop(28)]),
    ],
)
def test_preprocessing_gives_what_torchvision_gives(tmp_path, shape, settings, steps):
    path = save(tmp_path / "a.png", noise(0, shape))
    theirs = transforms.Compose([*steps, transforms.ToTensor(), transforms.Normalize(IMAGENET_MEAN, IMAGENET_STD)])
    ours = inputs_of(image_folder(tmp_path, Preprocess(height=28, width=28, **settings)))
    np.testing.assert_allclose(ours[0], theirs(Image.open(path)), atol=1e-5)


@pytest.mark.parametrize("side", [11, 64])
def test_linear_interpolation_does_not_smooth_as_detectors_own_does_not(tmp_path, side):
    save(tmp_path / "a.png", pixels := noise(0, (40, 40, 3)))
    ours = inputs_of(image_folder(tmp_path, Preprocess(height=side, width=side, interpolation="linear", **RAW)))
    theirs = torch.nn.functional.interpolate(torch.tensor(pixels).permute(2, 0, 1)[None].float(), side, mode="bilinear")
    np.testing.assert_allclose(ours, theirs, atol=1.001)


@pytest.mark.parametrize("resize", ["stretch", "letterbox", "crop"])
@pytest.mark.parametrize(
    ("orientation", "drawn_upright"), [(1, True), (3, True), (6, True), *((o, False) for o in (5, 6, 7, 8))]
)
def test_boxes_stay_on_their_objects_in_a_rotated_photo(tmp_path, orientation, drawn_upright, resize):
    stored = np.zeros((40, 80, 3), np.uint8)
    stored[4:16, 24:44] = 255
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = save(tmp_path / "a.png", stored, exif=exif)
    shown = np.asarray(ImageOps.exif_transpose(Image.open(path))) if drawn_upright else stored
    boxes = boxes_from([(*extent(shown[..., 0]), 0, False)], shown.shape[1::-1])
    (inputs,), (placed,) = ImageSet.of([path], Preprocess(height=40, width=40, resize=resize, **RAW), [boxes]).take([0])
    assert placed.corners.tolist() == [extent(inputs[0, 0] > 127)]


def test_augmented_boxes_follow_their_objects(tmp_path):
    pixels = np.zeros((40, 80, 3), np.uint8)
    pixels[10:26, 20:50] = 255
    augment = Augment(flip="both", shift=0.3, zoom=0.4, brightness=0.2)
    boxes = [boxes_from([(20, 10, 50, 26, 0, False)])]
    dataset = ImageSet.of(
        [save(tmp_path / "a.png", pixels)], Preprocess(height=40, width=80, **RAW), boxes, ("a",), augment
    )
    (inputs,), targets = next(dataset.endless(30, seed=0))
    assert len({image.tobytes() for image in inputs}) == 30
    pairs = [
        (boxes.corners[0], extent(image[0] > 120))
        for image, boxes in zip(inputs, targets, strict=True)
        if len(boxes.labels)
    ]
    assert len(pairs) > 20
    np.testing.assert_allclose(*zip(*pairs, strict=True), atol=1)


def test_training_images_are_not_mirrored_unless_asked(tmp_path):
    path = save(tmp_path / "a.png", np.tile(np.arange(0, 256, 8, dtype=np.uint8), (32, 1)))

    def rising(augment):
        (inputs,), _ = next(ImageSet.of([path], Preprocess(height=32, width=32), augment=augment).endless(20, seed=0))
        return set((inputs[:, 0, 0, -1] > inputs[:, 0, 0, 0]).tolist())

    assert rising(Augment()) == {True}
    assert rising(Augment(flip="horizontal")) == {True, False}


@pytest.fixture
def decoded(monkeypatch, tmp_path):
    """The names of the files that have been decoded."""
    names = []
    monkeypatch.setenv("BOARDFIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(
        pixel_cache, "load_picture", lambda path, *rest: names.append(path.name) or load_picture(path, *rest)
    )
    files.class_folders(tmp_path, {"images": 5})
    return names


def test_an_image_is_decoded_once_when_first_needed_and_nothing_is_written_beside_it(tmp_path, decoded):
    image_folder(tmp_path / "images", SMALL).take([0])
    assert len(decoded) == 1
    first = inputs_of(image_folder(tmp_path / "images", SMALL))
    assert (inputs_of(image_folder(tmp_path / "images", SMALL)) == first).all()
    assert sorted(decoded) == sorted(path.name for path in (tmp_path / "images").iterdir())


def test_a_torn_record_is_decoded_again(tmp_path, decoded):
    first = inputs_of(image_folder(tmp_path / "images", SMALL))
    (cache,) = (tmp_path / "cache/pixels").iterdir()
    cache.write_bytes(cache.read_bytes()[:-20] + bytes(20))
    assert (inputs_of(image_folder(tmp_path / "images", SMALL)) == first).all()
    assert len(decoded) == 6


def test_a_changed_image_is_not_served_from_the_cache(tmp_path, decoded):
    before = image_folder(tmp_path / "images", SMALL)
    inputs_of(before)
    save(tmp_path / "images/2.png", np.zeros((9, 9), np.uint8))
    after = image_folder(tmp_path / "images", SMALL)
    assert sum(image.std((1, 2)).max() < 1e-6 for image in inputs_of(after)) == 1
    assert after.fingerprint != before.fingerprint


def test_the_cache_keeps_to_its_limit_and_the_rest_is_still_read(tmp_path, decoded, monkeypatch):
    inputs_of(image_folder(tmp_path / "images", Preprocess(height=9, width=9)))
    monkeypatch.setattr(pixel_cache, "MAX_CACHE_BYTES", 500)
    dataset = image_folder(tmp_path / "images", SMALL)
    assert (inputs_of(dataset) == inputs_of(dataset)).all()
    assert sum(file.stat().st_size for file in (tmp_path / "cache/pixels").iterdir()) <= 500
    assert len(decoded) == 5 + 5 + 3


@pytest.mark.parametrize("kept", [0, 4, 400])
def test_a_corrupt_image_is_named(tmp_path, kept):
    path = save(tmp_path / "cut short.jpg", noise(0, (64, 64, 3)))
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=r"cut short\.jpg"):
        inputs_of(image_folder(tmp_path, SMALL))
