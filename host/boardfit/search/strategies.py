"""The ways to spend a run. Each gives the candidates that it finished."""

import functools
import math
from collections.abc import Callable, Sequence

from boardfit.pruning import Shape, Work
from boardfit.search.architectures import introduced, rivals
from boardfit.search.auditions import choose
from boardfit.search.context import Search
from boardfit.search.costs import size_cost, time_cost
from boardfit.search.cutting import Cutter
from boardfit.search.fitting import fit_budget
from boardfit.search.preflight import Original
from boardfit.search.recovery import closing_s, made_sparse, manner_for, recover
from boardfit.search.rescue import rescue
from boardfit.search.students import Student, once
from boardfit.search.trials import Trial, finish, is_accurate, log
from boardfit.search.tuning import tuned
from boardfit.spec.recipes import Precision

_MAIN_SHARE = 0.97
_RETRIES = 3
_ROUNDS = 5


def starting_point(search: Search, original: Original) -> Student:
    """What is to be pruned: the original or the job's own student, after sparsity training if the job asks for it."""
    student = original.student
    if search.job.search.students:
        # A student that cannot be fetched, or is for another task, stops the run before the search.
        introduced(search, 0)
    if search.job.student:
        student = recover(search, original, introduced(search, 0), "taught", 0.4)
    return made_sparse(search, original, student) if search.job.sparsity else student


def most_accurate(search: Search, original: Original, start: Student) -> list[Trial]:
    """Find what fits, give the time to the most promising, and cut a little more if the finished file misses."""
    budget, trials = search.job.budget, []
    fits = fit_budget(search, original, start, "cut")
    if not any(fit.in_reach and fit.student.is_original for fit in fits):
        fits += rivals(search, original)
    fit = choose(search, original, [fit for fit in fits if fit.in_reach] or fits)
    for attempt in range(_RETRIES + 1):
        student = fit.student
        if fit.in_reach and not student.is_original and not attempt:
            student = recover(search, original, student, "distilled", _MAIN_SHARE, tuned(search, original, student))
        elif fit.in_reach and not student.is_original and not student.trained:
            student = recover(search, original, student, f"distilled{attempt}", 0.5, manner_for(search, student, 0.2))
        trial = finish(search, original, student, fit.precision, key=f"-again{attempt}" if attempt else "")
        if trial.holds_on_device(budget):
            trials += rescue(search, original, trial)
            break
        trials.append(trial)
        # The training has taken the time, so one near miss is mended even if that overruns it.
        in_time = not attempt or search.clock.allows(f"retry{attempt}", closing_s(search, original, student))
        if not fit.in_reach or trial.rejected or attempt == _RETRIES or not in_time:
            break
        log(search, original, trial, "cut a little more")
        key, wariness = f"recut{attempt + 1}", attempt + 2
        if not (fits := fit_budget(search, original, student, key, precision=fit.precision, wariness=wariness)):
            break
        (fit,) = fits
    return trials


def fastest(search: Search, original: Original, start: Student) -> list[Trial]:
    """Halve the cost while the accuracy holds, each time from the last model that held; then close in on the edge."""
    budget = search.job.budget
    trials, precision = _in_each_precision(search, original, start, wary=True)
    parent, kept, too_little = start, 1.0, None
    for number in range(1, _ROUNDS + 1):
        if not search.clock.allows(f"round{number}", 2 * closing_s(search, original, parent)):
            break
        aim = kept / 2 if too_little is None else math.sqrt(kept * too_little)
        log(search, original, trials[-1], f"aim at {aim:.0%} of the unpruned time")

        def pick(shapes: Sequence[Shape], share: float = aim / kept) -> Shape:
            return next((shape for shape in shapes if shape.cost <= share * shapes[0].cost), shapes[-1])

        student = _cut(search, original, parent, f"cut{number}", time_cost, pick)
        if student.ratio == parent.ratio:
            break
        student = recover(search, original, student, f"distilled{number}", 1 / (_ROUNDS + 1.5 - number))
        trials.append(finish(search, original, student, precision))
        if is_accurate(budget, original, trials[-1].selection, wary=True) and not trials[-1].rejected:
            parent, kept = student, aim
        else:
            too_little = aim
    return trials


