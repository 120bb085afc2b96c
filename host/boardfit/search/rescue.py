"""Winning back what INT8 cost: first by leaving the worst layers in float, then by training with its rounding."""

import math
from collections.abc import Sequence
from pathlib import Path

from boardfit import quantization
from boardfit.scoring import Score, paired_drop
from boardfit.search import recovery
from boardfit.search.context import Search
from boardfit.search.preflight import Original
from boardfit.search.probes import KINDS
from boardfit.search.students import Student, model_of
from boardfit.search.trials import Trial, calibration, float_file, is_accurate, log, try_file
from boardfit.spec import events
from boardfit.spec.quantization import QuantizationPlan
from boardfit.training.qat import Untrainable, train_quantized

_WORTH_RESCUING = 0.5
"""Points. Below this, INT8 is not what the model is short of."""

_QAT_SHARE = 0.5


def rescue(search: Search, original: Original, trial: Trial, *, wary: bool = False) -> list[Trial]:
    """`trial`, and the attempts to mend it if it is short of accuracy. All but the last are logged."""
    budget, settings, student, trials = search.job.budget, search.job.quantization, trial.student, [trial]

    def accurate(score: Score) -> bool:
        return is_accurate(budget, original, score, wary=wary)

    def score(file: Path) -> Score:
        return search.score(file, student.size, limit=original.selection.samples)

    def in_time(step: str, closings: float) -> bool:
        return search.clock.allows(f"{trial.name}/{step}", closings * recovery.closing_s(search, original, student))

    def time_ms(files: Sequence[Path]) -> list[float]:
        deployed = [search.device.deployable(file) for file in files]
        options = search.options(quick=True).model_copy(update={"placement": False})
        timed = search.device.measure_in_turn(deployed, options, inputs=[search.sample(student.size)] * len(files))
        return [measurement.latency_ms.p50 for measurement in timed]

    def mixed(file: Path) -> tuple[Student, QuantizationPlan] | None:
        used = max((limit.load for limit in trial.limits(budget) if KINDS[limit.key] == "time"), default=0)
        plan = quantization.mix_precision(
            float_file(search, student),
            file,
            trial.plan.recipe,
            calibration(search, student),
            settings,
            good_enough=lambda candidate: accurate(score(candidate)),
            time_ms=time_ms,
            max_slowdown=1 / used if used else math.inf,
            seconds=(search.clock.left_s - recovery.closing_s(search, original, student)) / 2,
        )
        return (student, plan) if plan else None

    def trained(file: Path) -> tuple[Student, QuantizationPlan] | None:
        search.run.begin_training()
        key = f"{trial.name}/qat"
        try:
            _, plan = train_quantized(
                model_of(search, student),
                search.at(student.size).example,
                search.training_batches(student.size, key),
                search.workload.task,
                recovery.schedule(search, original, student, key, _QAT_SHARE),
                [search.distillation(recovery.manner_for(search, student).distillation)],
                dest=file,
                recipe=trial.plan.recipe,
                calibration=calibration(search, student),
                settings=settings,
                exported=float_file(search, student),
                checkpoint=search.run.scratch(f"{trial.name}-{trial.sha256[:12]}.checkpoint"),
            )
        except Untrainable as error:
            events.emit(events.Caution(f"{error.fact} {error.cause}"))
            return None
        return student, plan

    if trial.plan.precision != "int8" or accurate(trial.selection) or not in_time("rescue", 1):
        return trials
    in_float = search.run.remember(f"{trial.name}/float", Score, lambda: score(float_file(search, student)))
    if not accurate(in_float) and paired_drop(in_float, trial.selection).points < _WORTH_RESCUING:
        return trials
    attempts = [
        ("mixed", settings.mixed_precision and accurate(in_float), mixed, "keep the worst layers in float"),
        ("qat", settings.qat, trained, "train with INT8 rounding"),
    ]
    for step, allowed, write, then in attempts:
        if allowed and in_time(step, 1.5) and (found := try_file(search, original, f"{trial.name}-{step}", write)):
            log(search, original, trials[-1], then)
            trials.append(found)
            if accurate(found.selection) and found.holds_on_device(budget):
                break
    return trials
