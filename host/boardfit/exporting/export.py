"""One PyTorch model to one ONNX file that is shown to compute the same."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir
import torch
from torch import nn

from boardfit.exporting import cleanup
from boardfit.exporting.lowering import lower
from boardfit.exporting.preparation import as_inputs, output_names, prepare
from boardfit.exporting.tracing import NATIVE_OPSET, hushed, trace
from boardfit.graphs import compare_outputs, host_runner, save_model
from boardfit.spec.arrays import Arrays
from boardfit.spec.export import ExportSettings
from boardfit_core.errors import InputError

_DEFAULTS = ExportSettings()


@dataclass(frozen=True)
class Exported:
    path: Path
    opset: int
    ir_version: int
    parity_error: float


def export_onnx(
    model: nn.Module,
    example: Any,
    path: Path | str,
    *,
    max_opset: int | None = None,
    max_ir_version: int | None = None,
    settings: ExportSettings = _DEFAULTS,
    check_inputs: Iterable[Arrays] = (),
) -> Exported:
    inputs, twin = as_inputs(example), prepare(model, settings)
    opset = settings.opset or min(NATIVE_OPSET, max_opset or NATIVE_OPSET)
    with torch.no_grad(), hushed():
        names = output_names(twin.structured(*inputs))
        graph = trace(twin, inputs, opset, dynamic_batch=settings.dynamic_batch)
        cleanup.flatten_by_axis(graph)
        cleanup.simplify(graph)
        lower(graph, opset)
        cleanup.name_by_module(
            graph, ["input"] if len(inputs) == 1 else [f"input_{i}" for i in range(len(inputs))], names
        )
        proto = ir.to_proto(graph)
        proto.ir_version = onnx.helper.find_min_ir_version_for(list(proto.opset_import), ignore_unknown=True)
        run, error = host_runner(proto), 0.0
        for batch in (inputs, *map(as_inputs, check_inputs)):
            expected = tuple(tensor.numpy() for tensor in twin(*batch))
            error = max(error, compare_outputs(expected, next(run([tuple(t.numpy() for t in batch)]))).worst)
    if error > settings.tolerance:
        raise InputError(f"The export differs from PyTorch by {error:.2g}.")
    save_model(proto, Path(path))
    return Exported(Path(path), opset, proto.ir_version, error)
