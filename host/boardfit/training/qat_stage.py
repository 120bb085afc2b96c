"""`boardfit.quantize`: quantization as a single call, on a user's own model or file and their own loader."""

import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from boardfit import devices
from boardfit.exporting import export_onnx
from boardfit.exporting.preparation import as_inputs
from boardfit.models import Classification, Task, as_batches
from boardfit.models.batches import to_arrays
from boardfit.quantization import fitting
from boardfit.spec.arrays import Arrays
from boardfit.spec.profile import Profile
from boardfit.spec.quantization import QuantizationSettings
from boardfit.spec.recipes import Precision
from boardfit.spec.settings import parse
from boardfit.spec.training import DistillationSettings
from boardfit.training.distillation import Distillation
from boardfit.training.qat import train_quantized
from boardfit.training.stages import schedule_for
from boardfit_core.errors import InputError


@dataclass(frozen=True)
class _Inputs:
    loader: Iterable[Any]

    def __iter__(self) -> Iterator[Arrays]:
        return (to_arrays(batch.inputs) for batch in as_batches(self.loader))


def quantize(
    model: nn.Module | Path | str,
    out: Path | str,
    *,
    data: Iterable[Any] | None = None,
    validation: Iterable[Any] = (),
    device: Profile | Path | str = "cpu",
    ssh: str | None = None,
    precision: Precision = "int8",
    example: Any = None,
    epochs: float | None = None,
    minutes: float | None = None,
    teacher: nn.Module | None = None,
    task: Task | None = None,
    **settings: Any,
) -> fitting.Quantized:
    """Write a PyTorch model, or an FP32 ONNX file, to `out` in the form that `device` runs best.

    `data` is a loader, and needs no labels. With `epochs` or `minutes`, the calibrated model is also trained on it,
    distilling from `teacher` or else from `model`. Other keywords are those of the job file's `quantization` section.
    """
    checked, trains = parse(QuantizationSettings, settings, origin="The call"), (epochs, minutes) != (None, None)
    if isinstance(data, Iterator | str | Path) or (data is None and precision == "int8"):
        raise InputError("INT8 needs `data` that can be read more than once.", remedy="Give a DataLoader or a list.")
    if trains and not (isinstance(model, nn.Module) and precision == "int8"):
        raise InputError("`epochs` and `minutes` train a PyTorch model for INT8.", remedy="Leave them out.")
    data = () if data is None else data
    calibration, schedule = _Inputs(data), schedule_for(data, epochs, minutes, {}) if trains else None

    with fitting.reach(devices.load_profile(device, ssh)) as board, tempfile.TemporaryDirectory() as folder:
        if not isinstance(model, nn.Module):
            return fitting.quantize_file(
                Path(model), Path(out), board, precision, calibration, checked, _Inputs(validation)
            )
        recipe = board.recipe(precision)
        first = next(iter(calibration), None) if example is None else example
        if first is None:
            raise InputError("There is no input to export the model with.", remedy="Give `data` or `example`.")
        inputs = as_inputs(tuple(array[:1] for array in first) if example is None else example)
        path = Path(folder, "fp32.onnx")
        export_onnx(model, inputs, path, max_opset=recipe.max_opset, max_ir_version=recipe.max_ir_version)
        if schedule is None:
            return fitting.quantize_file(path, Path(out), board, precision, calibration, checked, _Inputs(validation))
        task = task or Classification()
        term = Distillation(model if teacher is None else teacher, task, DistillationSettings(feature_weight=0))
        _, plan = train_quantized(
            model,
            inputs,
            as_batches(data),
            task,
            schedule,
            [term],
            recipe=recipe,
            calibration=calibration,
            settings=checked,
            dest=Path(out),
            exported=path,
        )
        return fitting.timed(path, Path(out), plan, board, calibration)
