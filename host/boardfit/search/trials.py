"""A finished candidate: the very file that would be deployed, measured beside the original and scored."""

from collections.abc import Callable, Iterable
from pathlib import Path

from boardfit import quantization
from boardfit.scoring import Score, paired_drop
from boardfit.search.context import Search
from boardfit.search.preflight import Original
from boardfit.search.probes import Probe, new_fallback
from boardfit.search.students import Student, model_of
from boardfit.spec import events
from boardfit.spec.arrays import Arrays
from boardfit.spec.budget import Budget, Limit
from boardfit.spec.files import sha256
from boardfit.spec.measurement import Measurement
from boardfit.spec.quantization import QuantizationPlan
from boardfit.spec.recipes import Precision


class Trial(Probe):
    name: str
    sha256: str
    student: Student
    plan: QuantizationPlan
    measurement: Measurement
    speedup: float
    beside: Measurement
    """The original, timed in turn with this file."""
    selection: Score
    scored_on_device: bool

    @property
    def deliverable(self) -> bool:
        """A model that was cut but never mended shows that a budget is out of reach, and is of no use on a device."""
        return not self.rejected and self.student.ready

    def holds_on_device(self, budget: Budget) -> bool:
        return not self.rejected and all(limit.met for limit in self.limits(budget))


def accuracy_limits(budget: Budget, before: Score, after: Score) -> list[Limit]:
    drops = [recall - after.per_class[name] for name, recall in before.per_class.items()]
    # Rounded, so that a drop of exactly the budget is not lost to floating point.
    return budget.accuracy_limits(round(paired_drop(before, after).points, 9), round(max(drops), 9) if drops else None)


def is_accurate(budget: Budget, original: Original, score: Score, *, wary: bool = False) -> bool:
    """`wary` leaves room for the final set to come out a standard error worse than the selection set."""
    drop = paired_drop(original.selection, score)
    if wary and drop.points + min(drop.standard_error, budget.accuracy_drop / 2) > budget.accuracy_drop:
        return False
    return all(limit.met for limit in accuracy_limits(budget, original.selection, score))


def file_of(search: Search, name: str) -> Path:
    return search.run.candidate(f"{name}.onnx")


def float_file(search: Search, student: Student) -> Path:
    if student.is_original:
        return search.original_file
    file = search.run.scratch(f"{student.name}-{student.size}-{student.sha256[:12]}.onnx")
    return file if file.exists() else search.export(model_of(search, student), student.size, file)


def calibration(search: Search, student: Student) -> Iterable[Arrays]:
    return search.at(student.size).splits.calibration.inputs(search.small_batch, limit=search.job.quantization.images)


def convert(search: Search, student: Student, precision: Precision, file: Path) -> QuantizationPlan:
    return quantization.convert(
        float_file(search, student),
        file,
        search.device.recipe(precision),
        calibration(search, student),
        search.job.quantization,
        validation=search.at(student.size).splits.selection.inputs(search.small_batch, limit=64),
    )


def finish(search: Search, original: Original, student: Student, precision: Precision, key: str = "") -> Trial:
    def write(file: Path) -> tuple[Student, QuantizationPlan]:
        return student, convert(search, student, precision, file)

    trial = try_file(search, original, f"{student.name}{key}-{precision}", write)
    assert trial is not None
    return trial


def try_file(
    search: Search, original: Original, name: str, write: Callable[[Path], tuple[Student, QuantizationPlan] | None]
) -> Trial | None:
    """Measure and score the file that `write` makes, if it makes one."""
    file = file_of(search, name)

    def work() -> Trial | None:
        if (written := write(file)) is None:
            return None
        student, plan = written
        with events.progress("Measuring it beside the original"):
            beside, measurement = search.measure_beside_original(file, student.size, quick=False)
        on_device = search.device.is_accelerator or not (measurement.outputs and measurement.outputs.agrees)
        return Trial(
            name=name,
            sha256=sha256(file),
            student=student,
            plan=plan,
            size_bytes=measurement.size_bytes,
            measurement=measurement,
            beside=beside.without_samples(),
            speedup=beside.latency_ms.p50 / measurement.latency_ms.p50,
            rejected=new_fallback(original, measurement),
            selection=search.score(file, student.size, limit=original.selection.samples, on_device=on_device),
            scored_on_device=on_device,
        )

    def intact(trial: Trial | None) -> bool:
        return trial is None or (file.exists() and sha256(file) == trial.sha256)

    return search.run.remember(f"trial/{name}", Trial | None, work, intact)  # type: ignore[arg-type]


def log(search: Search, original: Original, trial: Trial, then: str) -> None:
    budget, student = search.job.budget, trial.student
    points = paired_drop(original.selection, trial.selection).points
    said = [f"{abs(points):.1f} points {'lost' if points >= 0 else 'gained'}"]
    if not is_accurate(budget, original, trial.selection):
        said = [f"{said[0]}, too many" if points > budget.accuracy_drop else "a class lost too much recall"]
    if budget.limits_device or trial.rejected:
        said.insert(0, trial.standing(budget, wariness=0))
    side = student.size or search.original_size
    decision = f"{', '.join(filter(None, [search.name(student.architecture), *said]))}: {then}"
    iteration = trial.as_iteration(student.ratio, side, trial.plan.precision, decision)
    kept = file_of(search, trial.name).relative_to(search.run.path).as_posix()
    search.run.log(trial.name, iteration.model_copy(update={"metric": trial.selection.value, "file": kept}))
