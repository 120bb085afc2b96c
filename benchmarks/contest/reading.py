"""Reading and drawing the curves of accuracy against speed."""

import math
import statistics
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, NullLocator

from benchmarks import imagenette
from boardfit.report.plots import BLUE, GREEN, GREY, RED
from boardfit.report.tables import pareto_front

STYLES = {
    "boardfit": (BLUE, "o-"),
    "boardfit, sizes open": (BLUE, "o--"),
    "boardfit, stock allowed": (BLUE, "^"),
    "expert": (RED, "s-"),
    "expert, sizes open": (RED, "s--"),
    "usual loop": (GREY, "D"),
    "stock": (GREEN, "^"),
}


class Reading(NamedTuple):
    speedup: float
    at_least: bool
    """Every point is more accurate than was asked, so the curve might go on to be faster."""


def over_seeds(points):
    """Our runs of the full length, with those of one side and aim as their mean."""
    groups = {}
    for point in (point for point in points if point.aim):
        groups.setdefault((point.side, point.aim), []).append(point)
    return [
        replace(each[0], **{key: statistics.mean(getattr(p, key) for p in each) for key in ("top1", "speedup")})
        for each in groups.values()
    ]


def speedup_at(points, top1):
    """Between two points, accuracy is taken as straight in the logarithm of speed. Nothing is extrapolated."""
    curve = pareto_front(points, lambda point: (1 / point.speedup, point.top1))
    if top1 > curve[-1].top1:
        return None
    logs = [math.log(point.speedup) for point in curve]
    return Reading(math.exp(np.interp(top1, [point.top1 for point in curve], logs)), top1 < curve[0].top1)


def side_of(point):
    return "expert, sizes open" if point.side == "expert" and point.size != imagenette.SIZE else point.side


def draw(results, path):
    """`results` has each workload's points."""
    figure = Figure(figsize=(4.6 * len(results), 4), layout="constrained")
    for axes, (name, points) in zip(figure.subplots(1, len(results), squeeze=False)[0], results.items(), strict=True):
        stock = sorted((point for point in points if point.side == "stock"), key=lambda point: point.top1)
        shown = [
            *over_seeds(points),
            *(point for point in points if point.side in ("expert", "usual loop")),
            *stock[-1:],
        ]
        for side, (colour, style) in STYLES.items():
            own = sorted((point.speedup, point.top1) for point in shown if side_of(point) == side)
            if own:
                axes.plot(
                    *zip(*own, strict=True), style, color=colour, label=side, mfc="white" if "open" in side else colour
                )
        axes.set(
            title=name, xscale="log", xlabel="times faster than the FP32 original", ylabel="top-1 of the delivered file"
        )
        axes.xaxis.set(major_locator=FixedLocator([1, 1.5, 2, 3, 4, 6, 8, 12, 16, 24]), minor_locator=NullLocator())
        axes.xaxis.set_major_formatter("{x:g}x")
        axes.spines[["top", "right"]].set_visible(False)
        axes.margins(0.12)
    lines = {line.get_label(): line for axes in figure.axes for line in axes.lines}
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=110)
