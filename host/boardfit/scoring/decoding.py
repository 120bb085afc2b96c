"""From a detector's raw outputs to boxes, in float and outside the model, whatever the model's precision."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from boardfit.data.boxes import areas
from boardfit.data.pixels import Placement
from boardfit.scoring.nms import suppress
from boardfit.spec.arrays import Arrays

BoxCoding = Literal["deltas", "distances", "distributions"]
ScoreCoding = Literal["sigmoid", "softmax", "centred"]
Corners = tuple[float, float, float, float]

MAX_LOG_GROWTH = math.log(1000 / 16)
MIN_SIDE = 0.01


@dataclass(frozen=True)
class Level:
    """A grid of anchors. They run through the first cell's `anchors`, then along a row, then down."""

    rows: int
    columns: int
    step: tuple[float, float]
    anchors: tuple[Corners, ...]

    def all_anchors(self) -> np.ndarray:
        y, x = np.mgrid[: self.rows, : self.columns].reshape(2, -1, 1)
        shifts = np.stack([x * self.step[0], y * self.step[1]] * 2, axis=-1)
        return (shifts + np.array(self.anchors)).reshape(-1, 4).astype(np.float32)


@dataclass(frozen=True)
class Detections:
    """One image's boxes in the model's input, best first."""

    corners: np.ndarray
    scores: np.ndarray
    labels: np.ndarray

    def in_image(self, placement: Placement) -> "Detections":
        """In the image's own pixels, less any that lie wholly in a letterbox's bars."""
        corners = placement.to_image(self.corners)
        inside = areas(corners) > 0
        return Detections(corners[inside], self.scores[inside], self.labels[inside])


@dataclass(frozen=True)
class Decoding:
    """How to read the outputs `class_logits` and `box_codes`, which have a row for each anchor.

    A third output holds the centreness of `centred` scores, or where there are no `levels`, the anchors themselves.
    """

    width: int
    height: int
    boxes: BoxCoding
    """`deltas` move and scale an anchor. `distances` reach from its centre to each side, in anchor sizes, and
    `distributions` give logits for each whole such distance."""

    scores: ScoreCoding
    levels: tuple[Level, ...]
    class_columns: tuple[int, ...]
    """The column of `class_logits` for each class."""

    score_threshold: float
    max_candidates: int
    nms_iou: float
    max_detections: int
    box_weights: Corners = (1.0, 1.0, 1.0, 1.0)

    @cached_property
    def anchors(self) -> np.ndarray:
        return np.concatenate([level.all_anchors() for level in self.levels])

    def decode(self, outputs: Arrays) -> Detections:
        """`outputs` are one image's, without the batch axis."""
        logits, codes, *third = (np.asarray(output, np.float32) for output in outputs)
        scores = _softmax(logits) if self.scores == "softmax" else _sigmoid(logits)
        if self.scores == "centred":
            scores = np.sqrt(scores * _sigmoid(third[0]))
        columns = np.array(self.class_columns)
        scores = scores[:, columns].ravel()
        chosen = np.flatnonzero(scores > self.score_threshold)
        chosen = chosen[np.argsort(-scores[chosen], kind="stable")[: self.max_candidates]]
        rows, labels = np.divmod(chosen, len(columns))

        if self.boxes == "deltas" and codes.shape[1] > 4:
            codes = codes.reshape(len(codes), -1, 4)[rows, columns[labels]]
        else:
            codes = codes[rows]
        corners = self._corners(codes, (self.anchors if self.levels else third[0])[rows])
        corners = corners.clip(0, np.array([self.width, self.height] * 2, np.float32))
        sound = np.flatnonzero((corners[:, 2:] - corners[:, :2] >= MIN_SIDE).all(1))
        kept = sound[suppress(corners[sound], labels[sound], self.nms_iou, self.max_detections)]
        return Detections(corners[kept], scores[chosen[kept]], labels[kept])

    def _corners(self, codes: np.ndarray, anchors: np.ndarray) -> np.ndarray:
        centres, sizes = (anchors[:, :2] + anchors[:, 2:]) / 2, anchors[:, 2:] - anchors[:, :2]
        if self.boxes == "deltas":
            codes = codes / np.array(self.box_weights, np.float32)
            centres, halves = (
                centres + codes[:, :2] * sizes,
                np.exp(np.minimum(codes[:, 2:], MAX_LOG_GROWTH)) * sizes / 2,
            )
            return np.hstack([centres - halves, centres + halves])
        if self.boxes == "distributions":
            bins = codes.shape[1] // 4
            codes = (_softmax(codes.reshape(-1, 4, bins)) * np.arange(bins, dtype=np.float32)).sum(-1)
        return np.hstack([centres - codes[:, :2] * sizes, centres + codes[:, 2:] * sizes])


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.maximum(logits, -80)))


def _softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)
