"""The trainings of a search, each within its share of the time."""

import math
from dataclasses import replace

import torch

from boardfit.models import build_model, tensors_in, torch_runner
from boardfit.pruning import trace
from boardfit.scoring import Score, paired_drop
from boardfit.search import lessons
from boardfit.search.context import Search
from boardfit.search.preflight import Original
from boardfit.search.students import Student, keep, model_of, once, plan_of, source_of
from boardfit.spec import events
from boardfit.spec.pruning import PruningPlan
from boardfit.training import Schedule
from boardfit_core.errors import InputError

_EPOCHS_WITHOUT_CLOCK = 20
_EPOCHS_WITH_CLOCK = 200
_QUANTIZING_PASSES = 8
"""Calibration, learned rounding and the layers' errors cost about this many inferences for each calibration image."""


def closing_s(search: Search, original: Original, student: Student) -> float:
    """About how long it takes to quantize, prove, score and deliver `student` once it is trained."""
    final, selection = original.final.samples, original.selection.samples
    inferences = 2.6 * final + 0.6 * selection + _QUANTIZING_PASSES * search.job.quantization.images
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


def _lesson(search: Search, student: Student, name: str, planned: Schedule) -> lessons.Lesson:
    title = f"Distilling ratio {student.ratio:.3f}"
    return lessons.Lesson(name, title, planned, student.size, student.other_architecture, plan_of(search, student))


def recover(search: Search, original: Original, student: Student, name: str, share: float, rate: float = 1) -> Student:
    """Distil the original into `student`."""

    def work() -> Student:
        search.run.begin_training()
        lesson = _lesson(search, student, name, replace(schedule(search, original, student, name, share), rate=rate))
        checkpoint = search.run.scratch(f"{name}-{student.sha256[:12]}.checkpoint")
        model = lessons.lead(search, lesson, model_of(search, student), checkpoint=checkpoint)
        cut_as = student.cut_as or (student if student.ratio else None)
        return keep(search, name, model, lesson.plan, student, cut_as=cut_as, trained=True)

    return once(search, name, work)


def starting_point(search: Search, original: Original) -> Student:
    """What is to be pruned: the original or the job's own student, after sparsity training if the job asks for it."""
    student = original.student
    if search.job.student:
        student = recover(search, original, once(search, "student", lambda: _other_architecture(search)), "taught", 0.4)
    if search.job.sparsity:
        dense = student
        student = once(search, "sparse", lambda: _sparse(search, original, dense))
    return student


def _other_architecture(search: Search) -> Student:
    model, example = build_model(source_of(search, True)), search.workload.example
    with torch.no_grad():
        ours, theirs = ([tuple(t.shape) for t in tensors_in(each(*example))] for each in (model, search.workload.model))
    if ours != theirs:
        raise InputError(
            f"The student's outputs have the shapes {ours}, but the model's have {theirs}.",
            remedy="Give the student the same outputs, for instance with `student.arguments: {num_classes: N}`.",
        )
    share = trace(model, example).macs / trace(search.workload.model, example).macs
    return keep(search, "student", model, PruningPlan(), other_architecture=True, work_share=share)


def _sparse(search: Search, original: Original, student: Student) -> Student:
    settings, task, selection = search.job.sparsity, search.workload.task, search.workload.splits.selection
    assert settings is not None
    search.run.begin_training()
    dense = model_of(search, student)

    def score(model: torch.nn.Module) -> Score:
        return task.scorer.score(torch_runner(model), selection, limit=original.selection.samples)

    before = original.selection if student.is_original else score(dense)
    planned = schedule(search, original, student, lessons.SPARSE, 0.35, epochs=settings.epochs)
    lesson = _lesson(search, student, lessons.SPARSE, planned)
    model = lessons.lead(search, lesson, dense, drop_of=lambda sparser: paired_drop(before, score(sparser)).points)
    return keep(search, "sparse", model, PruningPlan(), student, trained=True)
