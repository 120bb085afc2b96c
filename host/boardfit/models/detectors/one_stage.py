"""torchvision's RetinaNet, FCOS, SSD and SSDLite, on any backbone."""

from typing import Any

from torch import Tensor
from torchvision.models.detection import FCOS
from torchvision.models.detection.ssd import SSD

from boardfit.models.detectors.base import Heads, Targets, in_float, shapes_only, total
from boardfit.models.detectors.torchvision_parts import TorchvisionDetector, anchor_levels, image_list
from boardfit.scoring.decoding import BoxCoding, Decoding, ScoreCoding

_OUTPUTS = {"cls_logits": "class_logits", "bbox_regression": "box_codes", "bbox_ctrness": "centreness"}


class OneStage(TorchvisionDetector):
    head: Any

    def __init__(self, network: Any) -> None:
        super().__init__(network)
        self.box_coding: BoxCoding = "distances" if isinstance(network, FCOS) else "deltas"
        self.score_coding: ScoreCoding = (
            "centred" if isinstance(network, FCOS) else "softmax" if isinstance(network, SSD) else "sigmoid"
        )

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return _renamed(self.head(list(self.features(images).values())))

    def step(self, images: Tensor, targets: Targets | None) -> tuple[Heads, Tensor | None]:
        features = self.features(images)
        outputs = {name: output.float() for name, output in self.head(list(features.values())).items()}
        if targets is None:
            return Heads(_renamed(outputs)), None
        network = self.outline.filled(
            self,
            transform=lambda *_: (image_list(images), targets),
            backbone=lambda _: shapes_only(features),
            head=_Answered(self.head, outputs),
        )
        with in_float(images):
            return Heads(_renamed(outputs)), total(network.forward(images, targets))

    def decoding(self, images: Tensor) -> Decoding:
        features = self.features(images)
        columns = range(self.score_coding == "softmax", self.head(list(features.values()))["cls_logits"].shape[-1])
        # torchvision caps the candidates of each level, or in SSD of each class. Here one cap is their sum.
        groups = len(columns) if self.score_coding == "softmax" else len(features)
        return Decoding(
            width=images.shape[3],
            height=images.shape[2],
            boxes=self.box_coding,
            scores=self.score_coding,
            levels=anchor_levels(self.anchor_generator, images, features),
            class_columns=tuple(columns),
            score_threshold=self.outline.score_thresh,
            max_candidates=self.outline.topk_candidates * groups,
            nms_iou=self.outline.nms_thresh,
            max_detections=self.outline.detections_per_img,
            box_weights=getattr(self.outline.box_coder, "weights", Decoding.box_weights),
        )


class _Answered:
    """A head whose outputs are already known, and whose loss is its own."""

    def __init__(self, head: Any, outputs: dict[str, Tensor]) -> None:
        self.compute_loss = getattr(head, "compute_loss", None)
        self.outputs = outputs

    def __call__(self, _: Any) -> dict[str, Tensor]:
        return self.outputs


def _renamed(outputs: dict[str, Tensor]) -> dict[str, Tensor]:
    return {ours: outputs[theirs] for theirs, ours in _OUTPUTS.items() if theirs in outputs}
