"""An optimizer for short recoveries, whose one learning rate suits any checkpoint.

Behind a normalization layer, only the direction of a weight matters, so a step is worth its size over the weight's.
Checkpoints of one architecture differ tenfold in that size, and so would their best learning rates. Here each
tensor's rate is a share of its own size.

Weight matrices take orthogonalized steps (Muon: Jordan et al., 2024, scaled as in Liu et al., 2025), which need
fewer of them than AdamW. torch's own Muon takes no convolutions and needs bfloat16, which older CPUs emulate slowly.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from boardfit.spec.training import TrainingSettings

_MIN_SIZE = 0.005
_VECTOR_RATE = 0.25
_MIN_MUON_SIDE = 16
_BLOCK_ROWS = 128
_MOMENTUM = 0.85
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)


def orthogonalized(matrix: torch.Tensor) -> torch.Tensor:
    """`matrix` with its singular values brought near 1.

    A large one goes in blocks of rows. Whole, it would cost more than the forward and backward passes do.
    """
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalized(matrix.T).T
    if len(matrix) > _BLOCK_ROWS:
        return torch.cat([orthogonalized(block) for block in matrix.chunk(-(-len(matrix) // _BLOCK_ROWS))])
    a, b, c = _NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix


class _Muon(torch.optim.Optimizer):
    def __init__(self, groups: list[dict[str, Any]], dtype: torch.dtype) -> None:
        super().__init__(groups, {})
        self._dtype = dtype

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            (weight,) = group["params"]
            if weight.grad is None:
                continue
            state = self.state[weight]
            if not state:
                state["momentum"] = torch.zeros_like(weight)
            direction = weight.grad.lerp(state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM), _MOMENTUM)
            # Channels last is how the weights lie in memory, so this is a view.
            laid_out = direction.movedim(1, -1)
            step = orthogonalized(laid_out.flatten(1).to(self._dtype))
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            weight.add_(step.reshape(laid_out.shape).movedim(-1, 1), alpha=-0.2 * group["lr"] * max(step.shape) ** 0.5)


def _size(tensor: torch.Tensor) -> float:
    return max(float(tensor.detach().square().mean().sqrt()), _MIN_SIZE)


def _groups(modules: Iterable[nn.Module], settings: TrainingSettings) -> list[dict[str, Any]]:
    groups: dict[nn.Parameter, dict[str, Any]] = {}
    for module in modules:
        own = {name: p for name, p in module.named_parameters(recurse=False) if p.requires_grad and p.numel()}
        for name, parameter in own.items():
            # A bias may be all zero, so its weight gives the scale too.
            size = max(_size(parameter), _size(own.get("weight", parameter)) if name == "bias" else 0)
            is_matrix = parameter.ndim > 1
            peak = settings.learning_rate * size * (1 if is_matrix else _VECTOR_RATE)
            decay = settings.weight_decay / size if is_matrix else 0.0
            groups[parameter] = {"params": [parameter], "lr": peak, "peak": peak, "weight_decay": decay}
    return list(groups.values())


class Optimizer:
    """Muon for the weight matrices, if the settings ask for it, and AdamW for the rest."""

    def __init__(self, trained: nn.Module, settings: TrainingSettings, matrix_dtype: torch.dtype) -> None:
        matrices, others = [], []
        for group in _groups(trained.modules(), settings):
            (parameter,) = group["params"]
            is_wide = parameter.ndim > 1 and min(parameter.shape[:2]) >= _MIN_MUON_SIDE
            if is_wide and settings.optimizer == "muon":
                matrices.append(group)
            else:
                others.append(group)
        self.parts: list[torch.optim.Optimizer] = []
        if matrices:
            self.parts.append(_Muon(matrices, matrix_dtype))
        if others:
            self.parts.append(torch.optim.AdamW(others, betas=(_MOMENTUM, 0.99), fused=True))

    def set_rate(self, share_of_peak: float) -> None:
        for part in self.parts:
            for group in part.param_groups:
                group["lr"] = group["peak"] * share_of_peak
