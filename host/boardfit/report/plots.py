"""The pages' plots, each an SVG image in a data address. Users' names never enter a plot: they stay in the HTML."""

import base64
import io
from collections.abc import Callable, Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from boardfit.report.tables import front
from boardfit.runs import Result
from boardfit.spec.measurement import Measurement

BLUE, GREY, RED, GREEN = "#2563eb", "#8a94a3", "#c2410c", "#15803d"
_STYLE = {
    "svg.fonttype": "none",
    "font.family": "sans-serif",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "legend.frameon": False,
}


def _drawn(draw: Callable[[Axes], None], x_label: str, y_label: str) -> str:
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(4.8, 3))
        axes = figure.add_axes((0.14, 0.15, 0.83, 0.75))
        draw(axes)
        axes.set(xlabel=x_label, ylabel=y_label)
        axes.legend(loc="lower left", bbox_to_anchor=(-0.02, 1), ncols=4, columnspacing=1, handletextpad=0.4)
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def _plain_log(axis: matplotlib.axis.Axis) -> None:
    axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())


def search_path(result: Result) -> str:
    def draw(axes: Axes) -> None:
        timed = [(row.number, row.latency_ms, row.precision) for row in result.iterations if row.latency_ms]
        axes.plot([number for number, _, _ in timed], [ms for _, ms, _ in timed], color=GREY, linewidth=0.8)
        for precision, colour in (("fp32", GREY), ("fp16", GREEN), ("int8", BLUE)):
            if found := [(number, ms) for number, ms, each in timed if each == precision]:
                axes.plot(*zip(*found, strict=True), "o", color=colour, label=precision)
        as_ms = {
            "speedup": lambda x: result.baseline.latency_ms.p50 / x,
            "latency_ms": float,
            "fps": lambda x: 1000 / x,
        }
        if limits := [as_ms[limit.key](limit.limit) for limit in result.limits if limit.key in as_ms]:
            axes.axhline(min(limits), color=RED, linestyle="--", linewidth=1, label="budget")
        axes.set_yscale("log")
        _plain_log(axes.yaxis)
        axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]

    return _drawn(draw, "iteration", "median latency (ms)")


def accuracy_front(result: Result, original_metric: float) -> str:
    def draw(axes: Axes) -> None:
        higher = result.best.score["higher_is_better"]
        scored = [(row.latency_ms, row.metric) for row in result.iterations if row.metric is not None]
        best = [(row.latency_ms, row.metric) for row in front(result.iterations, higher)]
        axes.plot(result.baseline.latency_ms.p50, original_metric, "s", color=GREY, label="original")
        axes.plot(*zip(*scored, strict=True), "o", color=BLUE, fillstyle="none", label="candidate")
        axes.plot(*zip(*best, strict=True), "o-", color=BLUE, linewidth=1, label="front")
        allowed = next(limit.limit for limit in result.limits if limit.key == "accuracy_drop")
        floor = original_metric - allowed if higher else original_metric + allowed
        axes.axhline(floor, color=RED, linestyle="--", linewidth=1, label="budget")
        axes.set_xscale("log")
        _plain_log(axes.xaxis)
        axes.margins(0.12)

    return _drawn(draw, "median latency (ms)", "score on the selection set")


def distribution(measurement: Measurement) -> str:
    def draw(axes: Axes) -> None:
        timings, latency = np.array(measurement.timings_ms), measurement.latency_ms
        # The slowest hundredth share the last bar, or one outlier would flatten the rest.
        axes.hist(np.minimum(timings, np.percentile(timings, 99)), bins=50, color=BLUE, histtype="stepfilled")
        for name, style in (("p50", "-"), ("p90", "--"), ("p99", ":")):
            if (value := getattr(latency, name)) is not None:
                axes.axvline(value, color=RED, linestyle=style, linewidth=1, label=name)

    return _drawn(draw, "latency (ms)", "inferences")


def drift(measurement: Measurement) -> str:
    def draw(axes: Axes) -> None:
        timings = np.array(measurement.timings_ms)
        parts: Sequence[np.ndarray] = np.array_split(timings, max(1, min(60, len(timings) // 8)))
        low, middle, high = np.array([np.percentile(part, [10, 50, 90]) for part in parts]).T
        at = np.cumsum([len(part) for part in parts])
        axes.fill_between(at, low, high, color=BLUE, alpha=0.2, linewidth=0, label="p10 to p90")
        axes.plot(at, middle, color=BLUE, label="median")
        axes.set_ylim(0, 1.25 * high.max())

    return _drawn(draw, "inferences so far", "latency (ms)")
