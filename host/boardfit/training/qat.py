"""Quantization-aware training: the calibrated graph is trained with its rounding, and goes to the same writer."""

import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from boardfit import graphs
from boardfit.exporting import export_onnx
from boardfit.models import Detector, Task, TorchBatch, tensors_in, torch_runner
from boardfit.models.detectors.base import Heads, Targets
from boardfit.models.surgery import twin
from boardfit.quantization import nodes, plans, source
from boardfit.quantization.calibration import Calibration, calibrate
from boardfit.quantization.conversion import DEFAULTS
from boardfit.quantization.writer import write_qdq
from boardfit.scoring.decoding import Decoding
from boardfit.spec.arrays import Arrays
from boardfit.spec.export import ExportSettings
from boardfit.spec.quantization import QuantizationPlan, QuantizationSettings
from boardfit.spec.recipes import Recipe
from boardfit.training.loop import train
from boardfit.training.qat_graph import QuantizedGraph
from boardfit.training.qat_operators import OPERATORS
from boardfit.training.schedule import Schedule
from boardfit.training.terms import Term
from boardfit_core.errors import InputError

_RATE = 0.01
"""Times the schedule's own. The weights start right, and only their rounding is to be reconsidered."""
_PARITY = 1e-3
_EXPORT_DEFAULTS = ExportSettings()


class Untrainable(InputError):
    """The exported graph cannot be run in PyTorch. It is raised before any training."""

    def __init__(self, cause: str) -> None:
        remedy = "Calibration and mixed precision still apply to it."
        super().__init__("This model cannot be trained with INT8 rounding.", cause=cause, remedy=remedy)


class QuantizedModel(nn.Module):
    """Computes what the INT8 file does, and gives it in the form of the user's model: a tensor, a tuple or a dict."""

    def __init__(self, graph: QuantizedGraph, form: Any) -> None:
        super().__init__()
        self.graph, self._form = graph, form

    def forward(self, *inputs: Tensor) -> Any:
        outputs = self.graph(*inputs)
        if len(outputs) != len(tensors_in(self._form)):
            return outputs
        remaining = iter(outputs)
        return pytree.tree_map_only(Tensor, lambda _: next(remaining), self._form)


class _QuantizedDetector(QuantizedModel, Detector):
    """A detector's own loss needs its own modules, so this one learns from its teacher alone."""

    def step(self, images: Tensor, targets: Targets | None) -> tuple[Heads, None]:
        return Heads(self(images)), None

    def decoding(self, images: Tensor) -> Decoding:
        raise TypeError("Ask the detector that this one was quantized from.")


def train_quantized(
    model: nn.Module,
    example: tuple[Tensor, ...],
    batches: Iterable[TorchBatch],
    task: Task,
    schedule: Schedule,
    terms: Sequence[Term] = (),
    *,
    dest: Path,
    recipe: Recipe,
    calibration: Iterable[Arrays],
    settings: QuantizationSettings = DEFAULTS,
    export_settings: ExportSettings = _EXPORT_DEFAULTS,
    exported: Path | None = None,
    checkpoint: Path | None = None,
) -> tuple[QuantizedModel, QuantizationPlan]:
    """Calibrate `model`, train it, and write its INT8 file to `dest`. `exported` is its FP32 file, if at hand."""
    with tempfile.TemporaryDirectory(prefix="boardfit-") as folder:
        if exported is None:
            exported, opset, version = Path(folder, "fp32.onnx"), recipe.max_opset, recipe.max_ir_version
            export_onnx(model, example, exported, max_opset=opset, max_ir_version=version, settings=export_settings)
        original = source.read(exported, recipe)
    if unknown := sorted({node.op_type for node in original.model.graph if nodes.op(node) not in OPERATORS}):
        raise Untrainable(f"Its graph has operators with no counterpart for training: {', '.join(unknown)}.")
    if original.batch not in (None, 1):
        raise Untrainable(f"It is exported for batches of {original.batch}, not of 1 or of any size.")

    calibrated = calibrate(original, recipe, calibration, settings)
    scheme = calibrated.scheme()
    graph = QuantizedGraph(scheme, original.batch)
    _check_parity(graph, calibrated, calibration)
    with torch.no_grad():
        evaluated = twin(model)
        form = evaluated(*(tensor.to(next(evaluated.parameters()).device) for tensor in example))
    student = (_QuantizedDetector if isinstance(model, Detector) else QuantizedModel)(graph, form)

    # 16-bit floats cannot tell 256 levels apart after a sum.
    exact = schedule.settings.model_copy(update={"mixed_precision": False, "optimizer": "adamw", "weight_decay": 0})
    gentle = replace(schedule, settings=exact, rate=schedule.rate * _RATE)
    trained = train(student, batches, task, gentle, terms, checkpoint=checkpoint, title="Training with INT8 rounding")
    assert isinstance(trained, QuantizedModel)
    learned = trained.graph.learned(scheme)
    source.write(write_qdq(learned), dest, recipe)
    # Distance from the float weights is no longer an error, so no noise or sensitivity is given.
    return trained, plans.int8_plan(calibrated, learned, "qat")


def _check_parity(graph: QuantizedGraph, calibrated: Calibration, batches: Iterable[Arrays]) -> None:
    piece = plans.trial_pieces(calibrated, batches)[:1]
    expected = next(graphs.host_runner(ir.to_proto(calibrated.source.model))(piece))
    graph.rounds = False
    try:
        found = graphs.compare_outputs(expected, next(torch_runner(graph)(piece)))
    except (RuntimeError, TypeError, KeyError, IndexError, ValueError) as error:
        raise Untrainable(f"PyTorch could not run its graph: {str(error).splitlines()[0]}") from error
    graph.rounds = True
    if not found.relative <= _PARITY:
        raise Untrainable(f"In PyTorch its graph gives other values: {found.mismatch or f'{found.relative:.1%} off'}.")
