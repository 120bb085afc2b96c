"""The job file's `training`, `distillation` and `sparsity` sections."""

from typing import Literal

from pydantic import Field, PositiveFloat

from boardfit.spec.settings import Settings


class TrainingSettings(Settings):
    epochs: PositiveFloat | None = None
    batch_size: int | None = Field(default=None, ge=2, le=4096)
    """Unless given, 32, or fewer where the images are large."""
    optimizer: Literal["muon", "adamw"] = "muon"
    learning_rate: float = Field(default=0.03, gt=0, le=1)
    """The size of a step as a share of each layer's own weights, so one value suits any checkpoint."""
    weight_decay: float = Field(default=0.01, ge=0, le=1)
    device: str = Field(default="auto", pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")
    mixed_precision: bool = True


class DistillationSettings(Settings):
    temperature: PositiveFloat = 4.0
    output_weight: float = Field(default=0.7, ge=0, le=1)
    """The labels get the rest."""
    feature_weight: float | None = Field(default=None, ge=0)
    """On the share of each boundary's variance that the student leaves unexplained. The task's own, unless given."""


class SparsitySettings(Settings):
    penalty: PositiveFloat = 1e-4
    epochs: PositiveFloat = 10
    tolerated_drop: float = Field(default=2.0, ge=0)
