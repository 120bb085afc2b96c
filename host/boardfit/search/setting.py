"""The job, its model and its data: what every rank of a run has. Only the first has the device and the folder."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import nn

from boardfit.models import TorchBatch, Workload, build_model, student_source
from boardfit.spec.job import Job
from boardfit.spec.model import ModelSpec
from boardfit.training import Distillation
from boardfit.training.team import Team

_VALUES_PER_BATCH = 32 * 3 * 192 * 192


@dataclass
class Setting:
    """An input size of None, here and in every step, is the original's."""

    job: Job
    workload: Workload
    team: Team

    def __post_init__(self) -> None:
        self._resized: dict[int, Workload] = {}

    @cached_property
    def student_source(self) -> ModelSpec:
        assert self.job.student is not None
        return student_source(self.job.student, self.workload)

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

    def unpruned(self, other_architecture: bool) -> nn.Module:
        """A copy of the original, or the job's own student with any weights."""
        if other_architecture:
            return build_model(self.student_source, weights=False)
        return copy.deepcopy(self.workload.model)

    def distillation(self) -> Distillation:
        return Distillation(self.workload.model, self.workload.task, self.job.distillation)

    def training_batches(self, size: int | None, key: str) -> Iterator[TorchBatch]:
        """Seeded by the job, the training's name and the rank, so that no two see the same order."""
        workload, seed = self.at(size), self.job.search.seed + sum(key.encode()) + 2**31 * self.team.rank
        torch.manual_seed(seed)
        return workload.task.training_batches(workload.splits.train, self.batch_size, seed)
