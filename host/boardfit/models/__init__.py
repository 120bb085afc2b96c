"""Loading models, checkpoints and snapshots; the tasks' losses."""

from boardfit.models.batches import TorchBatch, as_batches, tensors_in, torch_runner
from boardfit.models.tasks import Classification, Task
from boardfit.models.workloads import Workload, build_model, load_workload

__all__ = [
    "Classification",
    "Task",
    "TorchBatch",
    "Workload",
    "as_batches",
    "build_model",
    "load_workload",
    "tensors_in",
    "torch_runner",
]
