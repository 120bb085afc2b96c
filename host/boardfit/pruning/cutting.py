"""Cuts a model to a shape, and folds what the removed channels did into the weights of the layers that read them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.conv import _ConvNd

from boardfit.models.surgery import named_tensors, twin
from boardfit.pruning.graph import ChannelGraph
from boardfit.pruning.groups import Skipped
from boardfit.pruning.ladder import Shape
from boardfit.pruning.layers import Layer
from boardfit.pruning.ordering import damped_cholesky
from boardfit.pruning.passes import LayerCall, LayerCalls, as_rows
from boardfit.pruning.ranking import Ranking
from boardfit.pruning.statistics import Moments
from boardfit.pruning.wiring import is_batch_norm, within
from boardfit.spec.pruning import PruningPlan
from boardfit_core.errors import InputError


@dataclass(frozen=True)
class Pruned:
    model: nn.Module
    plan: PruningPlan
    skipped: tuple[Skipped, ...]
    channels: Mapping[str, tuple[int, ...]]
    """The original's output channels that each module keeps. A module that keeps them all is absent."""


def cut(model: nn.Module, ranking: Ranking, shape: Shape, *, after: Pruned | None = None) -> Pruned:
    """`after` is the earlier pruning that `model` came from: the result then starts from the first original."""
    graph, blocks = ranking.graph, shape.removed_blocks
    narrowed = zip(ranking.orders.items(), shape.widths, strict=True)
    keep = graph.keeping([g.units[order.places[: len(g.units) - width]] for (g, order), width in narrowed if width])
    layers = [x for x in graph.layers if x.mixes and not any(within(x.name, block) for block in blocks)]
    moments = ranking.moments or _constants(model, graph, keep)
    values = {name: tensor.detach() for name, tensor in named_tensors(model).items()}
    changed: dict[str, Tensor] = {}
    biases: dict[str, Tensor] = {}
    for layer in (x for x in layers if x.weight in moments and not keep[x.reads].all()):
        changed[layer.weight], shift = _folded(layer, values[layer.weight], moments[layer.weight], keep[layer.reads])
        if bias := layer.wiring.bias:
            changed[bias] = changed.get(bias, values[bias]) + shift
        elif layer.wiring.norm:
            changed[f"{layer.wiring.norm}.running_mean"] = values[f"{layer.wiring.norm}.running_mean"] - shift
        elif shift.any() and isinstance(graph.tape.modules.get(layer.name), _ConvNd | nn.Linear):
            biases[layer.name] = shift[torch.from_numpy(keep[layer.writes])]
    try:
        smaller, plan, _ = graph.carve(model, keep, blocks, changed, tuple(biases))
    except Exception as error:
        raise InputError(
            f"The model does not run with {shape.ratio:.0%} of its prunable channels removed.",
            cause=f"{type(error).__name__}: {error}",
            remedy="Name the module whose code depends on its width in `protect`.",
        ) from error
    for name, shift in biases.items():
        smaller.get_parameter(f"{name}.bias").data.copy_(shift)
    channels = graph.channels(keep)
    if after:
        plan, earlier = after.plan.then(plan), after.channels
        channels = {
            **earlier,
            **{n: tuple(earlier[n][i] for i in c) if n in earlier else c for n, c in channels.items()},
        }
    present = dict(smaller.named_modules())
    return Pruned(smaller, plan, ranking.skipped, {name: kept for name, kept in channels.items() if name in present})


def _folded(layer: Layer, weight: Tensor, moments: Moments, stays: np.ndarray) -> tuple[Tensor, Tensor]:
    """The weight once the removed inputs are regressed on the kept ones, and the constant that is left over."""
    mask = torch.from_numpy(stays).to(weight.device)
    blocks = layer.as_blocks(weight).float()
    mean = moments.mean.to(blocks)
    # Row j says how input j is made from the kept inputs, less itself.
    change = -torch.diag((~mask).to(blocks)) if moments.covariance.ndim == 2 else None
    if change is None:
        delta = -blocks * (~mask).view(layer.groups, 1, -1, 1)
    else:
        covariance = moments.covariance.to(blocks)[mask]
        shares = torch.cholesky_solve(covariance[:, ~mask], damped_cholesky(covariance[:, mask]))
        change[(~mask).nonzero(), mask.nonzero().T] = shares.T
        width = blocks.shape[2]
        by_group = change.view(layer.groups, width, layer.groups, width).diagonal(0, 0, 2)
        delta = torch.einsum("gojt,jkg->gokt", blocks, by_group)
    shift = -torch.einsum("gojt,gj->go", delta, mean.view(layer.groups, -1)).ravel() * layer.coverage
    return layer.from_blocks(blocks + delta, weight), shift.to(weight)


def _constants(model: nn.Module, graph: ChannelGraph, keep: np.ndarray) -> dict[str, Moments]:
    """With no data, a removed channel is taken to hold what it would if its gamma, or else its weights, were zero."""
    silenced = twin(model)
    tensors = named_tensors(silenced)
    makers = {layer.weight: int(layer.kind == "transposed") for layer in graph.layers if layer.mixes}
    makers |= {f"{name}.weight": 0 for name, module in silenced.named_modules() if is_batch_norm(module)}
    for name, axis in makers.items():
        if (name, axis) in graph.tensors:
            gone = torch.from_numpy(np.flatnonzero(~keep[graph.tensors[name, axis]]))
            tensors[name].data = tensors[name].index_fill(axis, gone.to(tensors[name].device), 0)
    found = {}

    def watch(call: LayerCall) -> Tensor:
        mean = as_rows(call.input, call.axis).float().mean(0).nan_to_num()
        found[call.weight] = Moments(mean, torch.zeros_like(mean), None)
        return call.run(call.input)

    with LayerCalls({layer.weight: tensors[layer.weight] for layer in graph.layers if layer.mixes}, watch):
        graph.run(silenced)
    return found
