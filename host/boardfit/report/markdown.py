"""A check's results as Markdown, for a pull request or a CI job's summary.

Users' names appear only in code spans and code blocks, where no renderer makes a link, a mention or markup of them.
"""

import re
from collections.abc import Iterable, Sequence

from boardfit.checking.results import CheckResult
from boardfit.report.check_text import HEADER, TEXT_COLUMNS, lines, row, tally, title


def markdown(results: Sequence[CheckResult]) -> str:
    alignment = ["---"] * TEXT_COLUMNS + ["---:"] * (len(HEADER) - TEXT_COLUMNS)
    table = [_table_row(HEADER), _table_row(alignment)]
    for model, device, outcome, ran_on, *figures in map(row, results):
        verdict = outcome if outcome == "passed" else f"**{outcome}**"
        table.append(_table_row([_span(model), _span(device), verdict, _span(ran_on), *figures]))
    parts = [f"### boardfit check: {tally(results)}", "\n".join(table)]
    for result in results:
        if findings := [f"  {line}" for _, line in lines(result, brief=True)]:
            parts.append(_block("\n".join([title(result), *findings])))
    return "\n\n".join(parts) + "\n"


def _table_row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _span(text: str) -> str:
    fence = _backticks(text, least=1)
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _block(text: str) -> str:
    fence = _backticks(text, least=3)
    return f"{fence}text\n{text}\n{fence}"


def _backticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
