"""A run in the terminal: a line for each iteration, then the closing tables."""

from boardfit.cli import terminal
from boardfit.devices import verdict
from boardfit.report import tables
from boardfit.report.figures import duration, figure
from boardfit.runs import Iteration, Result
from boardfit.spec import events


def show_iteration(event: events.Event) -> None:
    if isinstance(event, Iteration):
        number, ratio, side, precision, latency, speedup, size, score, decision = tables.iteration(event)
        figures = f"{latency:>9} {speedup:>6} {size:>9}  score {score:>5}"
        line = terminal.plain(f"{number:>2}  ratio {ratio}  {side}  {precision} {figures}  ")
        terminal.err.print(line + terminal.plain(decision, "cyan"), soft_wrap=True)


def show_table(table: tables.Table) -> None:
    terminal.show_table(table.header, table.rows, text_columns=table.text_columns)


def show_result(result: Result) -> None:
    show_table(tables.stages(result))
    show_table(tables.budgets(result))
    if architecture := tables.architecture(result):
        terminal.show(architecture)
    terminal.show(tables.accuracy(result))
    best = result.best
    integer = [verdict.describe_int8(best.fallback.int8)] if best.fallback.int8 else []
    terminal.show(" ".join([verdict.describe(best.fallback, best.provider.requested), *integer]))
    if (decode_ms := best.score.get("decode_ms")) is not None:
        terminal.show(f"Decoding and NMS add {figure(decode_ms)} ms an image, timed in NumPy on the host.")
    for caution in best.cautions:
        terminal.show(f"warning: {caution}", "yellow")
    terminal.show()
    took = duration(result.elapsed_s)
    if result.met:
        gains = f"{figure(result.speedup)}x faster and {figure(result.compression)}x smaller"
        terminal.show(f"Every budget is met: {gains}, in {took}.", "bold green")
    else:
        terminal.show(f"The budgets cannot all hold. The search took {took}.", "bold red")
    for line in result.advice:
        terminal.show(f"  {line}")
    terminal.show(f"  {'Model' if result.met else 'Nearest'}: {result.folder / best.model}")
    terminal.show(f"  Report: {result.folder / 'report.html'}")
