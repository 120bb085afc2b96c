"""Bayesian search over how a student is distilled, by short trainings of which the worse half stop early."""

import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from boardfit.scoring import Score, paired_drop
from boardfit.search import lessons
from boardfit.search.context import Search
from boardfit.search.lessons import Manner
from boardfit.search.preflight import Original
from boardfit.search.recovery import lesson_for, manner_for, schedule
from boardfit.search.students import Student, model_of, selection_score
from boardfit.spec import events
from boardfit.spec.device import Record
from boardfit.training import Schedule

if TYPE_CHECKING:
    import optuna

_TRIALS = 10
_SHARE = 0.25
_LEG_STEPS = 100
_LEAST_MINUTES = 20
_RANDOM_TRIALS = 4


class _Outcome(Record):
    scores: list[Score]
    """After each of the two legs that it ran."""
    out_of_time: bool


def tuned(search: Search, original: Original, student: Student) -> Manner:
    """The job's own manner, unless a trial clearly beats it. What the job sets is not tuned."""
    job, usual = search.job, manner_for(search, student)
    ranges = _ranges(search, usual)
    asked = job.search.trials is not None
    trials = job.search.trials if job.search.trials is not None else _TRIALS
    if trials < 2 or not ranges or not (asked or (job.budget.minutes or 0) >= _LEAST_MINUTES):
        return usual
    leg = schedule(search, original, student, "tuning", _SHARE / (2 * trials))
    steps = min(leg.steps or _LEG_STEPS, _LEG_STEPS)
    if steps < _LEG_STEPS and not asked:
        return usual
    leg = replace(leg, steps=steps)

    study = _study(job.search.seed)
    study.enqueue_trial({key: own for key, (own, _, _) in ranges.items()})
    tried: list[tuple[Manner, list[Score]]] = []
    for number in range(1, trials + 1):
        trial = study.ask()
        values = {key: trial.suggest_float(key, low, high, log=low > 0) for key, (_, low, high) in ranges.items()}
        rate = values.pop("rate", usual.rate)
        manner = usual.model_copy(update={"rate": rate, "distillation": usual.distillation.model_copy(update=values)})
        firsts = [scores[0].merit for _, scores in tried]

        def goes_on(score: Score, out_of_time: bool, firsts: list[float] = firsts) -> bool:
            return score.merit >= statistics.median(firsts) if firsts else asked or not out_of_time

        outcome = _trial(search, original, student, f"tuning{number}", leg, manner, goes_on)
        if not tried and outcome.out_of_time and not asked:
            return usual
        tried.append((manner, outcome.scores))
        _tell(study, trial, outcome.scores)
        end = "" if outcome.scores[1:] else ", and stops early"
        said = f"Trial {number} of {trials}, {_described(search, manner)}, scores {outcome.scores[-1].value:.2f}{end}."
        events.emit(events.Notice(said))

    manner, scores = max((each for each in tried if each[1][1:]), key=lambda each: each[1][-1].merit)
    if paired_drop(tried[0][1][-1], scores[-1]).high >= 0:
        events.emit(events.Notice("No trial clearly beats the first, so the training keeps its settings."))
        return usual
    events.emit(events.Notice(f"The training takes {_described(search, manner)}."))
    return manner


def _ranges(search: Search, usual: Manner) -> dict[str, tuple[float, float, float]]:
    """Each setting's own value, and its bounds."""
    job, features = search.job, _feature_weight(search, usual)
    ranges = (
        {"output_weight": (usual.distillation.output_weight, 0.0, 1.0)} if search.workload.splits.train.labelled else {}
    )
    if features:
        ranges["feature_weight"] = (features, features / 100, features * 10)
    if "learning_rate" not in job.training.model_fields_set:
        ranges["rate"] = (usual.rate, usual.rate / 5, usual.rate * 4)
    return {key: each for key, each in ranges.items() if key not in job.distillation.model_fields_set}


def _feature_weight(search: Search, manner: Manner) -> float:
    given = manner.distillation.feature_weight
    return search.workload.task.feature_weight if given is None else given


def _described(search: Search, manner: Manner) -> str:
    return (
        f"learning_rate {manner.rate * search.job.training.learning_rate:.2g}, "
        f"output_weight {manner.distillation.output_weight:.2f}, feature_weight {_feature_weight(search, manner):.3g}"
    )


def _trial(
    search: Search,
    original: Original,
    student: Student,
    key: str,
    leg: Schedule,
    manner: Manner,
    goes_on: Callable[[Score, bool], bool],
) -> _Outcome:
    def work() -> _Outcome:
        search.run.begin_training()
        model, out_of_time = model_of(search, student), False
        scores: list[Score] = []
        # Every trial sees the same images, so that only its settings differ.
        for name in ("first leg", "second leg"):
            started = time.monotonic()
            model = lessons.lead(search, replace(lesson_for(search, student, name, leg, manner), title="Tuning"), model)
            out_of_time = not scores and leg.seconds is not None and time.monotonic() - started >= leg.seconds
            scores.append(selection_score(search, model, student.size, original.selection.samples))
            if not goes_on(scores[0], out_of_time):
                break
        return _Outcome(scores=scores, out_of_time=out_of_time)

    return search.run.remember(key, _Outcome, work)


def _study(seed: int) -> "optuna.Study":
    """Seeded, so that a resumed run that is told the same scores asks for the same trials."""
    import optuna

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    optuna.logging.set_verbosity(verbosity)
    return study


def _tell(study: "optuna.Study", trial: "optuna.Trial", scores: list[Score]) -> None:
    from optuna.trial import TrialState

    trial.report(scores[0].merit, 0)
    if scores[1:]:
        study.tell(trial, scores[-1].merit)
    else:
        study.tell(trial, state=TrialState.PRUNED)
