"""Loading models, checkpoints and snapshots; the tasks' losses."""

from boardfit.models.batches import TorchBatch, as_batches, tensors_in, torch_runner
from boardfit.models.custom import CustomTask
from boardfit.models.detection import Detection
from boardfit.models.detectors import Detector, as_detector
from boardfit.models.tasks import Classification, Task
from boardfit.models.workloads import Workload, build_model, load_workload, student_source

__all__ = [
    "Classification",
    "CustomTask",
    "Detection",
    "Detector",
    "Task",
    "TorchBatch",
    "Workload",
    "as_batches",
    "as_detector",
    "build_model",
    "load_workload",
    "student_source",
    "tensors_in",
    "torch_runner",
]
