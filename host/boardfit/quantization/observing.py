"""Streaming images through the float graph, and keeping statistics of a fixed size for each tensor."""

import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Self

import numpy as np
import onnx_ir as ir

from boardfit import graphs
from boardfit.graphs.batching import pieces_of
from boardfit.quantization import nodes
from boardfit.spec.arrays import Arrays
from boardfit_core.errors import InputError

_DROPPED_BITS = 17
_BINS = 1 << (32 - _DROPPED_BITS)


def samples(batches: Iterable[Arrays], size: int | None, limit: int) -> Iterator[Arrays]:
    """At most `limit` samples, in the smallest batches that the model takes, since every tensor is kept for each."""
    for batch in batches:
        count = min(len(batch[0]), limit)
        yield from islice(pieces_of(size or 1, batch), math.ceil(count / (size or 1)))
        limit -= count
        if limit <= 0:
            return


def observe(model: ir.Model, tensors: Collection[str], batches: Iterable[Arrays]) -> Iterator[dict[str, np.ndarray]]:
    """The values of `tensors` for each batch."""
    probe = model.clone()
    made = {value.name: value for node in probe.graph for value in node.outputs}
    exposed = [name for name in tensors if name in made]
    if exposed:
        probe.graph.outputs.clear()
        probe.graph.outputs.extend(made[name] for name in exposed)
    runner = graphs.host_runner(ir.to_proto(probe))
    inputs = [nodes.name(value) for value in probe.graph.inputs]
    for batch in batches:
        values = dict(zip(inputs, batch, strict=False)) | dict(zip(exposed, next(runner([batch])), strict=False))
        yield {name: np.asarray(values[name], np.float32) for name in tensors}


@dataclass
class Channels:
    """The extremes and mean square of each channel along `axis`."""

    axis: int
    low: np.ndarray = field(default_factory=lambda: np.array(np.inf))
    high: np.ndarray = field(default_factory=lambda: np.array(-np.inf))
    squares: np.ndarray = field(default_factory=lambda: np.array(0.0))
    count: int = 0

    def add(self, array: np.ndarray) -> None:
        if array.size:
            rows = np.moveaxis(array, self.axis, 0).reshape(array.shape[self.axis], -1)
            self.low, self.high = np.minimum(self.low, rows.min(1)), np.maximum(self.high, rows.max(1))
            self.squares = self.squares + np.einsum("ij,ij->i", rows, rows)
            self.count += rows.shape[1]

    @property
    def power(self) -> np.ndarray:
        return self.squares / max(self.count, 1)


@dataclass
class Histogram:
    """Counts by the leading bits of each float.

    The bins are thus 1/64 of an octave wide at every magnitude. No range is needed in advance, an outlier costs
    the other values no resolution, and the order of the images does not matter.
    """

    counts: np.ndarray = field(default_factory=lambda: np.zeros(_BINS, np.int64))
    low: float = 0.0
    high: float = 0.0

    def add(self, array: np.ndarray) -> None:
        if array.size:
            self.counts += np.bincount(array.ravel().view(np.uint32) >> _DROPPED_BITS, minlength=_BINS)
            self.low, self.high = float(np.minimum(self.low, array.min())), float(np.maximum(self.high, array.max()))

    def __or__(self, other: Self) -> "Histogram":
        return Histogram(self.counts + other.counts, min(self.low, other.low), max(self.high, other.high))

    def bins(self) -> tuple[np.ndarray, np.ndarray]:
        """The middle of each bin that has values, in rising order, and its count."""
        used = np.flatnonzero(self.counts).astype(np.uint32)
        middles = ((used << _DROPPED_BITS) | (1 << (_DROPPED_BITS - 1))).view(np.float32).astype(np.float64)
        middles[used % (_BINS // 2) == 0] = 0
        order = np.argsort(middles)
        return middles[order].clip(self.low, self.high), self.counts[used][order]


def require_finite(tensor: str, *extremes: np.ndarray | float) -> None:
    if not all(np.isfinite(extreme).all() for extreme in extremes):
        raise InputError(
            f"The float model gives NaN or infinity at {tensor}, so that tensor has no range to quantize.",
            remedy="Check the weights, and that the calibration images are prepared as in training.",
        )
