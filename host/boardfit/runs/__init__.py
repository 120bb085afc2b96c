"""The run folder: its identity, its journal and its results."""

from boardfit.runs.folder import RunFolder, open_run
from boardfit.runs.result import Details, Iteration, Result, Stage, load_details, load_result

__all__ = ["Details", "Iteration", "Result", "RunFolder", "Stage", "load_details", "load_result", "open_run"]
