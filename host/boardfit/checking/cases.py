"""What to check: one model on one device, against its budgets and its baseline."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat, PositiveInt

from boardfit.checking.baseline import read_baseline, require_replaceable
from boardfit.devices import inputs_from
from boardfit.graphs import Port
from boardfit.spec.arrays import Arrays
from boardfit.spec.budget import DeviceBudget
from boardfit.spec.profile import Profile
from boardfit.spec.settings import Settings, UserPath
from boardfit_core.errors import InputError


def _without_sign(value: object) -> object:
    return value.strip().removesuffix("%").strip() if isinstance(value, str) else value


def _in_percent(value: float) -> float:
    # A share such as 0.05 would otherwise pass for a twentieth of one percent.
    if not 1 <= value <= 1000:
        raise ValueError(f"It is {value:g}, and should be a percentage from 1 to 1000: write 5 for 5%.")
    return value


Percent = Annotated[float, BeforeValidator(_without_sign), AfterValidator(_in_percent)]


class Tolerance(Settings):
    """How far each figure may rise above the baseline's, in percent."""

    latency: Percent = 5
    memory: Percent = 10
    size: Percent = 5


class Inputs(Settings):
    """What the model is fed. Without `data` it is seeded noise."""

    data: UserPath | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[PositiveFloat, ...] | None = None
    shapes: dict[str, tuple[PositiveInt, ...]] = Field(default_factory=dict)

    def read(self, ports: Sequence[Port]) -> Arrays | None:
        if self.data is None:
            return None
        return inputs_from(self.data, ports, shapes=self.shapes, mean=self.mean, std=self.std)


@dataclass(frozen=True)
class Case:
    model: Path
    profile: Profile
    name: str
    """The model's name in reports, and in its baselines' file names."""
    budget: DeviceBudget = field(default_factory=DeviceBudget)
    tolerance: Tolerance = field(default_factory=Tolerance)
    baseline: Path | None = None
    saving: bool = False
    """Write `baseline` instead of comparing with it."""
    baseline_model: Path | None = None
    """The model that this one replaces."""
    original: Path | None = None
    """The FP32 model that this one was quantized from."""
    inputs: Inputs = field(default_factory=Inputs)


def baseline_in(folder: Path, model_name: str, device_name: str) -> Path:
    return folder / _file_name(device_name) / f"{_file_name(model_name)}.json"


def _file_name(name: str) -> str:
    """Distinct for distinct names, and never a way out of the folder."""
    return re.sub(r"^\.|[^\w .+-]", lambda found: "".join(f"%{byte:02X}" for byte in found[0].encode()), name)


def vet(cases: Sequence[Case]) -> None:
    """Refuse what is wrong with the files before any device is reached."""
    for (name, device), count in Counter((case.name, case.profile.name) for case in cases).items():
        if count > 1:
            raise InputError(
                f"{name} on {device} is listed {count} times, so results and baselines would be mixed up.",
                remedy="Give each model, and each device profile, a `name` of its own.",
            )
    for case in cases:
        for path in (case.model, case.baseline_model, case.original, case.inputs.data):
            if path and not path.exists():
                raise InputError(f"{path} does not exist.", remedy="Check the path.")
        if case.baseline and case.baseline.exists():
            (require_replaceable if case.saving else read_baseline)(case.baseline)
