"""`boardfit report`."""

from pathlib import Path
from typing import Annotated

import typer


def report(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="The folders of finished runs.")],
    export: Annotated[
        str | None,
        typer.Option(metavar="STAGE|NUMBER", help="Write this stage, or this iteration's file, with its manifest."),
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Where --export writes.")] = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the page here.")] = None,
) -> None:
    """Show a run, compare several, or roll back to an earlier stage."""
    from boardfit.cli import run_view, terminal
    from boardfit.report import tables
    from boardfit.runs import load_details, load_result
    from boardfit.runs.rollback import export_choice

    if (export is None) != (out is None) or (export and len(runs) > 1):
        raise typer.BadParameter("--export takes one run, and --out for the folder to write.")
    if export and out:
        terminal.show(f"Wrote {export_choice(runs[0], export, out)} and its manifest.")
        return
    results = [load_result(run) for run in runs]
    if len(results) > 1:
        run_view.show_table(tables.comparison(results))
    else:
        run_view.show_table(tables.iterations(results[0]))
        run_view.show_result(results[0])
        html = html or (None if (runs[0] / "report.html").exists() else runs[0] / "report.html")
    if html:
        from boardfit.report import pages

        if len(results) > 1:
            pages.write_comparison_page(html, results)
        else:
            pages.write_run_page(html, results[0], load_details(runs[0]))
        terminal.show(f"Wrote {html}.")
