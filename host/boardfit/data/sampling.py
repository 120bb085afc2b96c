"""Seeded orders of samples: for splitting a set fairly, and for training on it."""

from collections.abc import Iterator
from itertools import islice

import numpy as np


def _members(strata: np.ndarray) -> list[np.ndarray]:
    order = np.argsort(strata, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(strata[order])) + 1)


def fair_order(strata: np.ndarray, seed: int) -> list[int]:
    """A random order of which any first part has its share of every stratum."""
    random = np.random.default_rng(seed)
    position = np.empty(len(strata))
    for members in _members(strata):
        position[random.permutation(members)] = (np.arange(len(members)) + random.random()) / len(members)
    return np.argsort(position, kind="stable").tolist()


def stratified_split(strata: np.ndarray, share: float, seed: int) -> tuple[list[int], list[int]]:
    """Two parts, the second with `share` of the samples. Each has every stratum of two samples or more."""
    random = np.random.default_rng(seed)
    second = np.zeros(len(strata), bool)
    seen = taken = 0
    for members in _members(strata):
        seen += len(members)
        count = int(np.clip(round(seen * share) - taken, 0, len(members)))
        if len(members) > 1:
            count = min(max(count, 1), len(members) - 1)
        second[random.permutation(members)[:count]] = True
        taken += count
    return np.flatnonzero(~second).tolist(), np.flatnonzero(second).tolist()


def endless_indices(strata: np.ndarray, size: int, random: np.random.Generator) -> Iterator[list[int]]:
    """Batches that draw each stratum equally often, and use all of a stratum before any of it again."""

    def passes(members: np.ndarray) -> Iterator[int]:
        while True:
            yield from random.permutation(members).tolist()

    streams = [passes(members) for members in _members(strata)]
    indices = (next(streams[stratum]) for stratum in passes(np.arange(len(streams))))
    while True:
        yield list(islice(indices, size))
