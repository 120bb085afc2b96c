"""How a model is to be quantized, and the record of what was done to each of its layers."""

from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import Field, TypeAdapter, model_validator

from boardfit.spec.recipes import Precision, Recipe
from boardfit.spec.settings import Settings

Method = Literal["least_error", "percentile", "minmax"]


class QuantizationSettings(Settings):
    method: Method = "least_error"
    percentiles: tuple[float, float] = (0.1, 99.9)
    images: int = Field(default=128, ge=1, le=1_000_000)
    equalize: bool = True
    correct_bias: bool = True
    rounding: Literal["learned", "nearest"] = "learned"
    sensitivity_images: int | None = Field(default=None, ge=0, le=1024)
    keep_float: tuple[str, ...] = ()
    mixed_precision: bool = True
    min_signal_db: float = Field(default=15.0, ge=0, le=80)
    """What mixed precision aims at outside a job, where there is no score to go by."""
    qat: bool = True

    @model_validator(mode="after")
    def _check_percentiles(self) -> Self:
        low, high = self.percentiles
        if not 0 <= low < 50 < high <= 100:
            raise ValueError("`percentiles` is a low one and a high one from 0 to 100, such as [0.1, 99.9].")
        return self


@dataclass(frozen=True)
class TensorRange:
    """The interval that an activation's 256 levels cover, beside the extremes that calibration saw."""

    low: float
    high: float
    seen_low: float
    seen_high: float
    clipped_share: float = 0.0


@dataclass(frozen=True)
class LayerPlan:
    """A convolution or matrix product.

    `name` is its PyTorch module where the file records one. `reason` says why a layer stayed in float.
    `noise_db` is the signal-to-noise ratio of its output in the quantized model, with all earlier layers' errors.
    `sensitivity` is its own share of the error in the model's outputs; the layers' shares sum to 1.
    """

    name: str
    node: str
    op: str
    precision: Precision
    macs: int
    reason: str = ""
    input_range: TensorRange | None = None
    output_range: TensorRange | None = None
    noise_db: float | None = None
    sensitivity: float | None = None


@dataclass(frozen=True)
class Finding:
    """Something calibration saw that the user should know. `layer` is empty when it concerns the whole model."""

    kind: Literal["dead", "saturated", "unlike_data", "few_images"]
    layer: str
    text: str


@dataclass(frozen=True)
class QuantizationPlan:
    """`method` is how the ranges were found: a `Method`, `qat`, `rough`, or empty for a float precision."""

    recipe: Recipe
    layers: tuple[LayerPlan, ...] = ()
    method: str = ""
    images: int = 0
    output_noise_db: float | None = None
    findings: tuple[Finding, ...] = ()
    format: Literal[1] = 1

    @property
    def precision(self) -> Precision:
        return self.recipe.precision

    @property
    def int8_share(self) -> float:
        """The share of the multiplications that run in INT8."""
        total = sum(layer.macs for layer in self.layers)
        return sum(layer.macs for layer in self.layers if layer.precision == "int8") / total if total else 0.0

    def to_json(self) -> dict[str, Any]:
        return TypeAdapter(type(self)).dump_python(self, mode="json")
