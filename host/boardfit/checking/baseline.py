"""The baseline file: what one model did on one device when that was last accepted."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import median
from typing import Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from boardfit.checking.slowdown import paces
from boardfit.devices.verdict import provider_name
from boardfit.spec.device import DeviceInfo
from boardfit.spec.fallback import FallenNode, Verdict
from boardfit.spec.files import sha256, write_text
from boardfit.spec.measurement import Measurement
from boardfit.spec.profile import Profile
from boardfit.spec.settings import Settings, parse
from boardfit_core.errors import InputError

FORMAT = 1
MAX_BYTES = 5_000_000
_SAVE_AGAIN = "Restore it from version control, or write it again with `--save-baseline`."


class Machine(Settings):
    architecture: str
    cpu: str
    gpu: str
    board: str
    compatible: tuple[str, ...]

    @classmethod
    def of(cls, device: DeviceInfo) -> "Machine":
        return cls(**{name: getattr(device.hardware, name) for name in cls.model_fields})

    def is_like(self, other: "Machine") -> bool:
        """A broken driver hides the GPU and an update may rename the board. Neither makes it other hardware."""
        same_gpu = self.gpu == other.gpu or not (self.gpu and other.gpu)
        # A device tree lists the carrier board, the module, and then the chip that many boards have in common.
        same_board = self.board == other.board or not set(self.compatible[:-1][:2]).isdisjoint(other.compatible[:-1])
        return (self.architecture, self.cpu) == (other.architecture, other.cpu) and same_gpu and same_board

    def __str__(self) -> str:
        return ", ".join(filter(None, [self.board, self.cpu, self.architecture, self.gpu]))


class Accepted(Settings):
    name: str
    op: str
    provider: str

    def as_node(self) -> FallenNode:
        return FallenNode(self.name, self.op, self.provider, None)


class Baseline(Settings):
    format: Literal[1] = 1
    model: str
    sha256: str
    precision: str
    size_bytes: PositiveInt
    hardware: Machine
    conditions: dict[str, str]
    """The software and the settings behind the figures."""
    provider: str
    verdict: Verdict
    fallen: tuple[Accepted, ...]
    in_float: tuple[Accepted, ...]
    peak_memory_mb: NonNegativeFloat
    p50_ms: PositiveFloat
    looks_ms: tuple[PositiveFloat, ...] = Field(min_length=1, max_length=100)
    """The median pace in each of several fresh processes, fastest first."""


def record(
    model: Path, first: Measurement, looks: Sequence[Measurement], device: DeviceInfo, profile: Profile
) -> Baseline:
    """The baseline from the measurement that has the placement, and from `looks` at the model alone."""
    return Baseline(
        model=model.name,
        sha256=sha256(model),
        precision=first.precision,
        size_bytes=first.size_bytes,
        hardware=Machine.of(device),
        conditions=conditions(first, device, profile),
        provider=first.provider.requested,
        verdict=first.fallback.verdict,
        fallen=_accepted(first.fallback.nodes),
        in_float=_accepted(first.fallback.int8.nodes if first.fallback.int8 else ()),
        peak_memory_mb=round(max(look.peak_memory_mb for look in looks), 1),
        p50_ms=_rounded(min(look.latency_ms.p50 for look in looks)),
        looks_ms=tuple(sorted(_rounded(median(paces(look))) for look in looks)),
    )


def conditions(measurement: Measurement, device: DeviceInfo, profile: Profile) -> dict[str, str]:
    found = {
        **device.software,
        "online cores": str(device.hardware.cpu_count),
        "CPU quota": f"{device.hardware.cpu_quota:g} cores" if device.hardware.cpu_quota else "",
        "gpu": device.hardware.gpu,
        "providers": ", ".join(profile.providers),
        "threads": str(measurement.threads),
        "pinned cores": ", ".join(map(str, profile.cores)),
        "inputs": measurement.inputs,
        **{f"shape of {name}": "x".join(map(str, shape)) for name, shape in measurement.input_shapes.items()},
        **{
            f"{provider_name(provider)} {key}": value
            for provider, options in profile.provider_options.items()
            for key, value in options.items()
        },
        **profile.runtime_options,
    }
    return {key: value for key, value in sorted(found.items()) if value}


def changes(before: dict[str, str], now: dict[str, str]) -> list[str]:
    return [
        f"{key}: {before.get(key, 'none')} -> {now.get(key, 'none')}"
        for key in sorted(before.keys() | now.keys())
        if before.get(key) != now.get(key)
    ]


def require_same_hardware(baseline: Baseline, path: Path, device: DeviceInfo) -> None:
    if not baseline.hardware.is_like(here := Machine.of(device)):
        raise InputError(
            f"{path} is a baseline from other hardware, so its figures say nothing of {device.name}.",
            cause=f"It was measured on: {baseline.hardware}\nThis device is: {here}",
            remedy="Keep a baseline for each kind of hardware, or compare two models with `--baseline-model`.",
        )


def require_replaceable(path: Path) -> None:
    """A damaged baseline may be written over. Any other file at that path is a slip of the keyboard."""
    content = _content(path)
    if content.strip() and b'"looks_ms"' not in content:
        raise InputError(f"{path} exists and is not a baseline, so it is left as it is.", remedy="Choose another path.")


def write_baseline(path: Path, baseline: Baseline) -> None:
    """One fact a line and no date, so that a diff shows what changed and nothing else."""
    entries = [f"  {_json(key)}: {_laid_out(value)}" for key, value in baseline.model_dump(mode="json").items()]
    write_text(path, "{\n" + ",\n".join(entries) + "\n}\n")


def read_baseline(path: Path) -> Baseline:
    try:
        values = json.loads(_content(path))
    except (ValueError, RecursionError) as error:
        cause = f"It is not valid JSON, as after an unresolved merge: {error}"
        raise InputError(f"{path} is not a baseline.", cause=cause, remedy=_SAVE_AGAIN) from error
    if isinstance(values, dict) and values.get("format", FORMAT) != FORMAT:
        raise InputError(
            f"{path} is in format {values['format']!r:.20}, and this boardfit reads format {FORMAT}.",
            remedy="Use the boardfit that wrote it, or write it again with `--save-baseline`.",
        )
    if not isinstance(values, dict) or "looks_ms" not in values:
        raise InputError(f"{path} is not a baseline.", cause="It holds other JSON.", remedy="Check the path.")
    return parse(Baseline, values, origin=f"The baseline {path}")


def _content(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over 5 MB, too large for a baseline.", remedy="Check the path.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} could not be read.", cause=error.strerror or "", remedy="Check the path.") from error


def _accepted(nodes: Iterable[FallenNode]) -> tuple[Accepted, ...]:
    work = sorted((node.name, node.op, node.provider) for node in nodes if not node.harmless)
    return tuple(Accepted(name=name, op=op, provider=provider) for name, op, provider in work)


def _rounded(milliseconds: float) -> float:
    return float(f"{milliseconds:.4g}")


def _laid_out(value: Any) -> str:
    if value and isinstance(value, dict):
        return "{\n" + ",\n".join(f"    {_json(key)}: {_json(item)}" for key, item in value.items()) + "\n  }"
    if value and isinstance(value, list) and isinstance(value[0], dict):
        return "[\n" + ",\n".join(f"    {_json(item)}" for item in value) + "\n  ]"
    return _json(value)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
