"""A PyTorch model against an ONNX file, module by module."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import nn

from boardfit.exporting.preparation import TensorsOnly, as_inputs, prepare
from boardfit.graphs.agreement import Difference, compare_outputs
from boardfit.graphs.comparison import computing_layers, each_piece, probe
from boardfit.graphs.divergence import TOLERANCES, Divergence, Reading, attribute
from boardfit.graphs.files import load_model
from boardfit.graphs.names import module_in
from boardfit.graphs.summary import Summary, inspect
from boardfit.models.batches import tensors_in
from boardfit.spec.arrays import Arrays
from boardfit.spec.export import ExportSettings


@dataclass
class _Call:
    module: str
    outputs: list[np.ndarray]
    is_norm: bool


def diff_module(
    model: nn.Module,
    file: Path | str | onnx.ModelProto,
    batches: Iterable[Arrays] | None = None,
    *,
    tolerance: float | None = None,
    settings: ExportSettings | None = None,
) -> Divergence:
    twin = model if isinstance(model, TensorsOnly) else prepare(model, settings or ExportSettings(), replace=False)
    proto = file if isinstance(file, onnx.ModelProto) else load_model(file)
    summary = inspect(proto)
    exits = _exits(summary)
    run = probe(proto, [name for names in exits.values() for name in names])
    ports = [port.name for port in summary.outputs]

    found: defaultdict[tuple[str, str], Difference] = defaultdict(Difference)
    outputs, samples, unmatched = Difference(), 0, dict[str, None]()
    batches = [summary.random_inputs()] if batches is None else batches
    for piece in (piece for batch in batches for piece in each_piece([batch], summary.batch or len(batch[0]))):
        calls, expected = _record(twin, piece)
        actual = run(piece)
        for call in _through_folded_norms(calls, exits):
            for output in call.outputs:
                if nearest := _nearest(output, exits.get(call.module, []), actual):
                    found[call.module, nearest[0]] |= nearest[1]
                else:
                    unmatched[call.module] = None
        for name, output in zip(ports, expected, strict=False):
            found["", name] |= compare_outputs((output,), (actual[name],))
        outputs |= compare_outputs(expected, tuple(actual[name] for name in ports))
        samples += len(piece[0])

    readings = [Reading(module, tensor, difference) for (module, tensor), difference in found.items()]
    layers = attribute(summary.layers, readings)
    return Divergence(layers, outputs, tolerance or TOLERANCES[summary.precision], samples, tuple(unmatched))


def _record(twin: TensorsOnly, batch: Arrays) -> tuple[list[_Call], Arrays]:
    """Every module's outputs, in the order in which the calls end, and the model's own."""
    calls: list[_Call] = []

    def keep(name: str, module: nn.Module, _: Any, outputs: Any) -> None:
        # Copied, since an in-place activation is about to overwrite them.
        arrays = [tensor.numpy(force=True).copy() for tensor in tensors_in(outputs)]
        calls.append(_Call(name, arrays, isinstance(module, nn.modules.batchnorm._BatchNorm)))

    hooks = [module.register_forward_hook(partial(keep, name)) for name, module in twin.model.named_modules() if name]
    try:
        with torch.no_grad():
            return calls, tuple(tensor.numpy() for tensor in twin(*as_inputs(batch)))
    finally:
        for hook in hooks:
            hook.remove()


def _exits(summary: Summary) -> dict[str, list[str]]:
    """For each module, the tensors that are made inside it and read outside: what its calls return."""
    layers = computing_layers(summary)
    homes = {name: module_in(name) or layer.module for layer in layers for name in layer.outputs if name}
    seen = {name: name for name in homes}
    for layer in summary.layers:
        if layer.op in ("QuantizeLinear", "DequantizeLinear") and layer.inputs[0] in seen:
            seen[layer.outputs[0]] = seen[layer.inputs[0]]
    last = {source: name for name, source in seen.items()}

    reads = [(name, homes[layer.outputs[0]]) for layer in layers for name in layer.inputs]
    exits: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for name, reader in (*reads, *((port.name, "") for port in summary.outputs)):
        module = homes[seen[name]] if name in seen else ""
        while module and not f"{reader}.".startswith(f"{module}."):
            exits[module][last[seen[name]]] = None
            module = module.rpartition(".")[0]
    return {module: list(names) for module, names in exits.items()}


def _through_folded_norms(calls: list[_Call], exits: dict[str, list[str]]) -> list[_Call]:
    """A convolution and the BatchNorm folded into it leave one tensor, under either name. Its value is the latter's."""
    kept: list[_Call] = []
    for call in calls:
        if call.is_norm and kept and (call.module in exits) != (kept[-1].module in exits):
            before = kept.pop()
            if call.module not in exits:
                call = _Call(before.module, call.outputs, is_norm=True)
        kept.append(call)
    return kept


def _nearest(output: np.ndarray, names: list[str], actual: dict[str, np.ndarray]) -> tuple[str, Difference] | None:
    """A module that is called several times has an exit for each call; the right one is the closest in value."""
    fits = [(name, compare_outputs((output,), (actual[name],))) for name in names if actual[name].shape == output.shape]
    return min(fits, key=lambda fit: fit[1].relative, default=None)
