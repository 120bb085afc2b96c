"""Choosing among the shapes that fit."""

from collections.abc import Sequence

from boardfit.scoring import Score, paired_drop
from boardfit.search.context import Search
from boardfit.search.fitting import Fit
from boardfit.search.preflight import Original
from boardfit.search.prospects import prospect
from boardfit.search.recovery import recover
from boardfit.search.students import score_of
from boardfit.search.trials import convert
from boardfit.spec import events

_SHARE = 0.08
_MOST = 3


def choose(search: Search, original: Original, fits: Sequence[Fit]) -> Fit:
    """The most promising. Those too close to tell apart are first trained briefly."""

    def scored(fit: Fit) -> Score:
        student = fit.student
        score = score_of(search, student, original.selection.samples)
        what = f"{search.name(student.architecture) or 'The model'} at ratio {student.ratio:.3f}"
        when = "after a brief training" if student.trained else "before training"
        side = student.size or search.original_size
        events.emit(events.Notice(f"{what}, {side} px, for {fit.precision}, scores {score.value:.2f} {when}."))
        return score

    def promise(fit: Fit) -> float:
        return prospect(search, original, fit.student) - _rounding_loss(search, original, fit)

    if len(fits) == 1:
        return fits[0]
    ranked = sorted(((fit, scored(fit)) for fit in fits), key=lambda pair: -promise(pair[0]))
    leader, best = ranked[0]
    close = [
        fit
        for fit, score in ranked
        if not fit.student.ready or promise(leader) - promise(fit) <= paired_drop(best, score).standard_error
    ]
    if len(close) == 1:
        return close[0]
    auditioned = []
    for number, fit in enumerate(close[:_MOST]):
        # Each takes its share of what the earlier ones left, so the shares grow to keep the seconds equal.
        student = recover(search, original, fit.student, f"audition{number + 1}", _SHARE / (1 - number * _SHARE))
        auditioned.append(fit.model_copy(update={"student": student}))
        scored(auditioned[-1])
    return max(auditioned, key=promise)


def _rounding_loss(search: Search, original: Original, fit: Fit) -> float:
    """What INT8 costs another architecture. Cuts of one model suffer alike, but some small models fall apart."""
    student, samples = fit.student, original.selection.samples
    if fit.precision != "int8" or student.architecture is None or not student.ready or search.job.student:
        return 0.0

    def work() -> float:
        convert(search, student, "int8", file := search.run.scratch("audition.onnx"))
        lost = paired_drop(score_of(search, student, samples), search.score(file, student.size, limit=samples)).points
        events.emit(events.Notice(f"INT8 costs {search.name(student.architecture)} {max(lost, 0):.1f} points."))
        return max(lost, 0.0)

    return search.run.remember(f"rounding/{student.name}/{student.size}", float, work)
