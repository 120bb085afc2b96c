"""Choosing the interval that a tensor's 256 levels cover."""

import numpy as np
import onnx_ir as ir

from boardfit.quantization import nodes
from boardfit.quantization.observing import Histogram
from boardfit.spec.quantization import Method, TensorRange

Bounds = tuple[np.ndarray, np.ndarray]

_FLAT_SIGMOID = 6.3
"""Past this, a sigmoid is within half of one of 255 steps from 0 or 1."""
_SHARES = np.geomspace(1, 1 / 64, 96)
_CLIP_WEIGHT = 1


def choose(histogram: Histogram, method: Method, percentiles: tuple[float, float], *, symmetric: bool) -> TensorRange:
    """The range always holds zero, so that padding and a Relu's floor are exact."""
    values, counts = histogram.bins()
    low, high = histogram.low, histogram.high
    if method == "percentile" and len(values):
        found = np.searchsorted(np.cumsum(counts), np.array(percentiles) / 100 * counts.sum())
        inner_low, inner_high = values[found.clip(max=len(values) - 1)]
        # A tensor that is zero almost everywhere would otherwise lose all that it does say.
        if inner_low < 0 or inner_high > 0:
            low = min(inner_low, 0) if percentiles[0] > 0 else low
            high = max(inner_high, 0) if percentiles[1] < 100 else high
    elif method == "least_error":
        low, high = _least_error(values, counts, low, high, symmetric)
    clipped = counts[(values < low) | (values > high)].sum() / max(counts.sum(), 1)
    return TensorRange(float(low), float(high), histogram.low, histogram.high, float(clipped))


def _least_error(
    values: np.ndarray, counts: np.ndarray, low: float, high: float, symmetric: bool
) -> tuple[float, float]:
    """Weigh what each pair of ends would clip against the rounding that its step would cost all other values."""
    lows, highs = (low * _SHARES)[:, None], (high * _SHARES)[:, None]
    below = np.maximum(lows - values, 0) ** 2 @ counts
    above = np.maximum(values - highs, 0) ** 2 @ counts
    steps = 2 * np.maximum(-lows, highs.T) / 254 if symmetric else (highs.T - lows) / 255
    errors = _CLIP_WEIGHT * (below[:, None] + above) + counts[values != 0].sum() * steps**2 / 12
    row, column = np.unravel_index(errors.argmin(), errors.shape)
    return lows[row, 0], highs[column, 0]


def useful_bounds(value: ir.Value) -> Bounds:
    """Beyond these, no reader can tell values apart, so no level need be spent there. One each, or one per channel."""
    low, high = np.array(np.inf), np.array(-np.inf)
    for reader in [*value.consumers(), *([None] if value.is_graph_output() else [])]:
        reader_low, reader_high = _useful_to(reader, value)
        low, high = np.minimum(low, reader_low), np.maximum(high, reader_high)
    return np.minimum(low, 0), np.maximum(high, 0)


def is_bounded(value: ir.Value) -> bool:
    return any(np.isfinite(end).any() for end in useful_bounds(value))


def _useful_to(reader: ir.Node | None, value: ir.Value) -> Bounds:
    low, high = -np.inf, np.inf
    if reader is None:
        pass
    elif bounds := nodes.clip_bounds(reader):
        low, high = bounds
    elif nodes.op(reader) == "Sigmoid" and _only_gates(reader.outputs[0]):
        low, high = -_FLAT_SIGMOID, _FLAT_SIGMOID
    elif nodes.op(reader) == "HardSwish":
        low = -3
    elif nodes.is_gate(reader) and (gain := nodes.kernel(reader).ravel()).min() > 0:
        ends = useful_bounds(reader.outputs[0])
        return (ends[0] - nodes.bias(reader)) / gain, (ends[1] - nodes.bias(reader)) / gain
    elif nodes.op(reader) == "Mul" and (first := _own_gate(reader, value)):
        return _useful_to(first, value)[0], np.array(np.inf)
    return np.array(low), np.array(high)


def _only_gates(value: ir.Value) -> bool:
    """A sigmoid that gives scores keeps its tails, by which they are ranked."""
    return not value.is_graph_output() and all(
        nodes.op(reader) == "Mul" and len(nodes.activations(reader)) == 2 for reader in value.consumers()
    )


def _own_gate(product: ir.Node, value: ir.Value) -> ir.Node | None:
    """In `x * gate(x)`, where the gate shuts for low x as in SiLU and HardSwish, the gate's first node."""
    others = [operand for operand in nodes.activations(product) if operand is not value]
    gate = others[0].producer() if others else None
    if gate is None or not (nodes.op(gate) == "Sigmoid" or nodes.clip_bounds(gate) == (0, 1)):
        return None
    scaling = nodes.operand(gate).producer()
    first = scaling if scaling is not None and nodes.is_gate(scaling) else gate
    return first if nodes.operand(first) is value else None
