"""The job, its model and its data: what every rank of a run has. Only the first has the device and the folder."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath

import torch
from torch import nn

from boardfit.models import TorchBatch, Workload, build_model, student_source
from boardfit.spec.job import Job
from boardfit.spec.model import ModelSpec, described
from boardfit.spec.training import DistillationSettings
from boardfit.training import Distillation
from boardfit.training.team import Team

_VALUES_PER_BATCH = 32 * 3 * 192 * 192


@dataclass
class Setting:
    """An architecture is a place in `job.architectures`. That, or an input size, of None is the original's."""

    job: Job
    workload: Workload
    team: Team

    def __post_init__(self) -> None:
        self._resized: dict[int, Workload] = {}

    @cached_property
    def _sources(self) -> list[ModelSpec]:
        return [student_source(each, self.workload) for each in self.job.architectures]

    def source(self, architecture: int | None) -> ModelSpec:
        return self.workload.source if architecture is None else self._sources[architecture]

    def name(self, architecture: int | None) -> str | None:
        """Another architecture as the job names it, without a file's folder."""
        return None if architecture is None else PurePath(described(self.source(architecture).source)).name

    @cached_property
    def batch_size(self) -> int:
        """For each rank."""
        values = sum(tensor.numel() for tensor in self.workload.example)
        return self.job.training.batch_size or max(2, min(32, _VALUES_PER_BATCH // values))

    def at(self, size: int | None) -> Workload:
        if size is None:
            return self.workload
        if size not in self._resized:
            self._resized[size] = self.workload.at_size(size)
        return self._resized[size]

    def unpruned(self, architecture: int | None) -> nn.Module:
        """A copy of the original, or another architecture with any weights."""
        if architecture is None:
            return copy.deepcopy(self.workload.model)
        return build_model(self.source(architecture), weights=False)

    def distillation(self, settings: DistillationSettings) -> Distillation:
        return Distillation(self.workload.model, self.workload.task, settings)

    def training_batches(self, size: int | None, key: str) -> Iterator[TorchBatch]:
        """Seeded by the job, the training's name and the rank, so that no two see the same order."""
        workload, seed = self.at(size), self.job.search.seed + sum(key.encode()) + 2**31 * self.team.rank
        torch.manual_seed(seed)
        return workload.task.training_batches(workload.splits.train, self.batch_size, seed)
