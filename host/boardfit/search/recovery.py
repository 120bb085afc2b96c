"""The trainings of a search, each within its share of the time."""

import math
from collections.abc import Iterator

import torch

from boardfit.models import TorchBatch, build_model, tensors_in, torch_runner
from boardfit.pruning import trace
from boardfit.scoring import Score, paired_drop
from boardfit.search.context import Search
from boardfit.search.preflight import Original
from boardfit.search.students import Student, keep, model_of, once, plan_of, source_of
from boardfit.spec import events
from boardfit.spec.pruning import PruningPlan
from boardfit.training import Distillation, Schedule, train
from boardfit.training.sparsity import make_sparse
from boardfit_core.errors import InputError

_EPOCHS_WITHOUT_CLOCK = 20
_EPOCHS_WITH_CLOCK = 200
_QUANTIZING_PASSES = 8
"""Calibration, learned rounding and the layers' errors cost about this many inferences for each calibration image."""


def closing_s(search: Search, original: Original, student: Student) -> float:
    """About how long it takes to quantize, prove, score and deliver `student` once it is trained."""
    final, selection = original.final.samples, original.selection.samples
    inferences = 2.6 * final + 0.6 * selection + _QUANTIZING_PASSES * search.job.quantization.images
    on_host = inferences * original.image_s * min(1.0, student.work_share + 0.1) + 2 * original.export_s
    on_device = 3 * original.measure_s + 2 * search.options(quick=False).max_seconds
    return 1.15 * (on_host + on_device) + 4


def schedule(
    search: Search, original: Original, student: Student, key: str, share: float, *, epochs: float | None = None
) -> Schedule:
    """`share` of the epochs, and of the time that closing leaves."""
    settings = search.job.training
    by_default = _EPOCHS_WITHOUT_CLOCK if search.job.budget.minutes is None else _EPOCHS_WITH_CLOCK
    epochs = epochs or share * (settings.epochs or by_default)
    steps = math.ceil(epochs * len(search.workload.splits.train) / search.batch_size)
    seconds = search.clock.allot(key, share, closing_s(search, original, student))
    if seconds == 0:
        events.emit(events.Caution("`budget.minutes` left no time for a training. Raise it."))
    return Schedule(settings, steps, seconds)


def distillation(search: Search) -> Distillation:
    return Distillation(search.workload.model, search.workload.task, search.job.distillation)


def training_batches(search: Search, student: Student, key: str) -> Iterator[TorchBatch]:
    """Seeded by the job and the training's name, so that no two trainings of a run see the same order."""
    workload, seed = search.at(student.size), search.job.search.seed + sum(key.encode())
    torch.manual_seed(seed)
    return workload.task.training_batches(workload.splits.train, search.batch_size, seed)


def recover(search: Search, original: Original, student: Student, name: str, share: float, rate: float = 1) -> Student:
    """Distil the original into `student`."""

    def work() -> Student:
        search.run.begin_training()
        planned = schedule(search, original, student, name, share)
        model = train(
            model_of(search, student),
            training_batches(search, student, name),
            search.workload.task,
            Schedule(planned.settings, planned.steps, planned.seconds, rate),
            [distillation(search)],
            checkpoint=search.run.scratch(f"{name}-{student.sha256[:12]}.checkpoint"),
            title=f"Distilling ratio {student.ratio:.3f}",
        )
        cut_as = student.cut_as or (student if student.ratio else None)
        return keep(search, name, model, plan_of(search, student), student, cut_as=cut_as, trained=True)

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
    model = make_sparse(
        dense,
        training_batches(search, student, "sparse"),
        task,
        schedule(search, original, student, "sparse", 0.35, epochs=settings.epochs),
        settings,
        lambda sparser: paired_drop(before, score(sparser)).points,
        [] if search.workload.splits.train.labelled else [distillation(search)],
    )
    return keep(search, "sparse", model, PruningPlan(), student, trained=True)
