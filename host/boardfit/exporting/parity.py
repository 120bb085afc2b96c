"""Holding an exported graph to PyTorch by value, on inputs that it was not traced with."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
import torch
from torch import Tensor

from boardfit.exporting.diagnosis import diff_module
from boardfit.exporting.preparation import TensorsOnly, as_inputs
from boardfit.exporting.tracing import with_batch
from boardfit.graphs.agreement import Difference, compare_outputs
from boardfit.graphs.batching import pieces_of
from boardfit.graphs.host import host_runner
from boardfit.graphs.summary import inspect
from boardfit.models.user_code import blamed_on
from boardfit.spec.arrays import Arrays
from boardfit_core.errors import InputError

_OTHER_BATCHES = (1, 3, 5)


class ParityError(InputError):
    """The exported graph does not compute what PyTorch does."""


@dataclass(frozen=True)
class Trial:
    title: str
    inputs: Arrays
    expected: Arrays


@dataclass(frozen=True)
class Miss:
    trial: Trial
    difference: Difference


def trials(
    model: TensorsOnly, example: tuple[Tensor, ...], given: Iterable[Arrays], *, dynamic_batch: bool
) -> list[Trial]:
    """The example first, then the given inputs or else noise, then other batch sizes if the batch is dynamic."""
    size = len(example[0]) if example[0].ndim else 1
    others = [piece for batch in given for piece in pieces_of(size, _arrays(as_inputs(batch)))]
    batches = [("the example", _arrays(example))]
    batches += [(f"check input {number}", piece) for number, piece in enumerate(others, 1)]
    if not others:
        batches.append(("noise in place of the example", _arrays(_noise_like(example))))
    if dynamic_batch:
        batches += [
            (f"a batch of {n}", _arrays(_noise_like(with_batch(example, n)))) for n in _OTHER_BATCHES if n != size
        ]
    return [Trial(title, inputs, _run(model, inputs, title)) for title, inputs in batches]


def check(graph: onnx.ModelProto, against: Sequence[Trial], tolerance: float) -> float | Miss:
    """The largest error, or the first trial that is over `tolerance`."""
    error, any_order = 0.0, inspect(graph).has_nms
    outputs = host_runner(graph, threads=torch.get_num_threads())(trial.inputs for trial in against)
    for trial, actual in zip(against, outputs, strict=True):
        difference = compare_outputs(trial.expected, actual, any_order=any_order)
        if difference.worst > tolerance:
            return Miss(trial, difference)
        error = max(error, difference.worst)
    return error


def diagnose(
    miss: Miss, graph: onnx.ModelProto, original: TensorsOnly, exported: TensorsOnly, tolerance: float, *, traced: bool
) -> ParityError:
    """`exported` is `original` with the job's replacements; `traced` says that the miss was on the example itself."""
    trial, found = miss.trial, miss.difference

    def departs(model: TensorsOnly) -> bool:
        again = _run(model, trial.inputs, trial.title)
        return compare_outputs(trial.expected, again, any_order=inspect(graph).has_nms).worst > tolerance

    if departs(original):
        remedy = "PyTorch itself gives another answer each time. Take out what is random or kept between calls."
    elif exported is not original and departs(exported):
        remedy = "The modules under `export.replace` change the outputs. Make them compute the same."
    elif not traced:
        remedy = (
            "It agrees on the example, so a decision or a value was frozen into the graph as that was traced. "
            "Use tensor operators there, or name another module under `export.replace`."
        )
    else:
        remedy = "Look there for code that acts otherwise under export, or name another module under `export.replace`."
    if found.worst <= 1e-2:
        remedy += "\nIf a difference this small does no harm, raise `export.tolerance`, up to 0.01."
    by = f": {found.mismatch}" if found.mismatch else f" by {found.worst:.2g}, and {tolerance:g} is allowed"
    return ParityError(
        f"On {trial.title}, the exported graph differs from PyTorch{by}.",
        cause=str(diff_module(original, graph, [trial.inputs])),
        remedy=remedy,
    )


def _run(model: TensorsOnly, inputs: Arrays, title: str) -> Arrays:
    shapes = ", ".join(str(list(array.shape)) for array in inputs)
    with blamed_on(f"Running the model on {title}, of shape {shapes},", "Give inputs that the model takes."):
        outputs = _arrays(model(*as_inputs(inputs)))
    if not outputs:
        raise InputError("The model returns no tensors.", remedy="Name a forward that does under `export.forward`.")
    if title == "the example" and any(np.isnan(array).any() for array in outputs):
        raise InputError(
            "The model gives NaN on the example, so its export cannot be checked.",
            remedy="Look for NaN in its weights and in the example.",
        )
    return outputs


def _arrays(tensors: Iterable[Tensor]) -> Arrays:
    return tuple(tensor.numpy(force=True) for tensor in tensors)


def _noise_like(inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """Other pixels in the same range. Boxes, sizes and indices beside the images keep their values."""
    generator = torch.Generator().manual_seed(0)
    rank = min(max(tensor.ndim for tensor in inputs), 3)

    def noise(tensor: Tensor) -> Tensor:
        low, high = float(tensor.min()), float(tensor.max())
        return (low + (high - low or 1) * torch.rand(tensor.shape, generator=generator)).to(tensor.dtype)

    is_pixels = [t.ndim >= rank and t.numel() and (t.is_floating_point() or t.dtype == torch.uint8) for t in inputs]
    return tuple(noise(tensor) if pixels else tensor for tensor, pixels in zip(inputs, is_pixels, strict=True))
