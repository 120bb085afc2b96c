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
from boardfit.graphs.divergence import TOLERANCES, Divergence, LayerError
from boardfit.graphs.files import load_model
from boardfit.graphs.names import module_in
from boardfit.graphs.probing import Tally, as_seen, computing_layers, each_piece, probe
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

    tally, outputs, samples, unmatched = Tally(proto), Difference(), 0, dict[str, None]()
    for piece in each_piece([summary.random_inputs()] if batches is None else batches, summary.batch):
        calls, expected = _record(twin, piece)
        actual, references = run(piece), []
        for call in _through_folded_norms(calls, exits):
            for output in call.outputs:
                if tensor := _nearest(output, exits.get(call.module, []), actual):
                    references.append((call.module, tensor, output))
                else:
                    unmatched[call.module] = None
        tally.add(piece, actual, references + [("", *pair) for pair in zip(ports, expected, strict=False)])
        outputs |= compare_outputs(expected, tuple(actual[name] for name in ports), any_order=summary.has_nms)
        samples += len(piece[0])
    tolerance = tolerance or TOLERANCES[summary.precision]
    return Divergence(_in_order(tally, summary), outputs, tolerance, samples, tuple(unmatched))


def _in_order(tally: Tally, summary: Summary) -> tuple[LayerError, ...]:
    """A tensor ends a module and every block that ends with that module. A block is listed if it differs further."""
    labels: defaultdict[str, list[str]] = defaultdict(list)
    for module, tensor in tally:
        labels[tensor].append(module)
    seen, errors = as_seen(summary), list[LayerError]()
    for layer in computing_layers(summary):
        for tensor in (seen.get(name, name) for name in layer.outputs):
            for index, module in enumerate(labels[tensor]):
                found = tally.error(module, tensor, module, layer)
                if not index or found.error > errors[-1].error:
                    errors.append(found)
    return tuple(errors)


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
    seen = as_seen(summary)
    sources = {name: name for name in homes} | {rounded: name for name, rounded in seen.items() if name in homes}

    reads = [(name, homes[layer.outputs[0]]) for layer in layers for name in layer.inputs]
    exits: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for name, reader in (*reads, *((port.name, "") for port in summary.outputs)):
        source = sources.get(name, "")
        module = homes.get(source, "")
        while module and not f"{reader}.".startswith(f"{module}."):
            exits[module][seen.get(source, source)] = None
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


def _nearest(output: np.ndarray, names: list[str], actual: dict[str, np.ndarray]) -> str | None:
    """A module that is called several times has an exit for each call; the right one is the closest in value."""
    fits = [name for name in names if actual[name].shape == output.shape]
    return min(fits, key=lambda name: compare_outputs((output,), (actual[name],)).relative, default=None)
