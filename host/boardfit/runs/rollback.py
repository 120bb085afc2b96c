"""Delivering an earlier stage or another candidate of a finished run."""

from pathlib import Path

from boardfit.runs.deliverable import DELIVERED, write_deliverable
from boardfit.runs.result import load_details, load_result
from boardfit_core.errors import InputError


def export_choice(run: Path, choice: str, dest: Path) -> Path:
    """Write the stage of that name, or the iteration of that number, into `dest` with its manifest."""
    result, details = load_result(run), load_details(run)
    files = {stage.name: stage.file for stage in result.stages}
    files |= {str(row.number): row.file for row in result.iterations if row.file}
    if choice not in files:
        raise InputError(f"{run} kept no stage or candidate `{choice}`.", remedy=f"Choose one of: {', '.join(files)}.")
    file = run / files[choice]
    if not file.is_file() or not file.resolve().is_relative_to(run.resolve()):
        raise InputError(f"{file} is missing from the run's folder.", remedy="Restore it, or run the job again.")
    if (dest / DELIVERED).exists():
        raise InputError(f"{dest} already holds a model.", remedy="Give another folder with --out.")
    converted = file.with_suffix(".rknn")
    write_deliverable(dest, file, converted if converted.exists() else file, details.manifests[files[choice]])
    return dest / DELIVERED
