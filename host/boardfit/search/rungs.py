"""The shapes that a search chooses among, in steps that the device can tell apart."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from boardfit.pruning import Shape, Work
from boardfit.search import boundary
from boardfit.search.costs import size_cost, time_cost
from boardfit.search.cutting import Cutter
from boardfit.spec.recipes import Precision

_STEP = 0.03
_SIZE_WEIGHTS = (0.0, 0.1, 0.3, 0.6, 0.85, 1.0)
_DEEP_CUT = 1.6
"""A model that is this many times over a limit is cut in two steps."""


@dataclass(frozen=True)
class Rungs:
    """Rung 0 is the model as it is. The others are `cutter`'s."""

    cutter: Cutter
    shapes: list[Shape]
    predicted: dict[str, np.ndarray]


def rungs_for(cutter: Cutter, size: int | None, precision: Precision, loads: Mapping[str, float]) -> Rungs:
    """`loads` are those of the model as it is, by kind."""
    rungs, expected = _least_loss(cutter, size, precision, loads, None)
    if expected[0] > _DEEP_CUT and expected[-1] <= 1 and cutter.settings.criterion == "loss":
        halfway = int(np.argmax(expected <= min(2.0, math.sqrt(expected[0]))))
        rungs, expected = _least_loss(cutter.beyond(rungs.shapes[halfway]), size, precision, loads, rungs.shapes[0])
    kept = boundary.spaced(expected, _STEP)
    shapes = [rungs.shapes[rung] for rung in kept]
    return Rungs(rungs.cutter, shapes, {kind: curve[kept] for kind, curve in rungs.predicted.items()})


def _least_loss(
    cutter: Cutter, size: int | None, precision: Precision, loads: Mapping[str, float], whole: Shape | None
) -> tuple[Rungs, np.ndarray]:
    """The ladder that is expected to fit with the least loss, and the load expected of each rung.

    Time is mostly in the early layers and size in the late ones, so with limits on both, several blends are tried.
    """
    in_bytes = functools.partial(size_cost, precision=precision)
    costs: dict[str, Callable[[Work], float]] = {"time": time_cost, "size": in_bytes, "memory": in_bytes}
    per_time, per_byte = 1 / time_cost(cutter.graph.work), 1 / in_bytes(cutter.graph.work)

    def blend(work: Work, weight: float) -> float:
        return (1 - weight) * per_time * time_cost(work) + weight * per_byte * in_bytes(work)

    options = []
    for weight in [1.0] if "time" not in loads else [0.0] if len(loads) == 1 else _SIZE_WEIGHTS:
        shapes = [*([whole] if whole else []), *cutter.ladder(size, functools.partial(blend, weight=weight))]
        predicted = {kind: np.array([costs[kind](shape.work) for shape in shapes]) for kind in loads}
        expected = boundary.corrected(predicted, {0: loads})
        loss = next((shape.loss for shape, load in zip(shapes, expected, strict=True) if load <= 1), math.inf)
        options.append((loss, Rungs(cutter, shapes, predicted), expected))
    return min(options, key=lambda option: option[0])[1:]
