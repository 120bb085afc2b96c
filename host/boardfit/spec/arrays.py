"""The arrays that pass between data sets, models and devices."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

Arrays = tuple[np.ndarray, ...]
"""A model's inputs or outputs, in the model's own order, each with the batch on its first axis."""

Runner = Callable[[Iterable[Arrays]], Iterator[Arrays]]
"""Streams batches of inputs through a model, wherever it runs, and yields one batch of outputs for each."""
