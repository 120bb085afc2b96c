"""Cutting one student to any of its narrower shapes, from one pass of statistics."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from torch import Tensor, nn

from boardfit import pruning
from boardfit.models import Classification, TorchBatch
from boardfit.search.context import Search
from boardfit.search.preflight import Original
from boardfit.search.students import Student, keep, model_of, plan_of
from boardfit.spec import events
from boardfit.spec.pruning import PruningSettings

_LISTED = 8
_IMAGES = {"ranking_images": (0.006, 16, 256), "refit_images": (0.016, 32, 1536)}
"""Unless the job says: as many images as the original scores in this share of the time, within these bounds."""


@dataclass(frozen=True)
class _FirstCut:
    pruned: pruning.Pruned
    shape: pruning.Shape
    whole: "Cutter"


@dataclass
class Cutter:
    """Gathers its statistics only when a shape is first asked for: a model that fits whole needs none."""

    search: Search
    original: Original
    parent: Student
    first: _FirstCut | None = None

    @cached_property
    def settings(self) -> PruningSettings:
        settings, affordable = self.search.job.ranking, self.search.clock.total_s / self.original.image_s
        images = {key: int(min(most, max(least, share * affordable))) for key, (share, least, most) in _IMAGES.items()}
        return settings.model_copy(update={key: images[key] for key in images.keys() - settings.model_fields_set})

    @cached_property
    def model(self) -> nn.Module:
        return self.first.pruned.model if self.first else model_of(self.search, self.parent)

    @cached_property
    def graph(self) -> pruning.ChannelGraph:
        return self._traced(self.parent.size)

    @cached_property
    def ranking(self) -> pruning.Ranking:
        workload = self.search.at(self.parent.size)

        def loss(model: nn.Module, batch: TorchBatch) -> Tensor:
            own = workload.task.step(model, batch)[1]
            assert own is not None
            return own

        # A classifier's own probabilities say more about each image than its label does.
        labelled = workload.splits.train.labelled and not isinstance(workload.task, Classification)
        batches = self._batches(self.parent.size, seed=2 if self.first else 0)
        ranking = pruning.rank(self.model, self.graph, batches, loss if labelled else None, self.settings)
        if ranking.skipped and not self.parent.ratio and not self.first:
            lines = [f"  {', '.join(group.layers[:3])}: {group.reason}" for group in ranking.skipped[:_LISTED]]
            rest = ["  The report lists the rest."] if ranking.skipped[_LISTED:] else []
            events.emit(events.Notice("\n".join(["These layers cannot be cut safely, and stay whole:", *lines, *rest])))
        return ranking

    def ladder(self, size: int | None, cost: Callable[[pruning.Work], float]) -> Sequence[pruning.Shape]:
        graph = self.graph if size == self.parent.size else self._traced(size)
        return pruning.ladder(
            self.ranking, cost=cost, multiple=self.search.device.profile.channel_multiple, graph=graph
        )

    def beyond(self, shape: pruning.Shape) -> "Cutter":
        """A cutter for what is narrower than `shape`, with fresh statistics: the first go stale in a deep cut."""
        pruned = self._refitted(self.cut(shape), self.parent.size, self.settings.refit_images // 4)
        return replace(self, first=_FirstCut(pruned, shape, self))

    def ratio_of(self, shape: pruning.Shape | None) -> float:
        """Of the original's channels, earlier cuts included."""
        earlier = self.first.whole.ratio_of(self.first.shape) if self.first else self.parent.ratio
        return 1 - (1 - earlier) * (1 - (shape.ratio if shape else 0))

    def cut(self, shape: pruning.Shape) -> pruning.Pruned:
        return pruning.cut(self.model, self.ranking, shape, after=self.first.pruned if self.first else None)

    def keep(self, name: str, shape: pruning.Shape, size: int | None, *, refit: bool = True) -> Student:
        """Cut, mend each layer so that it gives what the parent's gave, and save."""
        pruned = self._refitted(self.cut(shape), size, self.settings.refit_images if refit else 0)
        return keep(
            self.search,
            name,
            pruned.model,
            plan_of(self.search, self.parent).then(pruned.plan),
            self.parent,
            ratio=self.ratio_of(shape),
            size=size,
            work_share=self.parent.work_share * shape.macs / self._whole.graph.macs,
            cut_as=None,
            trained=False,
            ready=self.parent.ready and refit and self.settings.refit_images > 0,
            skipped=tuple((tuple(group.layers), group.reason) for group in self._whole.ranking.skipped),
        )

    @property
    def _whole(self) -> "Cutter":
        return self.first.whole if self.first else self

    def _refitted(self, pruned: pruning.Pruned, size: int | None, images: int) -> pruning.Pruned:
        if not images:
            return pruned
        return pruning.refit(pruned, self._whole.model, self._batches(size, seed=1), images=images)

    def _batches(self, size: int | None, seed: int) -> Iterable[TorchBatch]:
        search, workload = self.search, self.search.at(size)
        return workload.task.batches(workload.splits.train, search.small_batch, seed=search.job.search.seed + seed)

    def _traced(self, size: int | None) -> pruning.ChannelGraph:
        return pruning.trace(self.model, self.search.at(size).example, protect=self.settings.protect)
