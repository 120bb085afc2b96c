"""torchvision's Faster R-CNN, with a forward that exports to one graph that is right on any image.

It always passes the same number of proposals to the box head. Where the image gives fewer, the rest are boxes of no
area, which decoding drops. So the outputs have fixed shapes, and no count from the traced image is frozen in.
"""

import math
from functools import partial
from typing import Any

import torch
import torchvision
from torch import Tensor, nn
from torchvision.models.detection.rpn import permute_and_flatten
from torchvision.ops import MultiScaleRoIAlign

from boardfit.models.detectors.base import Heads, Outline, Targets, in_float, shapes_only, total
from boardfit.models.detectors.torchvision_parts import TorchvisionDetector, image_list
from boardfit.scoring.decoding import Decoding
from boardfit_core.errors import InputError

_DISTILLED_PROPOSALS = 128
_DROPPED = -1e4


class NMS(nn.Module):
    """A module, so that `export.replace` can put the user's own in its place."""

    def forward(self, boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
        return torchvision.ops.nms(boxes, scores, iou_threshold)


class RoIAlign(nn.Module):
    """A module, so that `export.replace` can put the user's own in its place."""

    def forward(
        self, features: Tensor, rois: Tensor, output_size: tuple[int, int], spatial_scale: float, sampling_ratio: int
    ) -> Tensor:
        return torchvision.ops.roi_align(features, rois, output_size, spatial_scale, sampling_ratio)


class TwoStage(TorchvisionDetector):
    head_name = "rpn"
    rpn: Any
    roi_heads: Any

    def __init__(self, network: Any) -> None:
        if network.roi_heads.has_mask() or network.roi_heads.has_keypoint():
            raise InputError(
                f"{type(network).__name__} gives masks or keypoints, and detection covers boxes alone.",
                remedy="Set `roi_heads.mask_head` or `roi_heads.keypoint_head` to None where the model is built.",
            )
        super().__init__(network)
        self.nms = NMS()
        self.roi_align = RoIAlign()
        self.cell_anchors = [anchors.tolist() for anchors in self.rpn.anchor_generator.cell_anchors]

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        features = self.features(images)
        proposals = self._proposals(images, *self.rpn.head(list(features.values())))
        return self._second_stage(images, features, proposals) | {"proposals": proposals}

    def step(self, images: Tensor, targets: Targets | None) -> tuple[Heads, Tensor | None]:
        features = self.features(images)
        logits, deltas = ([each.float() for each in part] for part in self.rpn.head(list(features.values())))
        heads = Heads(
            outputs={
                "class_logits": torch.cat([_by_anchor(level, 1) for level in logits], 1),
                "box_codes": torch.cat([_by_anchor(level, 4) for level in deltas], 1),
            },
            second_stage=partial(self._second_stage, images, features),
            proposals=lambda: self._proposals(images, logits, deltas)[:, :_DISTILLED_PROPOSALS],
        )
        if targets is None:
            return heads, None
        listed = image_list(images)
        with in_float(images):
            rpn = Outline(self.rpn).filled(self.rpn, head=lambda _: (logits, deltas))
            proposals, first_losses = rpn.forward(listed, shapes_only(features), targets)
        roi_heads = Outline(self.roi_heads).filled(
            self.roi_heads,
            box_roi_pool=lambda _, boxes, __: self._pooled(images, features, boxes),
            box_predictor=lambda pooled: [output.float() for output in self.roi_heads.box_predictor(pooled)],
        )
        _, second_losses = roi_heads.forward(features, proposals, listed.image_sizes, targets)
        return heads, total(first_losses | second_losses)

    def decoding(self, images: Tensor) -> Decoding:
        _, proposals, columns = self(images[:1])["class_logits"].shape
        return Decoding(
            width=images.shape[3],
            height=images.shape[2],
            boxes="deltas",
            scores="softmax",
            levels=(),
            class_columns=tuple(range(1, columns)),
            score_threshold=self.roi_heads.score_thresh,
            max_candidates=proposals * columns,
            nms_iou=self.roi_heads.nms_thresh,
            max_detections=self.roi_heads.detections_per_img,
            box_weights=self.roi_heads.box_coder.weights,
        )

    def _proposals(self, images: Tensor, logits: list[Tensor], deltas: list[Tensor]) -> Tensor:
        """[batch, proposals, 4], best first. They are the ones that torchvision keeps in evaluation."""
        proposals = []
        with in_float(images):
            for image in range(images.shape[0]):
                levels = [
                    self._level_proposals(images, level, *(each[image : image + 1].detach().float() for each in maps))
                    for level, maps in enumerate(zip(logits, deltas, strict=True))
                ]
                boxes, scores = (torch.cat(column) for column in zip(*levels, strict=True))
                scores, best = _highest(scores, self.rpn._post_nms_top_n["testing"])
                proposals.append(torch.where((scores > _DROPPED)[:, None], boxes[best], 0.0))
        return torch.stack(proposals)

    def _level_proposals(self, images: Tensor, level: int, logits: Tensor, deltas: Tensor) -> tuple[Tensor, Tensor]:
        (height, width), (_, per_cell, rows, columns) = images.shape[2:], logits.shape
        scores = _by_anchor(logits, 1).flatten()
        scores, best = _highest(scores, self.rpn._pre_nms_top_n["testing"])
        # Only the chosen anchors are worked out: all of them, as a constant, would outweigh a pruned backbone.
        cells = torch.div(best, per_cell, rounding_mode="trunc")
        row = torch.div(cells, columns, rounding_mode="trunc")
        x, y = (cells - row * columns) * (width // columns), row * (height // rows)
        anchors = scores.new_tensor(self.cell_anchors[level])[best - cells * per_cell] + torch.stack([x, y, x, y], 1)
        boxes = self.rpn.box_coder.decode_single(_by_anchor(deltas, 4)[0][best], anchors)
        boxes = torch.minimum(boxes.clamp(min=0), boxes.new_tensor([width, height, width, height]))
        sound = ((boxes[:, 2:] - boxes[:, :2]).amin(1) >= self.rpn.min_size) & (
            scores.sigmoid() >= self.rpn.score_thresh
        )
        scores = torch.where(sound, scores, _DROPPED)
        kept = self.nms(boxes, scores, self.rpn.nms_thresh)
        return boxes, torch.full_like(scores, _DROPPED).scatter(0, kept, scores[kept])

    def _second_stage(self, images: Tensor, features: dict[str, Tensor], proposals: Tensor) -> dict[str, Tensor]:
        pooled = self._pooled(images, features, list(proposals.unbind(0)))
        logits, codes = self.roi_heads.box_predictor(self.roi_heads.box_head(pooled))
        return {
            "class_logits": logits.view(*proposals.shape[:2], -1),
            "box_codes": codes.view(*proposals.shape[:2], -1),
        }

    def _pooled(self, images: Tensor, features: dict[str, Tensor], boxes: list[Tensor]) -> Tensor:
        pool = self.roi_heads.box_roi_pool
        if type(pool) is not MultiScaleRoIAlign:
            return pool(features, boxes, image_list(images).image_sizes)
        maps = [each for name, each in features.items() if name in pool.featmap_names]
        octaves = [round(math.log2(images.shape[2] / each.shape[2])) for each in maps]
        rois = torch.cat([torch.cat([torch.full_like(each[:, :1], i), each], 1) for i, each in enumerate(boxes)])

        def align(level: int, chosen: Tensor) -> Tensor:
            return self.roi_align(maps[level], chosen, pool.output_size, 0.5 ** octaves[level], pool.sampling_ratio)

        if len(maps) == 1:
            return align(0, rois)
        # The rule of the FPN paper (Lin et al., 2017), as the least area for each level after the first.
        areas = (rois[:, 3] - rois[:, 1]) * (rois[:, 4] - rois[:, 2])
        least = [(pool.canonical_scale * 2 ** (octave - pool.canonical_level - 1e-6)) ** 2 for octave in octaves[1:]]
        levels = (areas[:, None] >= areas.new_tensor(least)).long().sum(1)
        members = (levels == torch.arange(len(maps), device=rois.device)[:, None]).long()
        pooled = torch.cat([align(level, rois[members[level].nonzero()[:, 0]]) for level in range(len(maps))])
        places = (members.flatten().cumsum(0).view_as(members) * members).sum(0) - 1
        return pooled.index_select(0, places)


def _highest(scores: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """Flat parts of an image give equal scores. ONNX's TopK takes the first of those, and torch.topk takes any."""
    if torch.compiler.is_exporting():
        return scores.topk(min(most, scores.shape[0]))
    ordered, indices = scores.sort(descending=True, stable=True)
    return ordered[:most], indices[:most]


def _by_anchor(level: Tensor, values: int) -> Tensor:
    batch, channels, rows, columns = level.shape
    return permute_and_flatten(level, batch, channels // values, values, rows, columns)
