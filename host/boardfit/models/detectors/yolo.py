"""Ultralytics YOLO (v8 and 11), through the user's own installation. None of it is imported unless a job names it."""

import importlib
import os
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self
from unittest import mock

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from boardfit.models.checkpoints import consent_needed, read_checkpoint
from boardfit.models.detectors.base import Detector, Heads, Outline, Targets, in_float
from boardfit.scoring.decoding import Decoding, Level
from boardfit_core.errors import InputError

# The settings of its validator, so that the two scores can be compared.
_SCORE_THRESHOLD = 0.001
_NMS_IOU = 0.7
_MAX_CANDIDATES = 30_000
_MAX_DETECTIONS = 300


def is_yolo(network: nn.Module) -> bool:
    return any(kind.__module__.startswith("ultralytics.") for kind in type(network).__mro__)


def read_yolo(path: Path, *, trust_pickle: bool) -> nn.Module:
    if not trust_pickle:
        raise consent_needed(path, "Ultralytics saves whole models, not only their tensors.")
    _import_ultralytics()
    checkpoint = read_checkpoint(path, trust_pickle=True)
    network = (checkpoint.get("ema") or checkpoint.get("model")) if isinstance(checkpoint, dict) else None
    if not isinstance(network, nn.Module) or not is_yolo(network):
        raise InputError(
            f"{path} is not an Ultralytics checkpoint.", remedy="Give the best.pt that its training wrote."
        )
    network.args = checkpoint.get("train_args") or getattr(network, "args", {})  # type: ignore[assignment]
    return network


def _import_ultralytics() -> None:
    """Its import looks for the network and sets the process to one thread, unless the environment says otherwise."""
    quiet = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_VERBOSE": "false"}
    try:
        with mock.patch.dict(os.environ, quiet):
            importlib.import_module("ultralytics")
    except ImportError as error:
        raise InputError(
            "An `ultralytics:` model needs Ultralytics, which boardfit does not install.",
            cause=str(error),
            remedy="Run `pip install ultralytics` in this environment. Its licence is the AGPL.",
        ) from error


class Yolo(Detector):
    model: Any

    def __init__(self, network: Any) -> None:
        super().__init__()
        if not isinstance(network.model, nn.Sequential):
            network = network.model
        head = network.model[-1]
        if type(head).__name__ != "Detect" or getattr(head, "one2one_cv2", None) is not None or head.reg_max < 2:
            raise InputError(
                f"This Ultralytics model ends in a kind of {type(head).__name__} head that boardfit cannot decode.",
                remedy="Give a detection model of YOLOv8 or YOLO11.",
            )
        settings = getattr(network, "args", {})
        defaults = importlib.import_module("ultralytics.utils").DEFAULT_CFG_DICT
        network.args = SimpleNamespace(**defaults | (settings if isinstance(settings, dict) else vars(settings)))
        network.criterion = None
        # Its fixed weights decode boxes, which happens outside the graph.
        head.dfl = nn.Identity()
        self.model = network.model
        self.head_name = f"model.{len(self.model) - 1}"
        self.outline = Outline(network)
        self.strides = [int(stride) for stride in head.stride]
        self.size_multiple = max(self.strides)
        size = network.args.imgsz
        side = -(-(size if isinstance(size, int) else max(size)) // self.size_multiple) * self.size_multiple
        channels = next(layer for layer in self.model.modules() if isinstance(layer, nn.Conv2d)).in_channels
        self.input = (channels, side, side)
        self.classes = tuple(str(network.names[index]) for index in range(head.nc))
        self.preprocessing = {"mean": 0.0, "std": 1.0, "resize": "letterbox", "interpolation": "linear"}
        self.train(self.training)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        # The flag of the head itself only chooses raw outputs over decoded ones. Its layers follow `mode`.
        self.model[-1].training = True
        return self

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return self._by_anchor(self.outline.filled(self).forward(images))

    def step(self, images: Tensor, targets: Targets | None) -> tuple[Heads, Tensor | None]:
        network = self.outline.filled(self)
        raw = pytree.tree_map_only(Tensor, Tensor.float, network.forward(images))
        if targets is None:
            return Heads(self._by_anchor(raw)), None
        corners = torch.cat([target["boxes"] for target in targets])
        corners = corners / corners.new_tensor([images.shape[3], images.shape[2]] * 2)
        batch = {
            "img": images,
            "batch_idx": torch.cat([torch.full_like(target["labels"], i) for i, target in enumerate(targets)]).float(),
            "cls": torch.cat([target["labels"] for target in targets]).float(),
            "bboxes": torch.cat([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]], 1),
        }
        with in_float(images):
            return Heads(self._by_anchor(raw)), network.loss(batch, raw)[0].sum() / len(images)

    def decoding(self, images: Tensor) -> Decoding:
        height, width = images.shape[2:]
        return Decoding(
            width=width,
            height=height,
            boxes="distributions",
            scores="sigmoid",
            levels=tuple(Level(height // s, width // s, (s, s), ((0, 0, s, s),)) for s in self.strides),
            class_columns=tuple(range(self.model[-1].nc)),
            score_threshold=_SCORE_THRESHOLD,
            max_candidates=_MAX_CANDIDATES,
            nms_iou=_NMS_IOU,
            max_detections=_MAX_DETECTIONS,
        )

    def _by_anchor(self, raw: Any) -> dict[str, Tensor]:
        if isinstance(raw, dict):
            codes, logits = raw["boxes"], raw["scores"]
        else:
            # Before 8.4 the head gives one map for each level, with the box codes ahead of the class logits.
            joined = torch.cat([level.flatten(2) for level in raw], 2)
            codes, logits = joined[:, : -self.model[-1].nc], joined[:, -self.model[-1].nc :]
        return {"class_logits": logits.transpose(1, 2), "box_codes": codes.transpose(1, 2)}
