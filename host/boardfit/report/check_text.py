"""A check's results as a table and as lines of text, which the terminal, Markdown and JUnit all show."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from boardfit.checking.results import CheckResult, Finding, Status
from boardfit.report import bench_tables
from boardfit.report.figures import figure

HEADER = ("model", "device", "result", "ran on", "p50 ms", "p90 ms", "fps", "size MB", "memory MB", "change")
TEXT_COLUMNS = 4

_LABELS = {"pass": "ok", "warn": "warn", "skip": "skip", "fail": "FAIL"}
_OUTCOMES = {"passed": "passed", "failed": "FAILED", "error": "ERROR"}
# Control characters, line separators, and what XML or UTF-8 cannot hold.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")


def one_line(text: str) -> str:
    return _UNPRINTABLE.sub("\N{REPLACEMENT CHARACTER}", text)


def title(result: CheckResult) -> str:
    return one_line(f"{result.model} on {result.device}: {_OUTCOMES[result.outcome]}")


def tally(results: Sequence[CheckResult]) -> str:
    counts = Counter[str](result.outcome for result in results)
    words = {"passed": "passed", "failed": "failed", "error": "could not be checked"}
    return ", ".join(f"{counts[outcome]} {word}" for outcome, word in words.items() if counts[outcome])


def row(result: CheckResult) -> list[str]:
    where, figures = "-", dict.fromkeys(HEADER[TEXT_COLUMNS:-1], "-")
    if result.measurement:
        figures = dict(zip(bench_tables.HEADER, bench_tables.row(result.model, result.measurement), strict=True))
        where = figures["ran on"]
    elif result.simulation:
        where, figures["size MB"] = "converter only", figure(result.simulation.size_bytes / 1e6)
    cells = [result.model, result.device, _OUTCOMES[result.outcome], where]
    change = f"{result.slowdown.change:+.1%}" if result.slowdown else "-"
    return [*map(one_line, cells), *(figures[title] for title in HEADER[TEXT_COLUMNS:-1]), change]


def lines(result: CheckResult, *, brief: bool = False) -> Iterator[tuple[Status | None, str]]:
    """Each line, with its status where it opens a finding. `brief` leaves out what passed or was skipped."""
    if result.error:
        fact, *rest = str(result.error).split("\n")
        yield "fail", one_line(fact)
        yield from ((None, one_line(line)) for line in rest)
    shown = [finding for finding in result.findings if not brief or finding.status in ("warn", "fail")]
    width = max((len(finding.rule) for finding in shown), default=0)
    for finding in shown:
        yield finding.status, one_line(f"{_LABELS[finding.status]:<4}  {finding.rule:<{width}}  {finding.summary}")
        yield from ((None, " " * (width + 8) + one_line(detail)) for detail in finding.details)
    if shown:
        yield from ((None, line) for line in context(result))


def context(result: CheckResult) -> list[str]:
    """What may explain the findings."""
    changed = ["Changed since the baseline:", *(f"  {change}" for change in result.changes)] if result.changes else []
    cautions = result.measurement.cautions if result.measurement else ()
    return [one_line(line) for line in (*changed, *(f"Note: {caution}" for caution in cautions))]


def in_full(finding: Finding) -> str:
    return "\n".join(map(one_line, (finding.summary, *finding.details)))
