"""Orders a group's channels by the loss of removing each one while the others make up for it.

This is Optimal Brain Surgeon (Hassibi and Stork, 1993), taken a channel at a time. With H the inverse covariance of a
layer's inputs and M their sensitivity, removing the columns J costs tr(M[J, J] / H[J, J]) / 2.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from boardfit.pruning.groups import Group
from boardfit.pruning.statistics import Moments

ROUNDS = 64


@dataclass(frozen=True)
class Order:
    places: np.ndarray
    """Places in the group's units, the first to go first. Each stride of them is balanced across the cells."""
    losses: np.ndarray
    """What each adds to the loss, once those before it are gone."""


@dataclass(frozen=True)
class Curvature:
    """One layer's H and M, for inputs scaled to unit variance. H is None where only diagonals were gathered."""

    inverse: Tensor | None
    sensitivity: Tensor

    @classmethod
    def of(cls, moments: Moments) -> "Curvature":
        assert moments.sensitivity is not None
        covariance, sensitivity = moments.covariance.cpu(), moments.sensitivity.cpu()
        if covariance.ndim == 1:
            return cls(None, sensitivity * covariance)
        scale = covariance.diagonal().sqrt()
        scales = scale.outer(scale)
        return cls(torch.cholesky_inverse(damped_cholesky(covariance / scales)), sensitivity * scales)


def damped_cholesky(matrix: Tensor) -> Tensor:
    """Reads the lower triangle. Sums made in 16 bits can fall a little short of positive definite."""
    factor, failed = torch.linalg.cholesky_ex(matrix)
    damping = 0.01
    while failed.any() and damping < 100:
        factor, failed = torch.linalg.cholesky_ex(matrix + damping * matrix.diagonal(0, -2, -1).diag_embed())
        damping *= 3
    return factor


class _Reader:
    """One layer's view of a group, as units are taken out. Columns are laid out unit by unit."""

    def __init__(self, curvature: Curvature, columns: np.ndarray) -> None:
        self.count, self.span = columns.shape
        flat = torch.from_numpy(columns.ravel())
        if curvature.inverse is None:
            self.inverse, self.sensitivity = None, curvature.sensitivity[flat].view(self.count, -1).sum(1)
        else:
            self.inverse, self.sensitivity = curvature.inverse[flat][:, flat], curvature.sensitivity[flat][:, flat]

    def losses(self, places: Tensor) -> Tensor:
        if self.inverse is None:
            return self.sensitivity[places] / 2
        if self.span == 1:
            return self.sensitivity.diagonal()[places] / self.inverse.diagonal()[places] / 2
        inverse, sensitivity = (
            matrix.view(self.count, self.span, self.count, self.span)[places, :, places]
            for matrix in (self.inverse, self.sensitivity)
        )
        return torch.linalg.solve(inverse, sensitivity).diagonal(0, 1, 2).sum(1) / 2

    def remove(self, places: Tensor) -> float:
        """Take these units out together, and return what that costs."""
        if self.inverse is None:
            return self.losses(places).sum().item()
        gone = (places[:, None] * self.span + torch.arange(self.span)).ravel()
        inverse, sensitivity = self.inverse[gone], self.sensitivity[gone]
        pivot = torch.linalg.inv(inverse[:, gone])
        shares = pivot @ inverse
        corner = sensitivity[:, gone]
        self.inverse.addmm_(inverse.T, shares, alpha=-1)
        pull = sensitivity - corner @ shares / 2
        self.sensitivity.addmm_(torch.cat([shares, pull]).T, torch.cat([pull, shares]), alpha=-1)
        return (pivot * corner).sum().item() / 2


def order_by_loss(group: Group, readers: Sequence[tuple[Curvature, np.ndarray]]) -> Order:
    """Each reader comes with the columns in which it takes each unit."""
    states = [_Reader(curvature, columns) for curvature, columns in readers]

    def losses(places: np.ndarray) -> np.ndarray:
        return torch.stack([state.losses(torch.from_numpy(places)) for state in states]).sum(0).numpy()

    def remove(places: np.ndarray) -> float:
        return sum(state.remove(torch.from_numpy(places)) for state in states)

    return _greedy(group, losses, remove, strides=-(-len(group.units) // group.stride // ROUNDS))


def order_by_score(group: Group, scores: np.ndarray) -> Order:
    return _greedy(group, scores.__getitem__, lambda places: scores[places].sum(), strides=len(group.units))


def _greedy(
    group: Group, losses: Callable[[np.ndarray], np.ndarray], remove: Callable[[np.ndarray], float], strides: int
) -> Order:
    """Take out the cheapest `strides` at a time, with each cell giving its share."""
    count = len(group.units)
    left = np.ones(count, bool)
    scores = np.zeros(count)
    places, costs = [], []
    while left.any():
        scores[left] = np.maximum(losses(np.flatnonzero(left)), 1e-30)
        taken = min(strides, int(left.sum()) // group.stride)
        columns = []
        for cell in group.cells:
            alive = cell[left[cell]]
            share = len(cell) * group.stride // count
            columns.append(alive[np.argsort(scores[alive], kind="stable")[: taken * share]].reshape(taken, share))
        gone = np.concatenate(columns, axis=1).ravel()
        left[gone] = False
        places.append(gone)
        costs.append(scores[gone] / scores[gone].sum() * max(remove(gone), 0))
    return Order(np.concatenate(places), np.concatenate(costs))
