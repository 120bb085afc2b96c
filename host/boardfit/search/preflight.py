"""The first step: export, measure and score the original, and stop at whatever would waste the run."""

import time
from collections.abc import Callable
from typing import TypeVar

from boardfit.devices import verdict
from boardfit.report.figures import figure
from boardfit.scoring import Score
from boardfit.search.context import Search
from boardfit.search.students import ORIGINAL, Student, keep
from boardfit.spec import events
from boardfit.spec.device import Record
from boardfit.spec.files import sha256
from boardfit.spec.measurement import Measurement
from boardfit.spec.pruning import PruningPlan
from boardfit_core.errors import DeviceError, InputError

T = TypeVar("T")

_FIRST_LOOK = 256
_SELECTION_TIME_SHARE = 0.02
_LEAST_SELECTION = 500
_LEAST_MEASUREMENTS = 6


class Original(Record):
    """With what each kind of step cost for it, from which the search estimates what its last steps will cost."""

    student: Student
    sha256: str
    measurement: Measurement
    selection: Score
    final: Score
    export_s: float
    measure_s: float
    image_s: float
    """Scoring one image on the host."""


def preflight(search: Search) -> Original:
    for size in search.job.search.input_sizes:
        search.at(size)
    original = search.run.remember(
        ORIGINAL,
        Original,
        lambda: _examine(search),
        lambda found: search.original_file.exists() and sha256(search.original_file) == found.sha256,
    )
    measured, score = original.measurement, original.selection
    search.original_ms = measured.latency_ms.p50
    events.emit(
        events.Notice(
            f"The original: {figure(search.original_ms)} ms and {figure(measured.size_bytes / 1e6)} MB on "
            f"{search.device.profile.name} ({measured.provider.active}), "
            f"{score.metric} {score.value:.2f} on {score.samples:,} selection images."
        )
    )
    return original


def _timed(work: Callable[[], T]) -> tuple[T, float]:
    started = time.monotonic()
    return work(), time.monotonic() - started


def _examine(search: Search) -> Original:
    model, splits = search.workload.model, search.workload.splits
    with events.progress("Exporting the original"):
        file, export_s = _timed(lambda: search.export(model, None, search.original_file))
    _, convert_s = _timed(lambda: search.device.deployable(file))
    measurement = search.measure(file, None)
    # Added up and not timed, since waiting behind another caller is no part of what a measurement costs.
    timing_s = max(1.0, measurement.samples * measurement.latency_ms.mean / 1000)
    measure_s = convert_s + 2 * measurement.load_s + measurement.build_s + timing_s
    _check_provider(search, measurement)
    _check_time(search, measure_s)

    first, first_s = _timed(lambda: search.score(file, None, limit=_FIRST_LOOK))
    _check_score(search, first)
    affordable = _SELECTION_TIME_SHARE * search.clock.total_s * first.samples / first_s
    limit = int(min(len(splits.selection), max(_LEAST_SELECTION, affordable)))
    selection = first if limit == first.samples else search.score(file, None, limit=limit)
    final, final_s = _timed(lambda: search.score(file, None, final=True))
    return Original(
        student=keep(search, ORIGINAL, model, PruningPlan()),
        sha256=sha256(file),
        measurement=measurement.without_samples(),
        selection=selection,
        final=final,
        export_s=export_s,
        measure_s=measure_s,
        image_s=final_s / final.samples,
    )


def _check_provider(search: Search, measurement: Measurement) -> None:
    fallback = measurement.fallback
    said = verdict.describe(fallback, measurement.provider.requested)
    if fallback.verdict == "total" or fallback.cause == "not_loaded":
        raise DeviceError(
            f"The original does not run on {measurement.provider.requested}, so no figure would be that provider's.",
            cause=said,
            remedy=f"Run `boardfit doctor` on {search.device.profile.name} for the remedy.",
        )
    if fallback.fell_back:
        events.emit(events.Caution(f"The original already falls back, and the result may do the same. {said}"))


def _check_time(search: Search, measure_s: float) -> None:
    needed_s = _LEAST_MEASUREMENTS * measure_s
    if needed_s > search.clock.total_s:
        raise InputError(
            f"`budget.minutes` is {search.job.budget.minutes:g}, too short for this device.",
            cause=f"Loading and timing the original took {measure_s:.1f} s, "
            f"and a run needs at least {_LEAST_MEASUREMENTS} measurements.",
            remedy=f"Give it {2 * needed_s / 60:.2g} minutes or more.",
        )


def _check_score(search: Search, score: Score) -> None:
    if search.job.budget.class_recall_drop is not None and not score.per_class:
        raise InputError(
            f"`budget.class_recall_drop` is set, but {score.metric} gives no recall for each class.",
            remedy="Remove that budget.",
        )
    if score.chance is None or score.chance >= 100:
        return
    if score.value <= score.chance + 0.05 * (100 - score.chance):
        raise InputError(
            f"The original scores {score.value:.1f} {score.metric}, "
            f"and a model that ignored its input would score {score.chance:.1f}.",
            cause="Usually the weights were not loaded, the preprocessing is not the training's, "
            "or the classes are in another order.",
            remedy="Check `model.weights`, `model.input`, `data.mean`, `data.std` and `data.classes`. "
            "Where one class is most of the data, set `metric: balanced_accuracy`.",
        )
