"""Sorts units into groups: the units of a group run through the same tensors, and so compete for the same width."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from boardfit.pruning.identities import Identities
from boardfit.pruning.layers import Layer

NARROWEST_SHARE = 1 / 16


@dataclass(frozen=True)
class Skipped:
    """Channels that stay whole."""

    layers: tuple[str, ...]
    """The layers that make them."""
    reason: str

    def __str__(self) -> str:
        return f"{', '.join(self.layers)}: {self.reason}"


@dataclass(frozen=True, eq=False)
class Group:
    layers: tuple[str, ...]
    """The layers that make its channels."""
    units: np.ndarray
    span: int
    """Channels to a unit: an attention head has many."""
    cells: tuple[np.ndarray, ...]
    """Places in `units`. A grouped convolution needs every cell to lose the same share."""
    normalized: bool
    """Whether a GroupNorm or LayerNorm spans it, so that even a dead channel changes the others when it goes."""

    @property
    def channels(self) -> int:
        return len(self.units) * self.span

    @property
    def stride(self) -> int:
        """The fewest units that can go at once."""
        return len(self.units) // math.gcd(*map(len, self.cells))

    def widths(self, multiple: int) -> list[int]:
        """The numbers of units that it may keep, from all of them down."""
        count, stride = len(self.units), self.stride
        # Two channels to a cell, or a grouped convolution would turn into a depthwise one.
        least = max(count * NARROWEST_SHARE, 2 * stride if len(self.cells) > 1 else 2 / self.span)
        narrower = range(count - stride, math.ceil(least) - 1, -stride)
        return [count, *(width for width in narrower if width * self.span % multiple == 0)]

    def columns(self, units: np.ndarray) -> np.ndarray:
        """Where each of its units lies along an axis, one row for each. There are no columns if none does."""
        places = np.flatnonzero(np.isin(units, self.units))
        return places[np.argsort(units[places], kind="stable")].reshape(len(self.units), -1)


def find_groups(ids: Identities, units: np.ndarray, layers: Sequence[Layer]) -> tuple[list[Group], list[Skipped]]:
    count = int(units.max(initial=-1)) + 1
    reasons = list(dict.fromkeys(reason for _, reason in ids.frozen))
    frozen = np.full(count, -1)
    for members, reason in reversed(ids.frozen):
        frozen[units[members]] = reasons.index(reason)
    for members in ids.outputs:
        frozen[units[members]] = len(reasons)
    axes = [units[members] for members in (*ids.tensors.values(), *ids.pieces)]
    kinds = _refined(frozen + 1, (np.bincount(axis, minlength=count) for axis in axes))
    makers: dict[int, list[Layer]] = defaultdict(list)
    readers: dict[int, list[Layer]] = defaultdict(list)
    for layer in (layer for layer in layers if layer.mixes):
        for side, table in ((layer.writes, makers), (layer.reads, readers)):
            for kind in np.unique(kinds[side]):
                table[kind].append(layer)
    layer_normed, group_normed = (
        {kind for m in found for kind in kinds[units[m]]} for found in (ids.layer_normed, ids.group_normed)
    )
    balanced = [units[rows] for rows in ids.balanced]

    groups, skipped = [], []
    for kind, making in makers.items():
        members = np.flatnonzero(kinds == kind)
        names = tuple(layer.name for layer in making)
        sides = [layer.writes for layer in making] + [layer.reads for layer in readers[kind]]
        span = min(int((side == members[0]).sum()) for side in sides)
        cells = _cells(members, balanced)
        group = Group(names, members, span, cells or (), kind in layer_normed | group_normed)
        if frozen[members[0]] == len(reasons):
            continue  # Nobody expects the model's outputs to be cut.
        if frozen[members[0]] >= 0:
            skipped.append(Skipped(names, reasons[frozen[members[0]]]))
        elif not readers[kind]:
            skipped.append(Skipped(names, "no layer reads them"))
        elif kind in layer_normed and len(making) > 1:
            skipped.append(Skipped(names, "they are the residual stream of layer-normalized blocks"))
        elif not cells:
            skipped.append(Skipped(names, "they feed only some groups of a grouped layer"))
        elif len(group.widths(1)) == 1:
            skipped.append(Skipped(names, "they are too few, or a shuffle or a grouping ties them all together"))
        else:
            groups.append(group)
    return groups, list(dict.fromkeys(skipped))


def _refined(kinds: np.ndarray, features: Iterable[np.ndarray]) -> np.ndarray:
    """Number things so that two share a number only if they share their kind and every feature."""
    kinds = kinds.copy()
    for feature in features:
        touched = np.flatnonzero(feature)
        if len(touched):
            pairs = kinds[touched] * (feature.max() + 1) + feature[touched]
            kinds[touched] = kinds.max() + 1 + np.unique(pairs, return_inverse=True)[1]
    return kinds


def _cells(members: np.ndarray, balanced: Sequence[np.ndarray]) -> tuple[np.ndarray, ...] | None:
    """None if the members lie unevenly across the rows of some balanced matrix."""
    features = []
    for rows in balanced:
        inside = np.isin(rows, members)
        if len({*inside.sum(1)}) > 1:
            return None
        if inside.any():
            places = np.searchsorted(members, rows[inside]).reshape(len(rows), -1)
            features += [np.bincount(row, minlength=len(members)) for row in places]
    kinds = _refined(np.zeros(len(members), int), features)
    return tuple(np.flatnonzero(kinds == kind) for kind in np.unique(kinds))
