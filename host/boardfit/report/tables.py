"""A run's tables, as text that the terminal and the page both show."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from boardfit.report.figures import NOTHING, duration, figure, points
from boardfit.runs import Iteration, Result

T = TypeVar("T")


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 1


def stages(result: Result) -> Table:
    header = ["stage", "precision", "parameters", "size", "latency", result.metric_name, "compression", "speed-up"]
    rows = [
        [
            stage.name + (f" ({stage.input_size} px)" if stage.input_size else ""),
            stage.precision,
            f"{stage.parameters:,}",
            figure(stage.size_bytes / 1e6, " MB"),
            figure(stage.latency_ms, " ms"),
            points(stage.metric),
            figure(stage.compression, "x"),
            figure(stage.speedup, "x"),
        ]
        for stage in result.stages
    ]
    return Table(header, rows, 2)


def architecture(result: Result) -> str:
    """A sentence where the result is no cut of the original."""
    name = result.stages[-1].architecture
    return f"The result is a student of another architecture, {name}." if name else ""


def budgets(result: Result) -> Table:
    rows = [["met" if limit.met else "MISSED", limit.key, limit.wanted, limit.found] for limit in result.limits]
    return Table(["", "budget", "wanted", "found"], rows, 4)


def accuracy(result: Result) -> str:
    drop, samples = result.drop, result.best.score["samples"]
    return (
        f"{result.metric_name} went from {result.baseline.metric:.2f} to {result.best.metric:.2f}: a drop of "
        f"{drop.points:.2f} points (95% interval {drop.low:.2f} to {drop.high:.2f}), on {samples:,} images that "
        f"guided no choice, scored on the {result.scored_on}."
    )


ITERATION_HEADER = ["#", "ratio", "input", "precision", "latency", "speed-up", "size", "score", "decision"]


def iteration(row: Iteration) -> list[str]:
    return [
        str(row.number),
        f"{row.ratio:.3f}",
        f"{row.input_size} px",
        row.precision,
        figure(row.latency_ms, " ms"),
        figure(row.speedup, "x"),
        figure(row.size_bytes / 1e6, " MB"),
        points(row.metric),
        row.decision,
    ]


def iterations(result: Result) -> Table:
    return Table(ITERATION_HEADER, [iteration(row) for row in result.iterations], len(ITERATION_HEADER))


def pareto_front(items: Iterable[T], cost_and_merit: Callable[[T], tuple[float, float]]) -> list[T]:
    """Those that no other beats in both, from the cheapest."""
    kept: list[T] = []
    for item in sorted(items, key=lambda each: (cost_and_merit(each)[0], -cost_and_merit(each)[1])):
        if not kept or cost_and_merit(item)[1] > cost_and_merit(kept[-1])[1]:
            kept.append(item)
    return kept


def front(rows: Sequence[Iteration], higher_is_better: bool) -> list[Iteration]:
    """The scored candidates that no other beats in both latency and score, from the fastest."""
    sign, scored = (1 if higher_is_better else -1), [row for row in rows if row.metric is not None and row.latency_ms]
    return pareto_front(scored, lambda row: (row.latency_ms or 0, sign * (row.metric or 0)))


def comparison(results: Sequence[Result]) -> Table:
    header = [
        "run",
        "device",
        "budgets",
        "metric",
        "score",
        "drop",
        "latency",
        "speed-up",
        "size",
        "compression",
        "time",
    ]
    rows = [
        [
            str(result.folder),
            result.best.device.name if result.best.device else NOTHING,
            "met" if result.met else "MISSED",
            result.metric_name,
            points(result.best.metric),
            points(result.drop.points),
            figure(result.best.latency_ms.p50, " ms"),
            figure(result.speedup, "x"),
            figure(result.best.size_bytes / 1e6, " MB"),
            figure(result.compression, "x"),
            duration(result.elapsed_s),
        ]
        for result in results
    ]
    return Table(header, rows, 4)
