"""Calling torch's exporter, in silence."""

import gc
import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout

import onnx_ir as ir
import torch
from torch import Tensor, nn

from boardfit.exporting.failures import explain, fixed_batch

NATIVE_OPSET = 18
"""The opset that torch's translations are written in."""


@contextmanager
def hushed() -> Iterator[None]:
    """The exporter warns, logs and prints graphs. It also makes objects so fast that collecting them costs a fifth."""
    collecting, level = gc.isenabled(), logging.root.manager.disable
    gc.disable()
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)
        if collecting:
            gc.enable()


def trace(model: nn.Module, example: tuple[Tensor, ...], opset: int, *, dynamic_batch: bool) -> ir.Model:
    """The graph as translated, before any folding, at `opset` or the native one if that is higher."""
    shapes = None
    if dynamic_batch:
        batched = [tensor.ndim > 0 and len(tensor) == len(example[0]) for tensor in example]
        shapes = (tuple({0: "batch"} if is_batched else None for is_batched in batched),)
        # The tracer fixes any axis whose size is 1.
        example = with_batch(example, max(len(example[0]), 2))
    try:
        program = torch.onnx.export(
            model,
            example,
            dynamo=True,
            opset_version=max(opset, NATIVE_OPSET),
            dynamic_shapes=shapes,
            optimize=False,
            verbose=False,
        )
    except Exception as error:
        raise explain(error, model, dynamic_batch=dynamic_batch) from error
    assert program is not None
    if dynamic_batch and not any(value.shape and value.shape.is_dynamic() for value in program.model.graph.inputs):
        raise fixed_batch()
    return program.model


def with_batch(inputs: tuple[Tensor, ...], size: int) -> tuple[Tensor, ...]:
    """`inputs`, with their samples repeated or cut to `size`."""
    count = len(inputs[0])
    rows = torch.arange(size) % count
    return tuple(tensor[rows] if tensor.shape[:1] == (count,) else tensor for tensor in inputs)
