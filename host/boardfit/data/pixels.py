"""From an image file to a model's input. Training, calibration and scoring all come through here."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from boardfit.spec.data import Preprocess
from boardfit_core.errors import InputError

_FILTERS = {
    "bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
    "nearest": Image.Resampling.NEAREST,
}


@dataclass(frozen=True)
class Picture:
    """An image at the model's input size, as 8-bit HWC in the model's colour order."""

    pixels: np.ndarray
    size: tuple[int, int]
    """The width and height of the upright original."""

    orientation: int
    """The file's EXIF orientation, which is 1 if it is stored upright."""


@dataclass(frozen=True)
class Placement:
    """Where an image of `size` lies in the model's input, once resized. A crop has a negative corner."""

    size: tuple[int, int]
    resized: tuple[int, int]
    corner: tuple[int, int] = (0, 0)

    def to_input(self, boxes: np.ndarray) -> np.ndarray:
        return boxes * np.tile(np.divide(self.resized, self.size), 2) + np.tile(self.corner, 2)

    def to_image(self, boxes: np.ndarray) -> np.ndarray:
        moved = (boxes - np.tile(self.corner, 2)) * np.tile(np.divide(self.size, self.resized), 2)
        return moved.clip(0, np.tile(self.size, 2))


def place(size: tuple[int, int], preprocess: Preprocess) -> Placement:
    width, height = preprocess.width, preprocess.height
    if preprocess.resize == "stretch":
        return Placement(size, (width, height))
    if preprocess.resize == "letterbox":
        scale = min(width / size[0], height / size[1])
        resized = max(1, round(size[0] * scale)), max(1, round(size[1] * scale))
        return Placement(size, resized, ((width - resized[0]) // 2, (height - resized[1]) // 2))
    # Rounded as torchvision's Resize and CenterCrop round, since most classifiers were validated with those.
    least = int(width / preprocess.crop_fraction), int(height / preprocess.crop_fraction)
    if least[0] * size[1] >= least[1] * size[0]:
        resized = least[0], least[0] * size[1] // size[0]
    else:
        resized = least[1] * size[0] // size[1], least[1]
    return Placement(size, resized, (-round((resized[0] - width) / 2), -round((resized[1] - height) / 2)))


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(
            f"{path} could not be read as an image.",
            cause=getattr(error, "strerror", None) or str(error).replace(f" {str(path)!r}", ""),
            remedy="Replace or remove that file, then run the same command again.",
        ) from error


def stored_size(path: Path) -> tuple[int, int]:
    with _opened(path) as image:
        return image.size


def load_picture(path: Path, preprocess: Preprocess) -> Picture:
    with _opened(path) as image:
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        ImageOps.exif_transpose(image, in_place=True)
        return as_picture(image, preprocess, orientation if orientation in range(1, 9) else 1)


def as_picture(image: Image.Image, preprocess: Preprocess, orientation: int = 1) -> Picture:
    pixels = np.atleast_3d(_fit(_eight_bit(image).convert("RGB" if preprocess.channels == 3 else "L"), preprocess))
    return Picture(pixels[..., ::-1] if preprocess.colour == "bgr" else pixels, image.size, orientation)


def _eight_bit(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise ValueError("Its pixels are floating-point numbers of unknown range. Read it with a loader of your own.")
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit values to 255.
        return Image.fromarray(((np.asarray(image).astype(np.int32).clip(0, 65535) + 128) // 257).astype(np.uint8))
    return image.convert("RGBA") if image.mode == "P" else image


def _fit(image: Image.Image, preprocess: Preprocess) -> np.ndarray:
    placement = place(image.size, preprocess)
    if preprocess.interpolation == "linear":
        image = image.transform(
            placement.resized, Image.Transform.EXTENT, (0, 0, *image.size), Image.Resampling.BILINEAR
        )
    else:
        image = image.resize(placement.resized, _FILTERS[preprocess.interpolation])
    canvas = Image.new(image.mode, (preprocess.width, preprocess.height), (preprocess.pad_value,) * preprocess.channels)
    canvas.paste(image, placement.corner)
    return np.asarray(canvas)


def normalise(pixels: np.ndarray, preprocess: Preprocess) -> np.ndarray:
    """8-bit NHWC to the float32 NCHW that the model takes."""
    mean, std = (np.reshape(values, (-1, 1, 1)) for values in (preprocess.mean, preprocess.std))
    inputs = pixels.transpose(0, 3, 1, 2).astype(np.float32, order="C")
    inputs *= (1 / (255 * std)).astype(np.float32)
    inputs -= (mean / std).astype(np.float32)
    return inputs
