"""Pairing the detections of two runs, in which scores that nearly tie have been ranked differently."""

from collections import defaultdict

import numpy as np

from boardfit.spec.arrays import Arrays

SPARED_SHARE = 0.02
"""A tie at an NMS threshold or at the last rank changes which boxes are kept. This share of rows may have no twin."""

_MOST_ROWS = 5000


def rows_matched(expected: Arrays, actual: Arrays) -> tuple[Arrays, Arrays]:
    """Each expected row beside the nearest actual one. Outputs with as many rows as each other move together."""
    wanted, got = list(expected), list(actual)
    groups: defaultdict[int, list[int]] = defaultdict(list)
    for index, (first, second) in enumerate(zip(expected, actual, strict=True)):
        if first.shape == second.shape and first.size and first.dtype.kind in "biuf" and _finite(first, second):
            groups[len(_rows(first))].append(index)
    for count, members in groups.items():
        if count <= _MOST_ROWS:
            sides = [[_rows(arrays[index]) for index in members] for arrays in (expected, actual)]
            kept, twins = _pair(*sides)
            for index, first, second in zip(members, *sides, strict=True):
                wanted[index], got[index] = first[kept], second[twins[kept]]
    return tuple(wanted), tuple(got)


def _finite(*arrays: np.ndarray) -> bool:
    return all(np.isfinite(array).all() for array in arrays)


def _rows(array: np.ndarray) -> np.ndarray:
    """[N, K, 4] and [K, 4] have a row for each box; [K] and [1, K] have one for each score."""
    is_list = array.ndim < 2 or (array.ndim == 2 and len(array) == 1)
    return array.reshape(-1, 1 if is_list else array.shape[-1])


def _pair(expected: list[np.ndarray], actual: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The expected rows to keep, and each expected row's twin. An actual row is the twin of one row only."""
    scales = [np.abs(rows.astype(np.float64)).max() or 1 for rows in expected]
    first, second = (
        np.hstack([rows / scale for rows, scale in zip(side, scales, strict=True)]) for side in (expected, actual)
    )
    distances = (first**2).sum(1)[:, None] - 2 * first @ second.T + (second**2).sum(1)
    twins, gaps = np.empty(len(first), int), np.empty(len(first))
    for row in np.argsort(distances.min(1), kind="stable"):
        twins[row] = distances[row].argmin()
        gaps[row] = distances[row, twins[row]]
        distances[:, twins[row]] = np.inf
    return np.argsort(gaps)[: len(first) - int(SPARED_SHARE * len(first))], twins
