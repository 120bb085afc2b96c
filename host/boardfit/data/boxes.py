"""Boxes, from the frame in which they were drawn to the model's input. All are x1, y1, x2, y2."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from boardfit.data.pixels import Picture, Placement

Row = tuple[float, float, float, float, int, bool]
"""An object's corners, its class, and whether it is a crowd."""

UNIT_FRAME = (1.0, 1.0)
_ASPECT_TOLERANCE = 0.02
# For each EXIF orientation that swaps the axes: whether x and y then run backwards.
_REVERSED = {5: (False, False), 6: (True, False), 7: (True, True), 8: (False, True)}


@dataclass(frozen=True, slots=True)
class Boxes:
    """One image's objects."""

    corners: np.ndarray
    labels: np.ndarray
    crowd: np.ndarray
    """A crowd is never trained on. Finding it earns nothing, and missing it costs nothing."""

    frame: tuple[float, float] | None = None
    """The width and height that the label file measures in, where it says."""

    placement: Placement | None = None
    """Set once the corners are in the model's input."""

    def where(self, kept: np.ndarray) -> Self:
        return replace(self, corners=self.corners[kept], labels=self.labels[kept], crowd=self.crowd[kept])

    def with_area(self) -> Self:
        return self.where((self.corners[:, 2:] - self.corners[:, :2]).min(1) > 0)

    def placed(self, picture: Picture, placement: Placement) -> Self:
        corners = _upright(self.corners, self.frame, picture).clip(0, np.tile(picture.size, 2))
        return replace(self, corners=placement.to_input(corners), frame=None, placement=placement).with_area()


def boxes_from(rows: list[Row], frame: tuple[float, float] = (0, 0)) -> Boxes:
    table = np.array(rows, np.float64).reshape(-1, 6)
    return Boxes(
        table[:, :4],
        table[:, 4].astype(np.int64),
        table[:, 5].astype(bool),
        frame if all(0 < side < np.inf for side in frame) else None,
    )


def _upright(corners: np.ndarray, frame: tuple[float, float] | None, picture: Picture) -> np.ndarray:
    """Labelling tools differ on whether they turn a phone's photo upright. The size that they record tells."""
    width, height = picture.size
    if frame is None:
        return corners
    if frame == UNIT_FRAME or _same_shape(frame, (width, height)):
        return corners * np.tile(np.divide(picture.size, frame), 2)
    if picture.orientation not in _REVERSED or not _same_shape(frame, (height, width)):
        return corners
    shares = (corners / np.tile(frame, 2))[:, [1, 0, 3, 2]]
    for axis in np.flatnonzero(_REVERSED[picture.orientation]):
        shares[:, [axis, axis + 2]] = 1 - shares[:, [axis + 2, axis]]
    return shares * np.tile(picture.size, 2)


def _same_shape(a: tuple[float, float], b: tuple[float, float]) -> bool:
    return abs(a[0] * b[1] / (a[1] * b[0]) - 1) < _ASPECT_TOLERANCE


def areas(corners: np.ndarray) -> np.ndarray:
    return (corners[:, 2] - corners[:, 0]) * (corners[:, 3] - corners[:, 1])
