"""The HTML pages: one self-contained file each, with no script and nothing fetched."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from boardfit.devices import verdict
from boardfit.report import figures, plots, tables
from boardfit.runs import Details, Result
from boardfit.spec.files import write_text
from boardfit.spec.measurement import Measurement


def _write(path: Path, template: str, **values: Any) -> None:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("boardfit.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.globals.update(plots=plots, tables=tables, verdict=verdict)
    pages.filters.update(figure=figures.figure, points=figures.points, duration=figures.duration)
    write_text(path, pages.get_template(template).render(values))


def write_run_page(path: Path, result: Result, details: Details) -> None:
    _write(path, "run.html", result=result, details=details)


def write_comparison_page(path: Path, results: Sequence[Result]) -> None:
    _write(path, "comparison.html", results=results)


def write_measurements_page(
    path: Path, measurements: Sequence[Measurement], verdicts: Sequence[tuple[str, bool, Sequence[str]]] = ()
) -> None:
    """`verdicts` are a check's: what was checked, whether it passed, and the findings."""
    _write(path, "measurements.html", measurements=measurements, verdicts=verdicts)
