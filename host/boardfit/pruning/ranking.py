"""Gives every group an order of removal, once, from which a model of any size can then be cut."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from torch import nn

from boardfit.models.batches import TorchBatch
from boardfit.pruning.graph import ChannelGraph
from boardfit.pruning.groups import Group, Skipped
from boardfit.pruning.magnitudes import gamma_scores, norm_scores
from boardfit.pruning.ordering import Curvature, Order, order_by_loss, order_by_score
from boardfit.pruning.statistics import Loss, Moments, gather
from boardfit.spec.pruning import PruningSettings


@dataclass(frozen=True, eq=False)
class Ranking:
    graph: ChannelGraph
    criterion: str
    """The one that was used. Only `loss` gives figures that can be weighed against the work saved."""
    orders: Mapping[Group, Order]
    moments: Mapping[str, Moments] = field(default_factory=dict)
    block_losses: Mapping[str, float] = field(default_factory=dict)

    @property
    def skipped(self) -> tuple[Skipped, ...]:
        unranked = (group for group in self.graph.groups if group not in self.orders)
        return self.graph.skipped + tuple(Skipped(g.layers, "no gradient of the loss reached them") for g in unranked)


def rank(
    model: nn.Module,
    graph: ChannelGraph,
    batches: Iterable[TorchBatch] | None = None,
    loss: Loss | None = None,
    settings: PruningSettings = PruningSettings(),  # noqa: B008
) -> Ranking:
    """`loss(model, batch)` is a mean over the batch. Without it, or without labels, the aim is to keep the outputs."""
    criterion = "norm" if batches is None and settings.criterion == "loss" else settings.criterion
    found = (
        None
        if batches is None
        else gather(model, graph, batches, loss, settings.ranking_images, back=criterion == "loss")
    )
    if found is None or criterion != "loss":
        scores = (gamma_scores if criterion == "gamma" else norm_scores)(model, graph)
        orders = {group: order_by_score(group, scores[group.units]) for group in graph.groups}
        return Ranking(graph, criterion, orders, found.moments if found else {})
    curvatures = {
        name: Curvature.of(moments) for name, moments in found.moments.items() if moments.sensitivity is not None
    }
    orders = {}
    for group in graph.groups:
        readers = [layer for layer in graph.layers if layer.weight in curvatures and group.units[0] in layer.reads]
        if readers:
            orders[group] = order_by_loss(group, [(curvatures[r.weight], group.columns(r.reads)) for r in readers])
    return Ranking(graph, criterion, orders, found.moments, found.block_losses if settings.blocks else {})
