"""The trainings of a search, each within its share of the time."""

import math
from dataclasses import replace

from torch import nn

from boardfit.scoring import paired_drop
from boardfit.search import lessons
from boardfit.search.context import Search
from boardfit.search.lessons import Lesson, Manner
from boardfit.search.preflight import Original
from boardfit.search.students import Student, keep, model_of, once, plan_of, score_of, selection_score
from boardfit.spec import events
from boardfit.spec.pruning import PruningPlan
from boardfit.training import Schedule

_EPOCHS_WITHOUT_CLOCK = 20
_EPOCHS_WITH_CLOCK = 200
_SELF_TAUGHT_RATES = {"whole": 0.05, "cut": 0.3}
_QUANTIZING_PASSES = 8
"""Calibration, learned rounding and the layers' errors cost about this many inferences for each calibration image."""


def closing_s(search: Search, original: Original, student: Student) -> float:
    """About how long it takes to quantize, prove, score and deliver `student` once it is trained."""
    final, selection = original.final.samples, original.selection.samples
    inferences = 2.6 * final + 2.6 * selection + _QUANTIZING_PASSES * search.job.quantization.images
    on_host = inferences * original.image_s * min(1.0, student.work_share + 0.1) + original.export_s / 2
    on_device = 3 * original.measure_s + 2 * search.options(quick=False).max_seconds
    return 1.1 * (on_host + on_device) + 3


def schedule(
    search: Search, original: Original, student: Student, key: str, share: float, *, epochs: float | None = None
) -> Schedule:
    """`share` of the epochs, and of the time that closing leaves."""
    settings = search.job.training
    by_default = _EPOCHS_WITHOUT_CLOCK if search.job.budget.minutes is None else _EPOCHS_WITH_CLOCK
    epochs = epochs or share * (settings.epochs or by_default)
    steps = math.ceil(epochs * len(search.workload.splits.train) / (search.batch_size * search.team.size))
    seconds = search.clock.allot(key, share, closing_s(search, original, student))
    if seconds == 0:
        events.emit(events.Caution("`budget.minutes` left no time for a training. Raise it."))
    return Schedule(settings, steps, seconds)


def manner_for(search: Search, student: Student, rate: float = 1) -> Manner:
    """Another architecture that already does the task has features of its own, which the original's would undo."""
    settings = search.job.distillation
    if not student.self_taught:
        return Manner(rate=rate, distillation=settings)
    if settings.feature_weight is None:
        settings = settings.model_copy(update={"feature_weight": 0.0})
    rate *= _SELF_TAUGHT_RATES["cut" if student.ratio else "whole"]
    return Manner(rate=rate, keeps_statistics=not student.ratio, distillation=settings)


def lesson_for(search: Search, student: Student, name: str, planned: Schedule, manner: Manner) -> Lesson:
    planned = replace(planned, rate=manner.rate, keeps_statistics=manner.keeps_statistics)
    title = f"Distilling {search.name(student.architecture) or f'ratio {student.ratio:.3f}'}"
    return Lesson(
        name, planned, manner.distillation, student.size, student.architecture, plan_of(search, student), title
    )


def recover(
    search: Search, original: Original, student: Student, name: str, share: float, manner: Manner | None = None
) -> Student:
    """Distil the original into `student`. If that leaves it clearly worse, it comes back as it was."""
    planned = schedule(search, original, student, name, share)
    if planned.seconds == 0 and student.ready:
        return student

    def work() -> Student:
        search.run.begin_training()
        lesson = lesson_for(search, student, name, planned, manner or manner_for(search, student))
        checkpoint = search.run.scratch(f"{name}-{student.sha256[:12]}.checkpoint")
        model = lessons.lead(search, lesson, model_of(search, student), checkpoint=checkpoint)
        cut_as = student.cut_as or (student if student.ratio else None)
        return keep(search, name, model, lesson.plan, student, cut_as=cut_as, trained=True, ready=True)

    trained, samples = once(search, name, work), original.selection.samples
    if not student.ready:
        return trained
    harm = paired_drop(score_of(search, student, samples), score_of(search, trained, samples))
    if harm.points <= harm.standard_error:
        return trained
    events.emit(events.Notice(f"That training lost {harm.points:.1f} points on the selection set, so it is undone."))
    return student


def made_sparse(search: Search, original: Original, student: Student) -> Student:
    settings, samples = search.job.sparsity, original.selection.samples
    assert settings is not None

    def work() -> Student:
        search.run.begin_training()
        before = original.selection if student.is_original else score_of(search, student, samples)

        def drop_of(sparser: nn.Module) -> float:
            return paired_drop(before, selection_score(search, sparser, None, samples)).points

        planned = schedule(search, original, student, "sparse", 0.35, epochs=settings.epochs)
        distillation = manner_for(search, student).distillation
        lesson = Lesson("sparse", planned, distillation, None, student.architecture, PruningPlan(), sparsity=settings)
        model = lessons.lead(search, lesson, model_of(search, student), drop_of=drop_of)
        return keep(search, "sparse", model, lesson.plan, student, trained=True)

    return once(search, "sparse", work)
