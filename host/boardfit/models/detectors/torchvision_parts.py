"""What torchvision's detectors have in common: a transform, a backbone and an anchor generator."""

from typing import Any

import torch
from torch import Tensor
from torchvision.models.detection.image_list import ImageList

from boardfit.models.detectors.base import Detector, Outline, shapes_only
from boardfit.scoring.decoding import Level
from boardfit_core.errors import InputError


class TorchvisionDetector(Detector):
    """The network's transform becomes the job's preprocessing, so it is not in the graph."""

    backbone: Any

    def __init__(self, network: Any) -> None:
        super().__init__()
        for name, child in network.named_children():
            if name != "transform":
                self.add_module(name, child)
        self.outline = Outline(network)
        transform = network.transform
        self.size_multiple = transform.size_divisible
        side = -(-min(transform.min_size[-1], transform.max_size) // self.size_multiple) * self.size_multiple
        width, height = transform.fixed_size or (side, side)
        self.input = (len(transform.image_mean), height, width)
        self.preprocessing = {
            "mean": transform.image_mean,
            "std": transform.image_std,
            "resize": "stretch" if transform.fixed_size else "letterbox",
            "interpolation": "linear",
        }

    def features(self, images: Tensor) -> dict[str, Tensor]:
        features = self.backbone(images)
        return {"0": features} if isinstance(features, Tensor) else features


def image_list(images: Tensor) -> ImageList:
    return ImageList(images, [(images.shape[2], images.shape[3])] * len(images))


def anchor_levels(generator: Any, images: Tensor, features: dict[str, Tensor]) -> tuple[Level, ...]:
    """The generator's own anchors, in the short form that a manifest holds."""
    maps = list(shapes_only(features).values())
    anchors = generator(image_list(images[:1]), maps)[0].cpu()
    levels = []
    for each, count in zip(maps, generator.num_anchors_per_location(), strict=True):
        rows, columns = each.shape[2:]
        grid, anchors = (
            anchors[: rows * columns * count].view(rows, columns, count, 4),
            anchors[rows * columns * count :],
        )
        span = (grid[-1, -1, 0] - grid[0, 0, 0]).tolist()
        step = (span[0] / max(columns - 1, 1), span[1] / max(rows - 1, 1))
        levels.append(Level(rows, columns, step, tuple(map(tuple, grid[0, 0].tolist()))))
        if not torch.allclose(torch.from_numpy(levels[-1].all_anchors()), grid.view(-1, 4), atol=0.01):
            raise InputError(
                f"The anchors of {type(generator).__name__} do not lie on a regular grid.",
                remedy="Use torchvision's AnchorGenerator or DefaultBoxGenerator.",
            )
    return tuple(levels)
