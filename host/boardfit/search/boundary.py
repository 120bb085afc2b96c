"""Which rung of a ladder of ever narrower models to measure next, to find the widest that fits.

A load is a figure over its limit, so a rung fits when none of its loads is above 1. Predictions only choose what to
measure: each measurement corrects them, and only a measured rung is ever said to fit.
"""

from collections.abc import Mapping

import numpy as np

MAX_MEASUREMENTS = 6

Predicted = Mapping[str, np.ndarray]
"""For each kind of load, a figure for every rung that falls along the ladder. Its scale does not matter."""

Measured = Mapping[int, Mapping[str, float]]
"""For each rung tried, the loads that were found. A rung that cannot be used at all has an infinite one."""


def fits(loads: Mapping[str, float]) -> bool:
    return max(loads.values(), default=0) <= 1


def widest_fit(measured: Measured) -> int | None:
    return min((rung for rung, loads in measured.items() if fits(loads)), default=None)


def corrected(predicted: Predicted, measured: Measured) -> np.ndarray:
    """The highest load expected of each rung. Between measurements, the load follows a power of the prediction."""
    worst = np.zeros(len(next(iter(predicted.values()))))
    for kind, curve in predicted.items():
        known = sorted((r for r, loads in measured.items() if 0 < loads.get(kind, 0) < np.inf), reverse=True)
        if not known:
            continue
        x = np.log(curve)
        xs, ys = x[known], np.log([measured[rung][kind] for rung in known])
        # Past the narrowest measurement fixed costs weigh ever more, so the slope so far is the steepest to expect.
        slope = np.clip((ys[-1] - ys[0]) / (xs[-1] - xs[0]), 0.3, 1.2) if xs[-1] - xs[0] > 0.2 else 1.0
        beyond = np.minimum(x - xs[0], 0) * slope + np.maximum(x - xs[-1], 0)
        worst = np.maximum(worst, np.exp(np.interp(x, xs, ys) + beyond))
    return worst


def next_rung(predicted: Predicted, measured: Measured) -> int | None:
    """None when there is no more to learn: the step above the widest fit misses, or the narrowest rung does."""
    expected = corrected(predicted, measured)
    last = len(expected) - 1
    fit = widest_fit(measured)
    miss = max((rung for rung in measured if fit is None or rung < fit), default=-1)
    left = MAX_MEASUREMENTS - len(measured)
    if fit is None:
        if miss == last:
            return None
        # With few measurements left and no fit in hand, aim under the limit, and further each time.
        aim = 1.0 if left > 2 else 0.95 ** (2 ** (2 - left) - 0.5)
        hopeful = [rung for rung in range(miss + 1, last + 1) if expected[rung] <= aim]
        return max(hopeful[0] if hopeful else last, min(last, miss + 2 ** max(0, -left)))
    if fit - miss == 1 or left <= 0:
        return None
    return next((rung for rung in range(miss + 1, fit) if expected[rung] <= 1), fit - 1)


def spaced(loads: np.ndarray, step: float) -> list[int]:
    """The first rung, the last, and between them rungs whose loads are at least `step` apart."""
    kept = [0]
    for rung in range(1, len(loads)):
        if loads[rung] <= (1 - step) * loads[kept[-1]] or rung == len(loads) - 1:
            kept.append(rung)
    return kept
