"""The closed loop."""

import hashlib
import json
import time
from contextlib import nullcontext
from pathlib import Path
from typing import Any, cast

from boardfit import devices
from boardfit.models import Workload, load_workload
from boardfit.models.user_code import code_digest
from boardfit.runs import Result, load_result, open_run
from boardfit.search import lessons, strategies
from boardfit.search.context import Search
from boardfit.search.delivery import deliver
from boardfit.search.preflight import preflight
from boardfit.search.setting import Setting
from boardfit.search.trials import log
from boardfit.spec import events, settings
from boardfit.spec.files import sha256
from boardfit.spec.job import Job
from boardfit.spec.profile import Profile
from boardfit.training.hardware import training_device
from boardfit.training.team import joined
from boardfit_core.errors import InputError


def optimize(
    job: Job | dict[str, Any] | Path | str,
    *,
    device: Profile | Path | str | None = None,
    ssh: str | None = None,
    out: Path | str | None = None,
    command: str = "",
    started: float | None = None,
) -> Result:
    """Fit a model to its budgets on a device. Called again, it resumes, or returns the finished result.

    `job` is a job file, or the same settings as a dict or a `Job`. A missed budget is no error: see `Result.met`.
    `command` is recorded in the result, and `started` is when `budget.minutes` began, by `time.monotonic`.
    Under `torchrun`, every rank calls it and gets the result: the first searches, and all train.
    """
    started = time.monotonic() if started is None else started
    name = "run" if isinstance(job, Job | dict) else Path(job).stem
    job = read_job(job)
    if (device := device or job.device) is None:
        raise InputError(
            "The job names no device.", remedy="Add `device: cpu`, or another that `boardfit devices` lists."
        )
    profile = devices.load_profile(device, ssh=ssh)
    training_device(job.training)
    team = joined()
    with devices.connect(profile) if team.leads else nullcontext() as connected:
        setting = Setting(job, load_workload(job.model, job.data, job.task, job.metric), team)
        lessons.check_alike(setting)
        if connected is None:
            lessons.follow(setting)
            return cast(Result, team.share(None))
        identity = _identity(job, setting.workload, connected)
        folder = Path(out) if out else Path("runs") / f"{name}-{profile.name}-{_digest(identity)[:8]}"
        with open_run(folder, identity, started) as run:
            if run.is_finished:
                events.emit(events.Notice(f"This run is already finished, in {folder}."))
                result = load_result(folder)
            else:
                result = _close_the_loop(Search(job, setting.workload, team, connected, run), command)
    lessons.dismiss(setting)
    return team.share(result)


def _close_the_loop(search: Search, command: str) -> Result:
    original = preflight(search)
    start = strategies.starting_point(search, original)
    if search.job.search.ratio is not None:
        trials = strategies.at_ratio(search, original, start)
    elif search.job.search.step is not None:
        trials = strategies.stepwise(search, original, start)
    elif search.job.budget.limits_device:
        trials = strategies.most_accurate(search, original, start)
    else:
        trials = strategies.fastest(search, original, start)
    best = strategies.winner(search, original, trials)
    log(search, original, trials[-1], "stop")
    return deliver(search, original, start, best, trials, command)


def read_job(job: Job | dict[str, Any] | Path | str) -> Job:
    if isinstance(job, Job):
        return job
    return settings.parse(Job, job, origin="The job") if isinstance(job, dict) else settings.load(Job, Path(job))


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _identity(job: Job, workload: Workload, device: devices.Device) -> dict[str, str]:
    """The model and the data count by content. Defaults do not count, so a new setting disowns no earlier run."""
    told = job.model_dump(mode="json", exclude_defaults=True, exclude={"model", "data", "task", "device"})
    augment = job.data.augment.model_dump(mode="json", exclude_defaults=True)
    weights = job.student and job.student.weights
    code = [job.student and job.student.source, job.export.forward, *job.export.replace.values()]
    code += [each.source for each in job.search.students]
    rivals = [sha256(each.weights) for each in job.search.students if each.weights and each.weights.is_file()]
    reached_by = {"name", "description", "ssh", "address", "token_file", "certificate", "reconnect_seconds"}
    parts = {
        "the job's settings": (told, augment, job.model.arguments),
        "the files that it names": (
            [*map(code_digest, code)],
            weights and weights.is_file() and sha256(weights),
            *rivals,
        ),
        "the model or its data": workload.fingerprint,
        "the device profile": device.profile.model_dump(mode="json", exclude_defaults=True, exclude=reached_by),
        "the device or its runtime": (str(device.info.hardware), device.info.runtime.version),
    }
    return {part: _digest(value) for part, value in parts.items()}
