"""What every family of detectors is turned into: a module with raw outputs, its own loss, and a way to decode it."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import torch
from torch import Tensor, nn

from boardfit.scoring.decoding import Decoding

Targets = list[dict[str, Tensor]]
"""For each image, `boxes` as x1, y1, x2, y2 in the input's pixels, and `labels` as columns of the class logits."""


@dataclass(frozen=True)
class Heads:
    """The raw outputs of a training step."""

    outputs: dict[str, Tensor]
    """As `forward` gives them. From a two-stage model, those of its first stage."""

    second_stage: Callable[[Tensor], dict[str, Tensor]] | None = None
    """Runs the box head on the given proposals."""

    proposals: Callable[[], Tensor] | None = None


class Detector(nn.Module, ABC):
    """Takes a batch of normalised images of one size, and stops before decoding and the final NMS.

    It holds the network's layers under their own names, so patterns, plans and reports use the names the user knows.
    """

    head_name = "head"
    """The module that turns feature maps into outputs. Features are distilled before it."""

    size_multiple = 32
    preprocessing: Mapping[str, Any] = MappingProxyType({})
    input: tuple[int, int, int] | None = None
    classes: tuple[str, ...] | None = None

    @abstractmethod
    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """`class_logits`, `box_codes` and at times a third output, as `Decoding` describes them."""

    @abstractmethod
    def step(self, images: Tensor, targets: Targets | None) -> tuple[Heads, Tensor | None]:
        """The outputs, and with targets the network's own loss, whether the module is training or not."""

    @abstractmethod
    def decoding(self, images: Tensor) -> Decoding:
        """How to read the outputs for images of this size, with every column that is not background as a class."""


class Outline:
    """A module's code and settings without its layers, to run that code on other layers or on given results.

    This is how a network's own matching and loss are used, in float, on outputs that were made in mixed precision.
    """

    def __init__(self, module: nn.Module) -> None:
        self._module = copy.copy(module)
        self._module._modules = {}

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._module, name)

    def filled(self, layers: nn.Module, **stand_ins: Any) -> Any:
        """The module with the children of `layers` and the `stand_ins`, and with its training code switched on."""
        module = copy.copy(self._module)
        module._modules = {**layers._modules, **stand_ins}
        module.training = True
        return module


def total(losses: dict[str, Tensor]) -> Tensor:
    return torch.stack(list(losses.values())).sum()


def in_float(images: Tensor) -> torch.autocast:
    return torch.autocast(images.device.type, enabled=False)


def shapes_only(features: dict[str, Tensor]) -> dict[str, Tensor]:
    """Stands for `features` where only their sizes are read. Anchors take their type, and must not be 16-bit."""
    return {
        name: each.new_empty((len(each), 0, *each.shape[2:]), dtype=torch.float32) for name, each in features.items()
    }
