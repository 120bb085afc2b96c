"""Loading models, checkpoints and snapshots; the tasks' losses."""

from boardfit.models.batches import TorchBatch, as_batches, tensors_in, torch_runner
from boardfit.models.tasks import Classification, Task

__all__ = ["Classification", "Task", "TorchBatch", "as_batches", "tensors_in", "torch_runner"]
