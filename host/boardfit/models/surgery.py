"""Carries out a pruning plan on a model: slices its tensors, and updates each module's record of its widths."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.modules.conv import _ConvNd

from boardfit.models.resizes import set_resizes
from boardfit.spec.pruning import PruningPlan


class Bypass(nn.Module):
    """Stands where a residual block was removed."""

    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return x


def named_tensors(model: nn.Module) -> dict[str, Tensor]:
    """Parameters and buffers, each once."""
    return {**dict(model.named_parameters()), **dict(model.named_buffers())}


def twin(model: nn.Module) -> nn.Module:
    """The model in evaluation mode, on the same storage, free to be hooked and run without leaving a mark on it."""
    shared: dict[int, Any] = {id(buffer): buffer for buffer in model.buffers()}
    shared |= {id(p): nn.Parameter(p.detach(), requires_grad=False) for p in model.parameters()}
    return copy.deepcopy(model, shared).eval()


def apply_plan(model: nn.Module, plan: PruningPlan, values: Mapping[str, Tensor] | None = None) -> nn.Module:
    """A copy of `model` with the plan's structure. `values` stand in for its tensors, at their size before the cut."""
    values = values or {}
    replaced: dict[int, Any] = {}
    tensors = named_tensors(model)
    for name in {*plan.kept, *values}:
        owner = model.get_submodule(name.rpartition(".")[0])
        old = tensors[name]
        new = _sliced(values.get(name, old).detach(), plan.kept.get(name, {}), owner)
        replaced[id(old)] = nn.Parameter(new, old.requires_grad) if isinstance(old, nn.Parameter) else new
    result = copy.deepcopy(model, replaced)
    for name in plan.kept:
        owner_name, _, attribute = name.rpartition(".")
        _record_widths(result.get_submodule(owner_name), attribute, model.get_submodule(owner_name))
    for name in plan.added_biases:
        layer: Any = result.get_submodule(name)
        width = layer.out_features if isinstance(layer, nn.Linear) else layer.out_channels
        layer.bias = nn.Parameter(layer.weight.new_zeros(width), layer.weight.requires_grad)
    for name in plan.removed_blocks:
        result.set_submodule(name, Bypass().train(model.training))
    set_resizes(result, plan.resizes)
    return result


def _sliced(tensor: Tensor, axes: Mapping[int, tuple[int, ...]], owner: nn.Module) -> Tensor:
    for axis, kept in sorted(axes.items()):
        indices = torch.tensor(kept, device=tensor.device)
        if axis == 1 and isinstance(owner, _ConvNd) and owner.groups > 1:
            parts = zip(tensor.chunk(owner.groups), (indices % tensor.shape[1]).chunk(owner.groups), strict=True)
            tensor = torch.cat([part.index_select(1, columns) for part, columns in parts])
        else:
            tensor = tensor.index_select(axis, indices)
    return tensor.contiguous() if axes else tensor.clone()


def _record_widths(module: Any, attribute: str, before: Any) -> None:
    shape = getattr(module, attribute).shape
    if isinstance(module, _NormBase):
        module.num_features = shape[0]
    elif attribute != "weight":
        return
    elif isinstance(module, _ConvNd) and module.transposed:
        module.in_channels, module.out_channels = shape[:2]
    elif isinstance(module, _ConvNd):
        if 1 < before.groups == before.in_channels:
            module.groups = shape[0] * before.groups // before.out_channels
        module.out_channels, module.in_channels = shape[0], shape[1] * module.groups
    elif isinstance(module, nn.Linear):
        module.out_features, module.in_features = shape
    elif isinstance(module, nn.GroupNorm):
        module.num_channels = shape[0]
    elif isinstance(module, nn.PReLU):
        module.num_parameters = shape[0]
    elif hasattr(module, "normalized_shape"):
        module.normalized_shape = tuple(shape)
