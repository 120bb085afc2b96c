"""What a run found: the content of `result.json`, and the bulkier `details.json` beside it."""

import json
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, ValidationError

from boardfit.scoring.scores import Drop, Score
from boardfit.spec import events
from boardfit.spec.budget import Limit
from boardfit.spec.device import Record
from boardfit.spec.files import write_text
from boardfit.spec.measurement import SAMPLES, Measurement
from boardfit.spec.quantization import QuantizationPlan
from boardfit_core.errors import InputError

RESULT = "result.json"
DETAILS = "details.json"


class Scored(Measurement):
    """A file's measurement, with its score on the final set."""

    metric: float
    score: dict[str, Any]

    @classmethod
    def of(cls, measurement: Measurement, score: Score, name: str) -> Self:
        figures = dict(measurement.without_samples()) | {"model": name}
        return cls.model_validate(figures | {"metric": score.value, "score": score.summary()})


class Iteration(Record, events.Event):
    """One candidate, what was found of it, and what the search did about that."""

    number: int = 0
    ratio: float
    input_size: int | None = None
    precision: str
    size_bytes: int
    latency_ms: float | None = None
    """The median. None for a candidate that was too large to be worth timing, or that the device could not run."""
    speedup: float | None = None
    metric: float | None = None
    """On the selection set. None for a candidate that was timed before any training."""
    decision: str
    file: str | None = None
    """Within the run folder, for a candidate that was kept."""


class Stage(Record):
    name: str
    file: str
    snapshot: str | None = None
    architecture: str | None = None
    """Where it is not the original's."""
    input_size: int | None = None
    precision: str
    parameters: int
    size_bytes: int
    latency_ms: float
    metric: float
    compression: float
    speedup: float


class Width(Record):
    layer: str
    before: int
    after: int


class Histogram(Record):
    layer: str
    edges: tuple[float, ...]
    counts: tuple[int, ...]


class Details(Record):
    format: Literal[1] = 1
    best: Measurement
    """With every timing and sensor reading."""
    original_selection: float
    """The original's score on the selection set, beside which the iterations' scores stand."""
    widths: tuple[Width, ...] = ()
    removed_blocks: tuple[str, ...] = ()
    skipped: tuple[tuple[tuple[str, ...], str], ...] = ()
    """The layers of each group that could not be cut, and why."""
    gammas: tuple[Histogram, ...] = ()
    quantization: QuantizationPlan
    manifests: dict[str, dict[str, Any]]
    """For each file that could be deployed in the winner's place."""


class Result(Record):
    format: Literal[1] = 1
    met: bool
    limits: tuple[Limit, ...]
    advice: tuple[str, ...] = ()
    """Where a budget is missed: what would have to give, and by how much."""
    delivered: str | None
    """The file to deploy. None where a budget is out of reach, so that nothing was trained."""
    metric_name: str
    speedup: float
    compression: float
    drop: Drop
    scored_on: Literal["host", "device"]
    baseline: Scored
    best: Scored
    stages: tuple[Stage, ...]
    iterations: tuple[Iteration, ...]
    cautions: tuple[str, ...] = ()
    elapsed_s: float
    command: str
    job: dict[str, Any]
    versions: dict[str, str]
    folder: Path = Field(default=Path(), exclude=True)

    def to_json(self) -> dict[str, Any]:
        document = self.model_dump(mode="json", exclude={"baseline": SAMPLES, "best": SAMPLES})
        document["limits"] = [
            row | {"met": limit.met} for row, limit in zip(document["limits"], self.limits, strict=True)
        ]
        return document

    def save(self) -> None:
        write_text(self.folder / RESULT, json.dumps(self.to_json(), indent=2) + "\n")


def load_result(folder: Path) -> Result:
    return _load(Result, folder / RESULT).model_copy(update={"folder": folder})


def load_details(folder: Path) -> Details:
    return _load(Details, folder / DETAILS)


def _load(kind: type[Record], path: Path) -> Any:
    try:
        return kind.model_validate_json(path.read_bytes())
    except OSError as error:
        raise InputError(
            f"{path.parent} is not the folder of a finished run.",
            cause=f"{path.name}: {error.strerror}",
            remedy="Check the path. If the run was interrupted, its `boardfit optimize` command resumes it.",
        ) from error
    except ValidationError as error:
        if any(problem["loc"] == ("format",) for problem in error.errors()):
            raise InputError(f"{path} was written by a newer boardfit.", remedy="Upgrade boardfit.") from error
        raise InputError(
            f"{path} is damaged.",
            cause=error.errors()[0]["msg"],
            remedy=f"Delete {RESULT} and run the same `boardfit optimize` command, which repeats no training.",
        ) from error
