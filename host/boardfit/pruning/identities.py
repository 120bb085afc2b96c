"""Gives every channel an identity, and merges the identities of channels that can only go together."""

from typing import NamedTuple

import numpy as np


class Label(NamedTuple):
    """The identity of each position along the one axis of a tensor that may be cut."""

    axis: int
    ids: np.ndarray


class Identities:
    def __init__(self) -> None:
        self.count = 0
        self.tensors: dict[tuple[str, int], np.ndarray] = {}
        """The identities along each axis of each parameter or buffer, by name and axis."""
        self.frozen: list[tuple[np.ndarray, str]] = []
        self.outputs: list[np.ndarray] = []
        """Channels that the model returns, or that no later layer depends on."""
        self.pieces: list[np.ndarray] = []
        """Ranges that the model takes apart. None may be emptied, and each is rounded by itself."""
        self.balanced: list[np.ndarray] = []
        """Matrices whose rows must all keep the same number of channels."""
        self.layer_normed: list[np.ndarray] = []
        self.group_normed: list[np.ndarray] = []
        self._ties: list[np.ndarray] = []

    def fresh(self, count: int) -> np.ndarray:
        self.count += count
        return np.arange(self.count - count, self.count)

    def of_tensor(self, name: str, axis: int, size: int) -> np.ndarray:
        if (name, axis) not in self.tensors:
            self.tensors[name, axis] = self.fresh(size)
        return self.tensors[name, axis]

    def tie(self, left: np.ndarray, right: np.ndarray) -> None:
        self._ties.append(np.stack(np.broadcast_arrays(left, right)).reshape(2, -1))

    def freeze(self, ids: np.ndarray, reason: str) -> None:
        self.frozen.append((ids, reason))

    def units(self) -> np.ndarray:
        """For each identity, the number of its unit: the channels, across the network, that stay or go as one."""
        root = np.arange(self.count)
        ties = np.concatenate([np.zeros((2, 0), int), *self._ties], axis=1)
        while (root[ties[0]] != root[ties[1]]).any():
            ends = root[ties]
            np.minimum.at(root, ends.max(0), ends.min(0))
            while (root != root[root]).any():
                root = root[root]
        return np.unique(root, return_inverse=True)[1]
