"""Students of another architecture: the job's own, and those that compete with the pruned model."""

import torch

from boardfit.models import Classification, build_model, tensors_in, torch_runner
from boardfit.models.transfer import transferred
from boardfit.pruning import trace
from boardfit.search.context import Search
from boardfit.search.fitting import Fit, fit_budget
from boardfit.search.preflight import Original
from boardfit.search.students import Student, keep, once
from boardfit.spec.pruning import PruningPlan
from boardfit_core.errors import InputError

_HEAD_IMAGES = 1024


def introduced(search: Search, architecture: int) -> Student:
    """A library's pretrained classifier gets a head for the job's classes."""
    source, workload, name = search.source(architecture), search.workload, f"student{architecture + 1}"

    def work() -> Student:
        model, task = build_model(source), workload.task
        _check_outputs(search, architecture, model)
        ready = source.weights is not None
        if source.is_pretrained and isinstance(task, Classification):
            batches = task.batches(workload.splits.train, search.batch_size, limit=_HEAD_IMAGES, seed=0)
            if (fitted := transferred(model, batches, task, torch_runner(workload.model))) is not None:
                model, ready = fitted, True
        share = trace(model, workload.example).macs / trace(workload.model, workload.example).macs
        past = {"architecture": architecture, "work_share": share, "ready": ready, "self_taught": ready}
        return keep(search, name, model, PruningPlan(), None, **past)

    return once(search, name, work)


def rivals(search: Search, original: Original) -> list[Fit]:
    """The first of `search.students` that fits whole, or else cuts of the last."""
    count = len(search.job.search.students)
    for architecture in range(count):
        student = introduced(search, architecture)
        fits = fit_budget(search, original, student, f"{student.name}-cut", may_cut=architecture == count - 1)
        if in_reach := [fit for fit in fits if fit.in_reach]:
            return in_reach
    return []


def _check_outputs(search: Search, architecture: int, model: torch.nn.Module) -> None:
    workload, name = search.workload, search.name(architecture)
    with torch.no_grad():
        ours, theirs = (tensors_in(each(*workload.example)) for each in (model, workload.model))
    ours_shapes, theirs_shapes = ([tuple(tensor.shape) for tensor in each] for each in (ours, theirs))
    if ours_shapes != theirs_shapes:
        raise InputError(
            f"The outputs of the student {name} have the shapes {ours_shapes}, but the model's have {theirs_shapes}.",
            remedy="Give the student the same outputs, for instance with `arguments: {num_classes: N}`.",
        )
    gives_probabilities = isinstance(workload.task, Classification) and workload.task.probabilities
    if gives_probabilities and not 0 <= ours[0].min() <= ours[0].max() <= 1:
        raise InputError(
            f"The model ends in a softmax or a sigmoid, but the student {name} gives logits.",
            remedy="Leave that last layer off the model, or build the student with it in a function of your own.",
        )
