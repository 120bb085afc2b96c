"""Reading and drawing the curves of accuracy against speed."""

import math
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, NullLocator

from benchmarks import imagenette
from boardfit.report.plots import BLUE, GREEN, GREY, RED

STYLES = {
    "boardfit": (BLUE, "o-"),
    "boardfit, sizes open": (BLUE, "o--"),
    "expert": (RED, "s-"),
    "expert, sizes open": (RED, "s--"),
    "usual loop": (GREY, "D"),
    "stock": (GREEN, "^"),
}


class Reading(NamedTuple):
    speedup: float
    at_least: bool
    """Every point is more accurate than was asked, so the curve might go on to be faster."""


def front(points):
    """From the most accurate to the fastest, without those that another beats on both."""
    kept = []
    for point in sorted(points, key=lambda point: (-point.top1, -point.speedup)):
        if not kept or point.speedup > kept[-1].speedup:
            kept.append(point)
    return kept


def speedup_at(points, top1):
    """Between two points, accuracy is taken as straight in the logarithm of speed. Nothing is extrapolated."""
    curve = front(points)[::-1]
    if top1 > curve[-1].top1:
        return None
    logs = [math.log(point.speedup) for point in curve]
    return Reading(math.exp(np.interp(top1, [point.top1 for point in curve], logs)), top1 < curve[0].top1)


def side_of(point):
    return "expert, sizes open" if point.side == "expert" and point.size != imagenette.SIZE else point.side


def draw(results, path):
    """`results` has each workload's points."""
    figure = Figure(figsize=(4.6 * len(results), 3.4), layout="constrained")
    for axes, (name, points) in zip(figure.subplots(1, len(results), squeeze=False)[0], results.items(), strict=True):
        for side, (colour, style) in STYLES.items():
            own = sorted((point.speedup, point.top1) for point in points if side_of(point) == side)
            if own:
                axes.plot(*zip(*own, strict=True), style, color=colour, label=side)
        axes.set(
            title=name, xscale="log", xlabel="times faster than the FP32 original", ylabel="top-1 of the INT8 file"
        )
        axes.xaxis.set(major_locator=FixedLocator([1, 1.5, 2, 3, 4, 6, 8, 12, 16, 24]), minor_locator=NullLocator())
        axes.xaxis.set_major_formatter("{x:g}x")
        axes.spines[["top", "right"]].set_visible(False)
        axes.margins(0.12)
        axes.legend(frameon=False)
    figure.savefig(path, dpi=110)
