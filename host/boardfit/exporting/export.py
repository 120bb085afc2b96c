"""One PyTorch model to one ONNX file that is shown to compute the same."""

from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir
import torch
from torch import Tensor, nn

from boardfit.exporting import cleanup, parity, refilling
from boardfit.exporting.lowering import lower
from boardfit.exporting.preparation import TensorsOnly, as_inputs, output_names, prepare
from boardfit.exporting.tracing import NATIVE_OPSET, hushed, trace
from boardfit.graphs.files import MAX_MODEL_BYTES, save_model
from boardfit.spec.arrays import Arrays
from boardfit.spec.export import LOWEST_OPSET, ExportSettings
from boardfit_core.errors import InputError

_DEFAULTS = ExportSettings()


@dataclass(frozen=True)
class Exported:
    path: Path
    opset: int
    ir_version: int
    parity_error: float
    """The largest error of any output element against PyTorch, as a share of its size."""
    traced: bool = True
    """False where an earlier trace was refilled."""
    traces: dict[Hashable, onnx.ModelProto | None] = field(default_factory=dict, repr=False, compare=False)
    """Shared by exports made `like` one another. None marks an architecture whose trace could not be refilled."""


def export_onnx(
    model: nn.Module,
    example: Any,
    path: Path | str,
    *,
    max_opset: int | None = None,
    max_ir_version: int | None = None,
    settings: ExportSettings = _DEFAULTS,
    check_inputs: Iterable[Arrays] = (),
    like: Exported | None = None,
) -> Exported:
    """Write `model` as one ONNX file, in evaluation mode and FP32. Nothing is written unless it agrees with PyTorch.

    `example` is a tensor or a tuple of them. The file is compared on it and on `check_inputs`, or on noise if there
    are none. `like` is an earlier export of this architecture, at any widths, and saves tracing it again.
    """
    opset = _choose_opset(settings, max_opset, max_ir_version)
    inputs = as_inputs(example)
    original = prepare(model, settings, replace=False)
    twin = prepare(model, settings) if settings.replace else original
    _check_size(twin)
    traces = like.traces if like else {}

    def deliver(graph: onnx.ModelProto, error: float, *, traced: bool) -> Exported:
        save_model(graph, Path(path))
        return Exported(Path(path), _opset_of(graph), graph.ir_version, error, traced, traces)

    with torch.no_grad(), hushed():
        trials = parity.trials(original, inputs, check_inputs, dynamic_batch=settings.dynamic_batch)
        names = _port_names(twin, inputs, settings)
        ports = tuple((array.shape, array.dtype) for array in (*trials[0].inputs, *trials[0].expected))
        key = (refilling.architecture(twin), ports, max(opset, NATIVE_OPSET), settings.dynamic_batch)

        if mould := traces.get(key):
            # A width baked into the trace can break any step from here on, in any way. A fresh trace is the answer.
            with suppress(Exception):
                graph = _finish(refilling.refill(mould, twin), opset, max_ir_version, *names)
                if isinstance(error := parity.check(graph, trials, settings.tolerance), float):
                    return deliver(graph, error, traced=False)
            traces[key] = None

        traced = trace(twin, inputs, opset, dynamic_batch=settings.dynamic_batch)
        cleanup.flatten_by_axis(traced)
        mould = refilling.emptied(traced, twin)
        graph = _finish(traced, opset, max_ir_version, *names)
        result = parity.check(graph, trials, settings.tolerance)
        if isinstance(result, parity.Miss):
            raise parity.diagnose(result, graph, original, twin, settings.tolerance, traced=result.trial is trials[0])
        traces.setdefault(key, mould)
        return deliver(graph, result, traced=True)


def _finish(
    graph: ir.Model, opset: int, max_ir_version: int | None, inputs: Sequence[str], outputs: Sequence[str]
) -> onnx.ModelProto:
    cleanup.simplify(graph)
    lower(graph, opset)
    cleanup.name_by_module(graph, inputs, outputs)
    proto = ir.to_proto(graph)
    proto.ir_version = onnx.helper.find_min_ir_version_for(list(proto.opset_import), ignore_unknown=True)
    if _opset_of(proto) != opset or proto.ir_version > (max_ir_version or proto.ir_version):
        raise InputError(
            f"The exporter wrote opset {_opset_of(proto)} and IR version {proto.ir_version}, not opset {opset}.",
            remedy=f"Set `export.opset` to {NATIVE_OPSET} or lower.",
        )
    return proto


def _opset_of(graph: onnx.ModelProto) -> int:
    return next(entry.version for entry in graph.opset_import if entry.domain == "")


def _choose_opset(settings: ExportSettings, max_opset: int | None, max_ir_version: int | None) -> int:
    highest = max(
        (
            opset
            for _, ir_version, opset, *_ in onnx.helper.VERSION_TABLE
            if ir_version <= (max_ir_version or ir_version)
        ),
        default=0,
    )
    highest = min(highest, max_opset or highest)
    if highest < LOWEST_OPSET:
        raise InputError(
            f"The device reads opset {highest} at most, and the lowest that can be written is {LOWEST_OPSET}.",
            remedy="Update the device's runtime.",
        )
    if settings.opset and settings.opset > highest:
        raise InputError(
            f"`export.opset` is {settings.opset}, and the highest that can be read there is {highest}.",
            remedy="Leave it out, so that it is chosen from the device.",
        )
    return settings.opset or min(NATIVE_OPSET, highest)


def _port_names(
    model: TensorsOnly, inputs: tuple[Tensor, ...], settings: ExportSettings
) -> tuple[Sequence[str], Sequence[str]]:
    own_inputs = ["input"] if len(inputs) == 1 else [f"input_{index}" for index in range(len(inputs))]
    own_outputs = output_names(model.structured(*as_inputs(inputs)))
    for key, own in (("input_names", own_inputs), ("output_names", own_outputs)):
        given = getattr(settings, key)
        if given and len(set(given) - {""}) != len(own):
            raise InputError(
                f"`export.{key}` does not fit the model.",
                remedy=f"Give {len(own)}, all different, for {', '.join(own)}.",
            )
    return settings.input_names or own_inputs, settings.output_names or own_outputs


def _check_size(model: nn.Module) -> None:
    size_bytes = sum(weight.nbytes for weight in model.parameters())
    if size_bytes > MAX_MODEL_BYTES:
        raise InputError(
            f"The model's weights take {size_bytes / 1e9:.1f} GB, and the limit is {MAX_MODEL_BYTES / 1e9:.0f} GB.",
            remedy="Prune it with `boardfit.prune` first.",
        )
