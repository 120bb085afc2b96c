"""Greedy non-maximum suppression, class by class."""

import numpy as np

from boardfit.data.boxes import areas

_BLOCK = 128


def suppress(corners: np.ndarray, labels: np.ndarray, iou: float, most: int) -> np.ndarray:
    """The indices of at most `most` boxes that no better box of their class overlaps. Boxes come best first.

    They are taken a block at a time, so the thousands of weak ones behind the last that is kept cost nothing.
    """
    kept = np.empty(0, np.int64)

    def clashes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return (_overlaps(corners[first], corners[second]) > iou) & (labels[first, None] == labels[second])

    for start in range(0, len(corners), _BLOCK):
        block = np.arange(start, min(start + _BLOCK, len(corners)))
        block = block[~clashes(kept, block).any(0)]
        beats = np.triu(clashes(block, block), 1)
        alive = np.ones(len(block), bool)
        for index in np.flatnonzero(beats.any(1)):
            if alive[index]:
                alive[beats[index]] = False
        kept = np.concatenate([kept, block[alive]])
        if len(kept) >= most:
            break
    return kept[:most]


def _overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    a, b = first.T[:, :, None], np.ascontiguousarray(second.T)
    width = np.maximum(np.minimum(a[2], b[2]) - np.maximum(a[0], b[0]), 0)
    height = np.maximum(np.minimum(a[3], b[3]) - np.maximum(a[1], b[1]), 0)
    shared = width * height
    return shared / (areas(first)[:, None] + areas(second) - shared)
