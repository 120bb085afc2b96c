"""A built model, with what is known of it."""

from dataclasses import dataclass, field
from typing import Any

from torch import nn

from boardfit.models.detectors import Detector


@dataclass(frozen=True)
class Network:
    """A model as its author wrote it, with what its own configuration says."""

    module: nn.Module
    arguments: dict[str, Any] = field(default_factory=dict)
    """What builds the same architecture again, without the checkpoint or the data."""

    input: tuple[int, int, int] | None = None
    preprocessing: dict[str, Any] = field(default_factory=dict)
    classes: tuple[str, ...] | None = None
    pretrained: bool = False
    """Whether the weights are the library's published ones."""

    @property
    def is_detector(self) -> bool:
        return isinstance(self.module, Detector)
