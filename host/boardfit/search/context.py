"""What every step of a search works with: the job, its data, the device and the run's folder."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import nn

from boardfit import graphs
from boardfit.devices import Device
from boardfit.exporting import Exported, export_onnx
from boardfit.runs import RunFolder
from boardfit.scoring import Score
from boardfit.search.clock import Clock
from boardfit.search.setting import Setting
from boardfit.spec.arrays import Arrays
from boardfit.spec.measurement import Measurement, MeasureOptions
from boardfit.spec.recipes import Precision

PRECISIONS: tuple[Precision, ...] = ("fp32", "fp16", "int8")
"""From the most exact."""

_SLOW_MS = 150


@dataclass
class Search(Setting):
    device: Device
    run: RunFolder
    original_ms: float = 0
    """Known once the preflight is done."""
    _first_export: Exported | None = None

    @cached_property
    def clock(self) -> Clock:
        return Clock(self.run, self.job.budget.minutes)

    @cached_property
    def precisions(self) -> list[Precision]:
        offered = {recipe.precision for recipe in self.device.recipes()}
        return [precision for precision in PRECISIONS if precision in offered]

    @property
    def original_size(self) -> int:
        return max(self.workload.example[0].shape[-2:])

    @property
    def small_batch(self) -> int:
        """For the passes that hold every layer's activations at once."""
        return max(1, min(16, self.batch_size // 2))

    @property
    def original_file(self) -> Path:
        return self.run.path / "stages" / "original.onnx"

    @cached_property
    def original_structure(self) -> str:
        return graphs.structure_digest(self.original_file)

    def sample(self, size: int | None) -> Arrays:
        """A real input, since a detector's latency depends on what it sees."""
        return self.at(size).splits.selection.take([0]).inputs

    def export(self, model: nn.Module, size: int | None, path: Path) -> Path:
        workload, limits = self.at(size), self.device.recipe("fp32")
        exported = export_onnx(
            model,
            workload.example,
            path,
            max_opset=limits.max_opset,
            max_ir_version=limits.max_ir_version,
            settings=self.job.export,
            check_inputs=workload.splits.selection.inputs(1, limit=2),
            like=self._first_export,
        )
        self._first_export = self._first_export or exported
        return path

    def options(self, *, quick: bool) -> MeasureOptions:
        budget = self.job.budget
        seconds = 0.8 if quick else min(10.0, max(0.5, self.clock.total_s / 100))
        values: dict[str, Any] = {
            "percentile": self._percentile(quick),
            "streams": budget.streams,
            # Each turn starts with cold caches, so short turns would read slower than the model does alone.
            "round_seconds": seconds / 8,
        }
        if quick:
            return MeasureOptions.quick(**values)
        lengths = {"min_seconds": min(2.0, seconds / 2), "max_seconds": seconds, "max_warmup_seconds": seconds / 4}
        return MeasureOptions.model_validate(values | lengths | {"compare_outputs": True})

    def _percentile(self, quick: bool) -> int:
        """The highest to back, however long that takes: a model of seconds needs minutes for the 90th."""
        if self.job.budget.latency_ms:
            return max(90, self.job.budget.percentile)
        return 50 if quick or self.original_ms > _SLOW_MS else 90

    def measure(self, file: Path, size: int | None, *, quick: bool = True) -> Measurement:
        return self.device.measure(self.device.deployable(file), self.options(quick=quick), inputs=self.sample(size))

    def measure_beside_original(self, file: Path, size: int | None, *, quick: bool) -> tuple[Measurement, Measurement]:
        """The original's measurement and the file's, taken in turn so that a drifting device slows both alike."""
        files = [self.device.deployable(each) for each in (self.original_file, file)]
        inputs: list[Arrays | None] = [self.sample(None), self.sample(size)]
        original, candidate = self.device.measure_in_turn(files, self.options(quick=quick), inputs=inputs)
        return original, candidate

    def score(
        self, file: Path, size: int | None, *, final: bool = False, limit: int | None = None, on_device: bool = False
    ) -> Score:
        workload = self.at(size)
        runner = self.device.runner(self.device.deployable(file)) if on_device else graphs.bulk_runner(file)
        dataset = workload.splits.final if final else workload.splits.selection
        return workload.task.scorer.score(runner, dataset, limit=limit)
