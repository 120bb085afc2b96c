"""`candidates.csv`: a row for each iteration."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

from boardfit.runs.result import Iteration
from boardfit.spec.files import write_text


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.6g}"
    # A spreadsheet would run text that begins like a formula.
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value


def write_candidates(path: Path, iterations: Sequence[Iteration]) -> None:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(Iteration.model_fields)
    writer.writerows([_cell(value) for _, value in iteration] for iteration in iterations)
    write_text(path, text.getvalue())
