"""Cutting one student to any of its narrower shapes, from one pass of statistics."""

from collections.abc import Callable, Sequence
from functools import cached_property

from torch import Tensor, nn

from boardfit import pruning
from boardfit.models import Classification, TorchBatch
from boardfit.search.context import Search
from boardfit.search.students import Student, keep, model_of, plan_of
from boardfit.spec import events


class Cutter:
    """Gathers its statistics only when a shape is first asked for: a model that fits whole needs none."""

    def __init__(self, search: Search, parent: Student) -> None:
        self._search = search
        self.parent = parent

    @cached_property
    def model(self) -> nn.Module:
        return model_of(self._search, self.parent)

    @cached_property
    def graph(self) -> pruning.ChannelGraph:
        graph = self._traced(self.parent.size)
        if graph.skipped and not self.parent.ratio:
            text = f"{len(graph.skipped)} group(s) of channels cannot be cut safely, and stay whole:"
            lines = [f"  {', '.join(group.layers[:3])}: {group.reason}" for group in graph.skipped]
            events.emit(
                events.Notice("\n".join([text, *lines[:8], *["  The report lists the rest."][: len(lines) > 8]]))
            )
        return graph

    @cached_property
    def ranking(self) -> pruning.Ranking:
        workload = self._search.at(self.parent.size)

        def loss(model: nn.Module, batch: TorchBatch) -> Tensor:
            own = workload.task.step(model, batch)[1]
            assert own is not None
            return own

        batches = workload.task.batches(
            workload.splits.train, self._search.small_batch, seed=self._search.job.search.seed
        )
        # A classifier's own probabilities say more about each image than its label does.
        labelled = workload.splits.train.labelled and not isinstance(workload.task, Classification)
        return pruning.rank(self.model, self.graph, batches, loss if labelled else None, self._search.job.ranking)

    def ladder(self, size: int | None, cost: Callable[[pruning.Work], float]) -> Sequence[pruning.Shape]:
        graph = self.graph if size == self.parent.size else self._traced(size)
        return pruning.ladder(
            self.ranking, cost=cost, multiple=self._search.device.profile.channel_multiple, graph=graph
        )

    def ratio_of(self, shape: pruning.Shape | None) -> float:
        """Of the original's channels, earlier cuts included."""
        return 1 - (1 - self.parent.ratio) * (1 - (shape.ratio if shape else 0))

    def cut(self, shape: pruning.Shape) -> pruning.Pruned:
        return pruning.cut(self.model, self.ranking, shape)

    def keep(self, name: str, shape: pruning.Shape, size: int | None, *, refit: bool = True) -> Student:
        """Cut, mend each layer so that it gives what the parent's gave, and save."""
        search, images = self._search, self._search.job.pruning.refit_images
        pruned, workload = self.cut(shape), search.at(size)
        if refit and images:
            batches = workload.task.batches(workload.splits.train, search.small_batch, seed=search.job.search.seed + 1)
            pruned = pruning.refit(pruned, self.model, batches, images=images)
        return keep(
            search,
            name,
            pruned.model,
            plan_of(search, self.parent).then(pruned.plan),
            self.parent,
            ratio=self.ratio_of(shape),
            size=size,
            work_share=self.parent.work_share * shape.macs / self.graph.macs,
            cut_as=None,
            trained=False,
            skipped=tuple((tuple(group.layers), group.reason) for group in self.graph.skipped),
        )

    def _traced(self, size: int | None) -> pruning.ChannelGraph:
        return pruning.trace(self.model, self._search.at(size).example, protect=self._search.job.pruning.protect)
