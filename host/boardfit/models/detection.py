"""Detection as a task: the detector's own loss, distillation of its heads, and mAP."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from boardfit.data.boxes import Boxes
from boardfit.data.datasets import Batch
from boardfit.data.listings import some
from boardfit.models.batches import TorchBatch, to_tensors
from boardfit.models.detectors.base import Detector, Heads
from boardfit.models.tasks import Task, binary_divergence, softened_divergence
from boardfit.scoring.decoding import BoxCoding, Decoding, ScoreCoding
from boardfit.scoring.detection import DetectionScorer
from boardfit.spec.arrays import Arrays
from boardfit_core.errors import InputError

_CONFIDENT = 0.3


class Detection(Task):
    name = "detection"
    feature_weight = 1.0
    """A head's thousands of outputs say as much as the features do."""

    def __init__(self, decoding: Decoding, metric: str = "map50") -> None:
        self.decoding = decoding
        self.scorer = DetectionScorer(decoding, metric)

    def to_torch(self, batch: Batch) -> TorchBatch:
        if batch.targets is None:
            return super().to_torch(batch)
        columns = np.array(self.decoding.class_columns)
        objects = [boxes.where(~boxes.crowd) for boxes in batch.targets]
        targets = [{"boxes": each.corners.astype(np.float32), "labels": columns[each.labels]} for each in objects]
        return TorchBatch(to_tensors(batch.inputs), to_tensors(targets))

    def step(self, model: nn.Module, batch: TorchBatch) -> tuple[Heads, Tensor | None]:
        assert isinstance(model, Detector)
        return model.step(batch.inputs[0], batch.targets)

    def teach(self, teacher: nn.Module, batch: TorchBatch) -> Heads:
        return self.step(teacher, TorchBatch(batch.inputs))[0]

    def distillation_loss(self, student_outputs: Heads, teacher_outputs: Heads, temperature: float) -> Tensor:
        """`temperature` is not used: softening would let the thousands of background anchors drown the objects."""
        student, teacher = student_outputs, teacher_outputs
        if student.second_stage is None or teacher.second_stage is None or teacher.proposals is None:
            return _head_distance(student.outputs, teacher.outputs, self.decoding.scores, self.decoding.boxes)
        # The two rank their proposals differently, so both box heads are asked about the teacher's.
        with torch.no_grad():
            proposals = teacher.proposals()
            wanted = teacher.second_stage(proposals)
        first = _head_distance(student.outputs, teacher.outputs, "sigmoid", "deltas")
        return first + _head_distance(student.second_stage(proposals), wanted, "softmax", "deltas")

    def pseudo_labels(self, outputs: Arrays) -> list[Any]:
        found = (self.decoding.decode(each) for each in zip(*outputs, strict=True))
        return [
            Boxes(each.corners, each.labels, np.zeros(len(each.labels), bool)).where(each.scores >= _CONFIDENT)
            for each in found
        ]

    def manifest(self) -> dict[str, Any]:
        return {"decoding": asdict(self.decoding)}


def _head_distance(ours: dict[str, Tensor], theirs: dict[str, Tensor], scores: ScoreCoding, boxes: BoxCoding) -> Tensor:
    """How far the student's rows are from the teacher's, for each object's worth of the teacher's confidence."""
    if [each.shape for each in ours.values()] != [each.shape for each in theirs.values()]:
        raise InputError(
            "The student's and the teacher's detection heads have outputs of different shapes.",
            remedy="Give the student the teacher's kind of head, with the same levels, anchors and classes.",
        )
    ours, theirs = ({name: output.float() for name, output in each.items()} for each in (ours, theirs))
    if scores == "softmax":
        chances = theirs["class_logits"].softmax(-1)[..., 1:]
        on_classes = softened_divergence(ours["class_logits"], theirs["class_logits"], 1.0)
    else:
        chances = theirs["class_logits"].sigmoid()
        on_classes = binary_divergence(ours["class_logits"], theirs["class_logits"]).sum(-1)
    confidence, best = chances.max(-1)

    codes, wanted = ours["box_codes"], theirs["box_codes"]
    if boxes == "distributions":
        on_boxes = softened_divergence(codes.unflatten(-1, (4, -1)), wanted.unflatten(-1, (4, -1)), 1.0).sum(-1)
    elif boxes == "distances":
        on_boxes = (codes - wanted).abs().sum(-1) / wanted.sum(-1).clamp(min=1)
    else:
        if codes.shape[-1] > 4:
            columns = 4 * (best[..., None] + 1) + torch.arange(4, device=best.device)
            codes, wanted = codes.gather(-1, columns), wanted.gather(-1, columns)
        on_boxes = F.smooth_l1_loss(codes, wanted, reduction="none", beta=0.1).sum(-1)
    if scores == "centred":
        on_boxes = on_boxes + binary_divergence(ours["centreness"], theirs["centreness"])[..., 0]
    # Squared, since a head trained with the focal loss leaves a little confidence on every background anchor.
    weights = confidence**2
    return on_classes.sum() / confidence.sum().clamp(min=1) + (on_boxes * weights).sum() / weights.sum().clamp(min=1)


def with_classes(decoding: Decoding, classes: tuple[str, ...], ids: Mapping[str, int]) -> Decoding:
    """Work out which column of the logits is which class: by the label files' own numbers, or else in order."""
    usable = decoding.class_columns
    width = usable[-1] + 1
    numbers = tuple(ids.get(name, -1) for name in classes)
    if set(numbers) <= set(usable) and len(set(numbers)) == len(numbers) and max(numbers) + 1 == width:
        return replace(decoding, class_columns=numbers)
    if len(classes) in (len(usable), width - 1):
        return replace(decoding, class_columns=tuple(range(width - len(classes), width)))
    raise InputError(
        f"The detector has {width} class outputs{', the first for background' * usable[0]}, "
        f"but the data has {len(classes)} classes.",
        cause=f"They are: {some(classes)}.",
        remedy="Check `model.weights`, or list the model's classes, without the background, in `data.classes`.",
    )
