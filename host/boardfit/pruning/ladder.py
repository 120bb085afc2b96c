"""Shares the cuts out: a ladder of nested shapes, each one step narrower, or one block shallower, than the last."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from boardfit.pruning.graph import ChannelGraph
from boardfit.pruning.groups import Group
from boardfit.pruning.layers import Layer, Work
from boardfit.pruning.ranking import Ranking
from boardfit.pruning.wiring import within
from boardfit_core.errors import InputError

Cost = Callable[[Work], float]
"""What one layer's work costs: multiplications, bytes, or milliseconds by a model of the device."""


@dataclass(frozen=True)
class Shape:
    ratio: float
    """The share of prunable channels removed."""
    loss: float
    """The estimated rise in the loss, before any refit or training. It orders the shapes of one ranking, no more."""
    cost: float
    work: Work
    widths: tuple[int, ...] = field(repr=False)
    """The units kept in each of the ranking's groups."""
    removed_blocks: tuple[str, ...] = ()

    @property
    def macs(self) -> int:
        return self.work.macs

    @property
    def parameters(self) -> int:
        return self.work.parameters

    @property
    def activations(self) -> int:
        return self.work.activations


def macs(work: Work) -> float:
    return work.macs


def ladder(ranking: Ranking, *, cost: Cost = macs, multiple: int = 8, graph: ChannelGraph | None = None) -> list[Shape]:
    """From the whole model to the narrowest, always taking the step that loses least for the cost that it saves.

    Ranking by gamma or norm takes the lowest scores first, whatever they save. `graph` is a trace of the same model at
    another input size, at which to count the work.
    """
    if multiple < 1:
        raise InputError(f"The channel multiple is {multiple}.", remedy="Set it to 1 or more.")
    climber = _Climber(ranking, graph or ranking.graph, cost, multiple)
    shapes = [climber.shape()]
    while climber.steps:
        climber.take(min(climber.steps, key=lambda key: climber.steps[key].priority))
        shapes.append(climber.shape())
    return shapes


@dataclass(frozen=True)
class _Step:
    priority: float
    loss: float
    width: int = 0


class _Climber:
    """The present shape, and the next step of each group and block. Layers are known by their place in the graph."""

    def __init__(self, ranking: Ranking, graph: ChannelGraph, cost: Cost, multiple: int) -> None:
        if [layer.name for layer in graph.layers] != [layer.name for layer in ranking.graph.layers]:
            raise InputError("The model runs other layers at that input size.", remedy="Rank it at that size.")
        self.ranking, self.cost = ranking, cost
        self.layers: dict[int, Layer] = dict(enumerate(graph.layers))
        self.sizes = {place: np.array([len(layer.reads), len(layer.writes)]) for place, layer in self.layers.items()}
        self.work, self.loss = graph.work, 0.0
        self.removed: tuple[str, ...] = ()
        self.widths = {group: len(group.units) for group in ranking.orders}
        self.allowed = {group: group.widths(multiple) for group in ranking.orders}
        self.curves = {group: np.append(0, order.losses.cumsum()) for group, order in ranking.orders.items()}
        self.spans = {group: self._spans(group) for group in ranking.orders}
        self.inside = {
            b: [p for p, layer in self.layers.items() if within(layer.name, b)] for b in ranking.block_losses
        }
        self.inner = {b: [g for g, at in self.spans.items() if {*at} <= {*self.inside[b]}] for b in self.inside}
        self.costs = {place: cost(self._work(place)) for place in self.layers}
        self.steps: dict[Group | str, _Step] = {}
        self._reconsider(self.layers)

    def _spans(self, group: Group) -> dict[int, np.ndarray]:
        """The input and output channels that one unit has in each layer that it touches."""
        unit = group.units[0]
        spans = [np.array([(x.reads == unit).sum(), (x.writes == unit).sum()]) for x in self.ranking.graph.layers]
        return {place: span for place, span in enumerate(spans) if span.any()}

    def _work(self, place: int, less: np.ndarray | int = 0) -> Work:
        return self.layers[place].work(*(self.sizes[place] - less).tolist())

    def _reconsider(self, changed: Iterable[int]) -> None:
        places = {*changed}
        candidates: list[tuple[Group | str, _Step | None]] = [
            *((group, self._narrowing(group)) for group, at in self.spans.items() if not places.isdisjoint(at)),
            *((block, self._removal(block)) for block, at in self.inside.items() if not places.isdisjoint(at)),
        ]
        for key, step in candidates:
            if step:
                self.steps[key] = step
            else:
                self.steps.pop(key, None)

    def _narrowing(self, group: Group) -> _Step | None:
        """The nearest width that saves anything: a device's cost can stay flat over several."""
        now, count = self.widths[group], len(group.units)
        spans = {place: span for place, span in self.spans[group].items() if place in self.layers}
        for width in (width for width in self.allowed[group] if width < now and spans):
            loss = self.curves[group][count - width] - self.curves[group][count - now]
            if self.ranking.criterion != "loss":
                return _Step(loss / (now - width), loss, width)
            saved = sum(self.costs[p] - self.cost(self._work(p, span * (now - width))) for p, span in spans.items())
            if saved > 0:
                return _Step(loss / saved, loss, width)
        return None

    def _removal(self, block: str) -> _Step | None:
        saved = sum(self.costs.get(place, 0) for place in self.inside[block])
        if saved <= 0:
            return None
        curves = [(self.curves[group], len(group.units) - self.widths[group]) for group in self.inner[block]]
        spent = sum(curve[gone] for curve, gone in curves)
        # Removing a block empties its inner groups, so it costs at least what is left in any one of them.
        loss = max([self.ranking.block_losses[block] - spent, 0, *(curve[-1] - curve[gone] for curve, gone in curves)])
        return _Step(loss / saved, loss)

    def take(self, key: Group | str) -> None:
        step = self.steps[key]
        self.loss += step.loss
        if isinstance(key, str):
            changed = self.inside[key]
            self.removed += (key,)
            self.widths |= dict.fromkeys(self.inner[key], 0)
            for place in changed:
                self.work -= self._work(place)
                del self.layers[place], self.costs[place]
        else:
            changed = [place for place in self.spans[key] if place in self.layers]
            for place in changed:
                self.work -= self._work(place)
                self.sizes[place] -= self.spans[key][place] * (self.widths[key] - step.width)
                self.work += self._work(place)
                self.costs[place] = self.cost(self._work(place))
            self.widths[key] = step.width
        self._reconsider(changed)

    def shape(self) -> Shape:
        kept = sum(width * group.span for group, width in self.widths.items())
        whole = sum(group.channels for group in self.widths)
        ratio = 1 - kept / whole if whole else 0.0
        widths = tuple(self.widths.values())
        return Shape(ratio, float(self.loss), sum(self.costs.values()), self.work, widths, self.removed)
