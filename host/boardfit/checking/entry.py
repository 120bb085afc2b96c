"""`boardfit.check` and `boardfit.check_suite`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from boardfit.checking.cases import Case, Inputs, Tolerance, baseline_in
from boardfit.checking.results import CheckResult
from boardfit.checking.schedule import run_cases
from boardfit.checking.suite import read_suite
from boardfit.devices import load_profile
from boardfit.spec.budget import DeviceBudget
from boardfit.spec.profile import Profile
from boardfit.spec.settings import parse
from boardfit_core.errors import InputError

PathLike = str | Path
Section = Mapping[str, Any]


def check(
    model: PathLike, device: PathLike | Profile = "cpu", *, ssh: str | None = None, **settings: Any
) -> CheckResult:
    """Measure `model` afresh and judge it. A failed check is a result; bad input or a dead device is raised.

    The `settings` are `baseline`, `save_baseline`, `baseline_model` and `original`, which are paths, and `budget`,
    `tolerance` and `inputs`, which are mappings with the keys of a suite file's sections.
    """
    (result,) = run_cases(cases_for(model, [load_profile(device, ssh)], **settings))
    if result.error:
        raise result.error
    return result


def check_suite(suite: PathLike, *, save_baselines: bool = False) -> list[CheckResult]:
    """A result for each pair in the suite file. A pair that could not be checked has its `error` set."""
    return run_cases(read_suite(Path(suite), saving=save_baselines))


def cases_for(
    model: PathLike,
    profiles: Sequence[Profile],
    *,
    baseline: PathLike | None = None,
    save_baseline: PathLike | None = None,
    baseline_model: PathLike | None = None,
    original: PathLike | None = None,
    budget: DeviceBudget | Section | None = None,
    tolerance: Tolerance | Section | None = None,
    inputs: Inputs | Section | None = None,
) -> list[Case]:
    """With several devices, or where it is one already, the baseline's path is a folder laid out as a suite's."""
    if baseline is not None and save_baseline is not None:
        raise InputError("A check either compares with a baseline or saves one.", remedy="Give only one of the two.")
    path, stored = Path(model), _path(save_baseline if baseline is None else baseline)

    def baseline_of(profile: Profile) -> Path | None:
        if stored and (len(profiles) > 1 or stored.is_dir()):
            return baseline_in(stored, path.name, profile.name)
        return stored

    return [
        Case(
            path,
            profile,
            path.name,
            budget=parse(DeviceBudget, budget or {}, origin="The budget"),
            tolerance=parse(Tolerance, tolerance or {}, origin="The tolerance"),
            baseline=baseline_of(profile),
            saving=save_baseline is not None,
            baseline_model=_path(baseline_model),
            original=_path(original),
            inputs=parse(Inputs, inputs or {}, origin="The description of the inputs"),
        )
        for profile in profiles
    ]


def _path(given: PathLike | None) -> Path | None:
    return None if given is None else Path(given)
