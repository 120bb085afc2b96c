"""The `data` section of a job, and the preprocessing that it comes to."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, ValidationInfo, model_validator

from boardfit.spec.model import Side, anchored_code, described, names_a_file
from boardfit.spec.settings import Settings, UserPath, anchored

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
_MAX_MEAN = 1.5

Resize = Literal["stretch", "crop", "letterbox"]
Interpolation = Literal["bilinear", "bicubic", "nearest", "linear"]
Colour = Literal["rgb", "bgr"]


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, int | float) else value


def _source(value: Any, info: ValidationInfo) -> Any:
    if isinstance(value, str) and names_a_file(value):
        return anchored_code(value, info)
    if isinstance(value, str | Path):
        return anchored(value, info)
    if isinstance(value, int | float | dict) or (isinstance(value, list) and all(isinstance(v, str) for v in value)):
        raise ValueError("give one path, or FILE.py:FUNCTION for a loader of your own.")
    return value


def _names(value: Any) -> Any:
    return [str(name) if type(name) is int else name for name in value] if isinstance(value, list | tuple) else value


Mean = Annotated[tuple[float, ...], BeforeValidator(_listed), Field(min_length=1, max_length=3)]
Std = Annotated[tuple[Annotated[float, Field(gt=0)], ...], BeforeValidator(_listed), Field(min_length=1, max_length=3)]
CropFraction = Annotated[float, Field(ge=0.1, le=1)]
Level = Annotated[int, Field(ge=0, le=255)]
Source = Annotated[Any, AfterValidator(_source), PlainSerializer(described, when_used="json-unless-none")]
"""A `Path`; or the user's loader, as `FILE.py:FUNCTION` or from Python as itself."""


class Preprocess(Settings):
    """How an image becomes the model's input: `(pixels / 255 - mean) / std`, as float32 in NCHW."""

    height: Side
    width: Side
    channels: Literal[1, 3] = 3
    resize: Resize = "stretch"
    crop_fraction: CropFraction = 1.0
    """The share of the shorter side that `crop` keeps."""

    pad_value: Level = 114
    interpolation: Interpolation = "bilinear"
    """`bilinear` and `bicubic` are Pillow's, which smooth when they shrink. `linear` is OpenCV's, which does not."""

    colour: Colour = "rgb"
    mean: Mean = IMAGENET_MEAN
    """In the order of the model's channels, as is `std`. One value stands for all channels."""

    std: Std = IMAGENET_STD

    @model_validator(mode="after")
    def _one_value_per_channel(self) -> Self:
        for name, values in (("mean", self.mean), ("std", self.std)):
            if len(values) not in (1, self.channels):
                raise ValueError(
                    f"`{name}` has {len(values)} values for an input of {self.channels} channel(s). "
                    "Give one for each channel."
                )
        if max(self.mean) > _MAX_MEAN:
            raise ValueError("`mean` and `std` apply to pixels from 0 to 1. Divide both by 255.")
        return self


class Augment(Settings):
    """Random changes to training images. The defaults keep every label true, so they include no flip."""

    flip: Literal["none", "horizontal", "vertical", "both"] = "none"
    shift: float = Field(default=0.06, ge=0, le=0.5)
    """The largest move, as a share of the side."""

    zoom: float = Field(default=0.0, ge=0, le=0.75)
    """Images are scaled by up to this share, in or out."""

    brightness: float = Field(default=0.0, ge=0, le=0.75)
    """Pixels are scaled by up to this share, up or down."""


class DataSpec(Settings):
    """Preprocessing that is left out comes from the model's own configuration, or else from `Preprocess`."""

    train: Source = None
    val: Source = None
    test: Source = None
    calibration: Source = None
    images: UserPath | None = None
    """The folder of a COCO or CSV file's images, where they are not found beside it."""

    classes: Annotated[tuple[str, ...], BeforeValidator(_names), Field(min_length=1)] | None = None
    """Class names in the order of the model's outputs."""

    held_out: float = Field(default=0.2, gt=0, lt=1)
    """The share of `train` that is set aside where there is no `val`."""

    seed: int = Field(default=0, ge=0)
    resize: Resize | None = None
    crop_fraction: CropFraction | None = None
    pad_value: Level | None = None
    interpolation: Interpolation | None = None
    colour: Colour | None = None
    mean: Mean | None = None
    std: Std | None = None
    augment: Augment = Augment()

    @model_validator(mode="after")
    def _has_images(self) -> Self:
        if self.train is None and self.calibration is None:
            raise ValueError("add `train`, the images to train on. They need no labels.")
        if self.crop_fraction is not None and self.resize != "crop":
            raise ValueError("`crop_fraction` has no effect without `resize: crop`. Add that, or remove it.")
        return self

    def stated_preprocessing(self) -> dict[str, Any]:
        return self.model_dump(include=set(Preprocess.model_fields), exclude_none=True)
