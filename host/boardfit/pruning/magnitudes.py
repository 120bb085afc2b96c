"""Ranking without data: by BatchNorm gammas (network slimming; Liu et al., 2017), or by the norms of weights."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from torch import Tensor, nn

from boardfit.models.surgery import named_tensors
from boardfit.pruning.graph import ChannelGraph
from boardfit.pruning.wiring import is_batch_norm


@dataclass(frozen=True)
class Histogram:
    counts: tuple[int, ...]
    edges: tuple[float, ...]
    """One more than the counts, from 0 to the layer's largest value."""


def gammas(modules: Mapping[str, nn.Module]) -> dict[str, np.ndarray]:
    """The absolute gammas of each BatchNorm, by module name."""
    found = {name: getattr(module, "weight", None) for name, module in modules.items() if is_batch_norm(module)}
    return {name: _array(weight.abs()) for name, weight in found.items() if weight is not None}


def gamma_histograms(model: nn.Module, bins: int = 20) -> dict[str, Histogram]:
    """How the absolute gammas of each BatchNorm are spread. Sparsity training piles them up in the first bin."""
    histograms = {}
    for name, values in gammas(dict(model.named_modules())).items():
        counts, edges = np.histogram(values, bins, (0, values.max() or 1))
        histograms[name] = Histogram(tuple(counts.tolist()), tuple(edges.tolist()))
    return histograms


def norm_scores(model: nn.Module, graph: ChannelGraph) -> np.ndarray:
    """For each unit, how strongly it is made, scaled and read, each against its layer's mean."""
    tensors = named_tensors(model)
    made, read = [], []
    for layer in (layer for layer in graph.layers if layer.mixes):
        squares = layer.as_blocks(tensors[layer.weight].detach().float()).square().sum(3)
        made.append((layer.writes, _relative(_array(squares.sum(2).sqrt().ravel()))))
        read.append((layer.reads, _relative(_array(squares.sum(1).sqrt().ravel()))))
    scaled = [(units, _relative(values)) for units, values in _unit_gammas(model, graph)]
    scores = np.prod([np.nan_to_num(_means(pairs, graph), nan=1) for pairs in (made, scaled, read)], axis=0)
    # Norms say little across layers. Weighing by place within the group spreads the cut evenly, dead channels first.
    for group in graph.groups:
        scores[group.units] *= 2 * (scores[group.units].argsort().argsort() + 0.5) / len(group.units)
    return scores


def gamma_scores(model: nn.Module, graph: ChannelGraph) -> np.ndarray:
    """For each unit, its mean absolute gamma. One with no BatchNorm has its norm score, on the gammas' scale."""
    scores = _means(_unit_gammas(model, graph), graph)
    known = ~np.isnan(scores)
    return np.where(known, scores, norm_scores(model, graph) * (scores[known].mean() if known.any() else 1))


def _unit_gammas(model: nn.Module, graph: ChannelGraph) -> list[tuple[np.ndarray, np.ndarray]]:
    found = {(f"{name}.weight", 0): values for name, values in gammas(dict(model.named_modules())).items()}
    return [(graph.tensors[key], values) for key, values in found.items() if key in graph.tensors]


def _means(pairs: list[tuple[np.ndarray, np.ndarray]], graph: ChannelGraph) -> np.ndarray:
    totals, counts = np.zeros((2, graph.unit_count))
    for units, values in pairs:
        np.add.at(totals, units, values)
        np.add.at(counts, units, 1)
    return np.divide(totals, counts, out=np.full_like(totals, np.nan), where=counts > 0)


def _relative(values: np.ndarray) -> np.ndarray:
    return values / values.mean() if values.any() else np.ones_like(values)


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().double().numpy()
