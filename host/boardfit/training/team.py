"""The processes that train one model together under `torchrun`. Without it, a team of one."""

import atexit
import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import torch
from torch import distributed, nn

from boardfit_core.errors import BoardfitError

T = TypeVar("T")

_PATIENCE = timedelta(days=8)
"""The others wait while the first rank measures, for as long as a run may last. A rank that dies is noticed at once."""


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1
    talk: distributed.ProcessGroup | None = None
    """Carries all but the gradients, on the CPU."""

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share(self, value: T) -> T:
        """The first rank's value, on every rank."""
        box = [value]
        if self.talk:
            with _hearing_the_others():
                distributed.broadcast_object_list(box, src=0, group=self.talk)
        return box[0]

    def mean(self, value: float) -> float:
        """The same on every rank, so that all decide alike."""
        if not self.talk:
            return value
        total = torch.tensor(value, dtype=torch.float64)
        with _hearing_the_others():
            distributed.all_reduce(total, group=self.talk)
        return total.item() / self.size

    def synchronized(self, module: nn.Module) -> nn.Module:
        """`module` with the first rank's weights, and gradients that are averaged over the ranks."""
        if not self.talk:
            return module
        with _hearing_the_others():
            return nn.parallel.DistributedDataParallel(module, find_unused_parameters=True)


ALONE = Team()


@functools.cache
def joined() -> Team:
    """The team that this process was started in. Every rank must ask."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "LOCAL_RANK" not in os.environ:
        return ALONE
    if not distributed.is_initialized():
        if torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        distributed.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo")
        atexit.register(distributed.destroy_process_group)
    talk = distributed.new_group(backend="gloo", timeout=_PATIENCE)
    assert isinstance(talk, distributed.ProcessGroup)
    return Team(distributed.get_rank(), distributed.get_world_size(), talk)


@contextmanager
def _hearing_the_others() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise BoardfitError(
            "Another process of this training has stopped.",
            cause=str(error).splitlines()[0][:300],
            remedy="Its own output says why. The same command resumes a job.",
        ) from error
