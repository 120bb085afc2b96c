"""`boardfit.diff`: one entry for either kind of reference."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from torch import Tensor, nn

from boardfit.exporting.diagnosis import diff_module
from boardfit.exporting.preparation import as_inputs
from boardfit.graphs.comparison import layer_errors
from boardfit.graphs.divergence import Divergence
from boardfit.graphs.host import Model
from boardfit.models.batches import as_batches, first_images
from boardfit.spec.export import ExportSettings


def diff(
    reference: nn.Module | Model,
    other: Model,
    data: Tensor | np.ndarray | tuple[Any, ...] | Iterable[Any] | None = None,
    *,
    samples: int = 16,
    tolerance: float | None = None,
    settings: ExportSettings | None = None,
) -> Divergence:
    """Where the ONNX model `other` parts from `reference`, a PyTorch module or another ONNX model.

    `data` is one batch (a tensor, or a tuple of them for several inputs) or a loader, of which batches are read
    until they hold `samples`. Without it, seeded noise is used. `settings` are those of the export, and matter if they
    name a forward.
    """
    batches = None
    if data is not None:
        is_batch = isinstance(data, Tensor | np.ndarray | tuple)
        given = [data] if is_batch else (batch.inputs for batch in first_images(as_batches(data), samples))
        batches = (tuple(tensor.numpy() for tensor in as_inputs(batch)) for batch in given)
    if isinstance(reference, nn.Module):
        return diff_module(reference, other, batches, tolerance=tolerance, settings=settings)
    return layer_errors(reference, other, batches, tolerance=tolerance)
