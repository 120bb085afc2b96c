"""What every side shares: the model, the images and their augmentation, the device, and how a file is judged."""

from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

from benchmarks import imagenette
from boardfit import devices, graphs
from boardfit.exporting import export_onnx
from boardfit.models import Workload, load_workload
from boardfit.spec.data import DataSpec
from boardfit.spec.files import cache_folder
from boardfit.spec.measurement import MeasureOptions
from boardfit.spec.model import ModelSpec
from boardfit_core.limits import MAX_MODELS_IN_TURN

_LIBRARIES = ("torch", "torch-pruning", "onnxruntime")


@dataclass(frozen=True)
class Point:
    side: str
    label: str
    file: Path
    size: int
    seconds: float
    top1: float
    """Of the INT8 file, on the final half of the validation images."""
    speedup: float = 0
    aim: float | None = None
    """The speed-up asked of a run of ours that had the full time. Its seeds share it."""


@dataclass
class Arena:
    name: str
    images: Path
    device: devices.Device
    seconds: float

    @property
    def settings(self):
        """The sections of a job file."""
        sections = imagenette.job_sections(self.name, self.images)
        sections["data"]["augment"] = {"flip": "horizontal"}
        return sections

    @cached_property
    def workload(self) -> Workload:
        """With every image decoded once, so that the side that goes first does not pay for it."""
        workload = load_workload(ModelSpec(**self.settings["model"]), DataSpec(**self.settings["data"]))
        for dataset in (workload.splits.train, workload.splits.selection, workload.splits.final):
            for _ in dataset.batches(256):
                pass
        return workload

    @cached_property
    def cache(self):
        """What a training reaches in a given time depends on the machine and the libraries."""
        machine = "".join(filter(str.isalnum, str(self.device.info.hardware)))
        parts = [machine, self.device.recipe("int8").weight_bits, *map(version, _LIBRARIES)]
        return cache_folder(f"benchmarks/contest/{'-'.join(map(str, parts))}/{self.name}")

    @cached_property
    def original(self):
        file = self.cache / "original.onnx"
        return file if file.exists() else export_onnx(self.workload.model, self.workload.example, file).path

    def at(self, size):
        return self.workload if size == imagenette.SIZE else self.workload.at_size(size)

    def top1(self, file, size, *, final=True):
        workload = self.at(size)
        dataset, limit = (workload.splits.final, None) if final else (workload.splits.selection, 1000)
        return workload.task.scorer.score(graphs.bulk_runner(file), dataset, limit=limit).value

    def timed(self, points, seconds=3):
        """The points with their speed-ups over the FP32 original, all timed in turn with it."""
        options = MeasureOptions(min_seconds=seconds, max_seconds=seconds, round_seconds=0.2, placement=False)
        options, found = options.model_copy(update={"higher_percentiles": False}), []
        for start in range(0, len(points), MAX_MODELS_IN_TURN - 1):
            some = points[start : start + MAX_MODELS_IN_TURN - 1]
            first, *rest = self.device.measure_in_turn([self.original, *(point.file for point in some)], options)
            speedups = [first.latency_ms.p50 / each.latency_ms.p50 for each in rest]
            found += [replace(point, speedup=speedup) for point, speedup in zip(some, speedups, strict=True)]
        return found