def stepwise(search: Search, original: Original, start: Student) -> list[Trial]:
    """Network slimming's schedule: small cuts, each fine-tuned at a tenth of the learning rate."""
    budget, step = search.job.budget, search.job.search.step
    assert step is not None
    trials, precision = _in_each_precision(search, original, start)
    student = start
    if budget.limits_device and any(trial.holds_on_device(budget) for trial in trials):
        return trials
    while search.clock.allows(f"step{len(trials)}", 2 * closing_s(search, original, student)):
        log(search, original, trials[-1], f"cut {step:.0%} of the channels")
        number, parent = len(trials), student
        student = _cut(
            search, original, parent, f"cut{number}", _cost(search), functools.partial(_at_ratio, ratio=step)
        )
        if student.ratio == parent.ratio:
            break
        gently = manner_for(search, student, 0.1)
        student = recover(search, original, student, f"distilled{number}", 1.5 * step / (1 + step), gently)
        trials.append(finish(search, original, student, precision))
        done = budget.limits_device and trials[-1].holds_on_device(budget)
        if done or not is_accurate(budget, original, trials[-1].selection):
            break
    return trials


def at_ratio(search: Search, original: Original, start: Student) -> list[Trial]:
    """The user's own ratio. The device still chooses the precision."""
    ratio, student = search.job.search.ratio, start
    if ratio:
        student = _cut(search, original, start, "cut", _cost(search), functools.partial(_at_ratio, ratio=ratio))
    if not student.is_original:
        student = recover(search, original, student, "distilled", 0.8)
    return _in_each_precision(search, original, student)[0]


def _in_each_precision(
    search: Search, original: Original, student: Student, *, wary: bool = False
) -> tuple[list[Trial], Precision]:
    """The trials, and the precision that comes nearest to what the job wants of the device."""
    budget = search.job.budget
    trials: list[Trial] = []
    for precision in search.precisions:
        if trials:
            log(search, original, trials[-1], f"try {precision}")
        trials += rescue(search, original, finish(search, original, student, precision), wary=wary)
    nearest = min(trials, key=lambda trial: (max(trial.loads(budget).values(), default=0), -trial.speedup))
    return trials, nearest.plan.precision


def _cost(search: Search) -> Callable[[Work], float]:
    budget = search.job.budget
    by_size = budget.limits_device and not budget.limits_speed
    return functools.partial(size_cost, precision=search.precisions[-1]) if by_size else time_cost


def _at_ratio(shapes: Sequence[Shape], ratio: float) -> Shape:
    return next((shape for shape in shapes if shape.ratio >= ratio), shapes[-1])


def _cut(
    search: Search,
    original: Original,
    parent: Student,
    name: str,
    cost: Callable[[Work], float],
    pick: Callable[[Sequence[Shape]], Shape],
) -> Student:
    def work() -> Student:
        cutter = Cutter(search, original, parent)
        return cutter.keep(name, pick(cutter.ladder(parent.size, cost)), parent.size)

    return once(search, name, work)


def winner(search: Search, original: Original, trials: Sequence[Trial]) -> Trial:
    """By the selection set alone. Where no trial meets every budget, the nearest."""
    budget = search.job.budget

    def standing(trial: Trial) -> tuple[float, ...]:
        if budget.limits_device:
            over = max([1.0, *(limit.load for limit in trial.limits(budget))])
            accurate = is_accurate(budget, original, trial.selection)
            return (trial.deliverable, -over, accurate, trial.selection.merit, trial.speedup)
        if is_accurate(budget, original, trial.selection, wary=search.job.search.ratio is None):
            return (trial.deliverable, True, trial.speedup)
        return (trial.deliverable, False, trial.selection.merit)

    return max(trials, key=standing)
