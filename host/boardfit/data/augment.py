"""Random changes to a training image and its boxes, on 8-bit pixels, where they cost least."""

from dataclasses import replace

import numpy as np
from PIL import Image

from boardfit.data.boxes import Boxes, areas
from boardfit.spec.data import Augment

_MIN_VISIBLE_SHARE = 0.25


def augmented(
    pixels: np.ndarray, boxes: Boxes | None, settings: Augment, random: np.random.Generator
) -> tuple[np.ndarray, Boxes | None]:
    size = np.array(pixels.shape[1::-1])
    draw = random.uniform(-1, 1, 6)
    extent = np.maximum(np.round(size / (1 + settings.zoom * draw[0])), 1).astype(int)
    corner = np.round((size - extent) / 2 + settings.shift * draw[1:3] * size).astype(int)
    corner = corner.clip(1 - extent, size - 1)
    flips = (draw[3:5] > 0) & [settings.flip in ("horizontal", "both"), settings.flip in ("vertical", "both")]

    pixels = _window(pixels, corner, extent, fill=boxes is not None)
    if (extent != size).any() or flips.any() or settings.brightness:
        image = Image.fromarray(pixels.squeeze(2) if pixels.shape[2] == 1 else pixels)
        image = image.resize(size.tolist(), Image.Resampling.BILINEAR)
        for axis in np.flatnonzero(flips):
            image = image.transpose(Image.Transpose.FLIP_TOP_BOTTOM if axis else Image.Transpose.FLIP_LEFT_RIGHT)
        if settings.brightness:
            levels = (np.arange(256) * (1 + settings.brightness * draw[5])).round().clip(0, 255).astype(int)
            image = image.point(levels.tolist() * pixels.shape[2])
        pixels = np.atleast_3d(np.asarray(image))
    return pixels, None if boxes is None else _moved(boxes, corner, extent, size, flips)


def _window(pixels: np.ndarray, corner: np.ndarray, extent: np.ndarray, *, fill: bool) -> np.ndarray:
    """The part of the image at `corner`. Past its edges the last pixels repeat, or with `fill` its average does.

    Repeated pixels would stretch an object at the edge beyond its box.
    """
    size = pixels.shape[1::-1]
    start, stop = np.maximum(corner, 0), np.minimum(corner + extent, size)
    (left, top), (right, bottom) = start - corner, stop - corner
    window = np.empty((extent[1], extent[0], pixels.shape[2]), np.uint8)
    if fill:
        window[:] = np.tile(pixels[::8, ::8].mean((0, 1)).astype(np.uint8), (extent[0], 1))
    window[top:bottom, left:right] = pixels[start[1] : stop[1], start[0] : stop[0]]
    if not fill:
        window[top:bottom, :left] = window[top:bottom, left : left + 1]
        window[top:bottom, right:] = window[top:bottom, right - 1 : right]
        window[:top] = window[top]
        window[bottom:] = window[bottom - 1]
    return window


def _moved(boxes: Boxes, corner: np.ndarray, extent: np.ndarray, size: np.ndarray, flips: np.ndarray) -> Boxes:
    corners = (boxes.corners - np.tile(corner, 2)) * np.tile(size / extent, 2)
    for axis in np.flatnonzero(flips):
        corners[:, [axis, axis + 2]] = size[axis] - corners[:, [axis + 2, axis]]
    visible = corners.clip(0, np.tile(size, 2))
    return replace(boxes, corners=visible, placement=None).where(areas(visible) >= _MIN_VISIBLE_SHARE * areas(corners))
