"""What plugs into the training loop."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from boardfit.models import TorchBatch


class Term(nn.Module):
    """A part of the loss. Its own parameters are trained with the model's, and its buffers saved with them."""

    label_weight = 1.0
    """Multiplies the task's own loss."""

    @contextmanager
    def attached(self, model: nn.Module, batch: TorchBatch) -> Iterator[None]:
        """Encloses the training of `model`, the loop's own copy. `batch` is the first one."""
        yield

    def loss(self, model: nn.Module, batch: TorchBatch, outputs: Any) -> torch.Tensor:
        raise NotImplementedError

    def review(self) -> None:
        """Called after each tenth of the training."""
