"""The suite file: models, devices, inputs and budgets, with a baseline for each pair."""

import difflib
from pathlib import Path
from typing import Any

from pydantic import Field, model_validator

from boardfit.checking.cases import Case, Inputs, Tolerance, baseline_in
from boardfit.devices import load_profile
from boardfit.spec.budget import DeviceBudget
from boardfit.spec.profile import Profile
from boardfit.spec.settings import S, Settings, UserPath, load
from boardfit_core.errors import InputError

MAX_MODELS = 500
MAX_DEVICES = 64


class SuiteDevice(Settings):
    profile: str
    ssh: str | None = None
    name: str | None = Field(None, min_length=1)

    @model_validator(mode="before")
    @classmethod
    def _bare(cls, value: Any) -> Any:
        return {"profile": value} if isinstance(value, str) else value


class SuiteModel(Settings):
    model: UserPath
    name: str = Field(min_length=1)
    devices: tuple[str, ...] | None = Field(None, min_length=1)
    inputs: Inputs = Inputs()
    budget: DeviceBudget = DeviceBudget()
    device_budgets: dict[str, DeviceBudget] = Field(default_factory=dict)
    tolerance: Tolerance = Tolerance()
    baseline_model: UserPath | None = None
    original: UserPath | None = None

    @model_validator(mode="before")
    @classmethod
    def _named(cls, value: Any) -> Any:
        """Named before the path is resolved, so that a link to the latest model keeps one name."""
        value = {"model": value} if isinstance(value, str) else value
        return {"name": Path(str(value.get("model"))).name} | value if isinstance(value, dict) else value


class Suite(Settings):
    devices: tuple[SuiteDevice, ...] = Field(min_length=1, max_length=MAX_DEVICES)
    models: tuple[SuiteModel, ...] = Field(min_length=1, max_length=MAX_MODELS)
    baselines: UserPath | None = None
    budget: DeviceBudget = DeviceBudget()
    tolerance: Tolerance = Tolerance()


def read_suite(path: Path, *, saving: bool = False) -> list[Case]:
    suite = load(Suite, path)
    if saving and suite.baselines is None:
        raise InputError(f"{path} names no folder for baselines.", remedy="Add a line such as `baselines: baselines`.")
    profiles = [_profile(device, path.parent) for device in suite.devices]
    for entry in suite.models:
        for name in (*(entry.devices or ()), *entry.device_budgets):
            _require_listed(name, [profile.name for profile in profiles], f"{entry.name} in {path}")
    return [
        Case(
            entry.model,
            profile,
            entry.name,
            budget=_layered(suite.budget, entry.budget, entry.device_budgets.get(profile.name, DeviceBudget())),
            tolerance=_layered(suite.tolerance, entry.tolerance),
            baseline=suite.baselines and baseline_in(suite.baselines, entry.name, profile.name),
            saving=saving,
            baseline_model=entry.baseline_model,
            original=entry.original,
            inputs=entry.inputs,
        )
        for entry in suite.models
        for profile in profiles
        if entry.devices is None or profile.name in entry.devices
    ]


def _profile(device: SuiteDevice, folder: Path) -> Profile:
    profile = load_profile(device.profile, device.ssh, folder=folder)
    return profile.model_copy(update={"name": device.name}) if device.name else profile


def _require_listed(name: str, names: list[str], user: str) -> None:
    if name not in names:
        close = difflib.get_close_matches(name, names, n=1)
        raise InputError(
            f"{user} refers to the device {name!r}, which the suite does not list.",
            remedy=f"Did you mean `{close[0]}`?" if close else f"Its devices are named: {', '.join(names)}.",
        )


def _layered(general: S, *specific: S) -> S:
    """Each later section overrides only the keys that it gives."""
    for section in specific:
        general = general.model_copy(update=section.model_dump(exclude_unset=True))
    return general
