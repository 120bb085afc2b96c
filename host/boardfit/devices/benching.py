"""Measuring several models on several devices, as `boardfit bench` does."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from boardfit.devices.opening import connect
from boardfit.spec import events
from boardfit.spec.arrays import Arrays
from boardfit.spec.measurement import Measurement, MeasureOptions
from boardfit.spec.profile import Profile
from boardfit.spec.settings import parse
from boardfit_core import limits
from boardfit_core.errors import DeviceError, InputError

if TYPE_CHECKING:
    from boardfit.devices.device import Device


def measure_options(seconds: float | None, soak_minutes: float | None, **others: Any) -> MeasureOptions:
    if soak_minutes is not None:
        if seconds is not None:
            raise InputError("--soak and --seconds both say how long to run.", remedy="Give one of them.")
        # Throttling is what a soak is there to show.
        seconds, others = soak_minutes * 60, {**others, "repeats": 0}
    if seconds is not None:
        if not 0 < seconds <= limits.MAX_SECONDS:
            raise InputError(
                f"A measurement cannot last {seconds:g} s.", remedy="Give it over 0 s and at most 24 hours."
            )
        others |= {"min_seconds": seconds, "max_seconds": seconds}
    return parse(MeasureOptions, {**others, "compare_outputs": True}, origin="The options for measuring")


@dataclass(frozen=True)
class Bench:
    models: Sequence[Path]
    options: MeasureOptions
    in_turn: bool = True
    data: Path | None = None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None

    def on_each(self, profiles: Sequence[Profile]) -> tuple[list[Measurement], list[DeviceError]]:
        """A device that fails does not lose the others' results."""
        for path in self.models:
            if not path.is_file():
                raise InputError(f"{path} is not a file.", remedy="Give the path of an ONNX or .rknn model.")
        measurements, failures = [], []
        for profile in profiles:
            try:
                with connect(profile) as device:
                    for measurement in self._on(device):
                        measurements.append(measurement)
                        for text in warnings_about(measurement):
                            events.emit(events.Caution(f"{Path(measurement.model).name} on {profile.name}: {text}"))
            except DeviceError as error:
                failures.append(error)
        return measurements, failures

    def _on(self, device: "Device") -> Iterator[Measurement]:
        step = limits.MAX_MODELS_IN_TURN if self.in_turn else 1
        for start in range(0, len(self.models), step):
            paths = self.models[start : start + step]
            yield from device.measure_in_turn(paths, self.options, [self._inputs(device, path) for path in paths])

    def _inputs(self, device: "Device", path: Path) -> Arrays | None:
        from boardfit.devices.inputs import inputs_from

        if self.data is None:
            return None
        ports = device.package(path).inputs
        return inputs_from(self.data, ports, shapes=self.options.shapes, mean=self.mean, std=self.std)


def warnings_about(measurement: Measurement) -> Iterator[str]:
    """All that should stop a reader from taking the figures at their face."""
    from boardfit.devices import verdict
    from boardfit.devices.verdict.remedies import loading_remedy

    fallback, requested, outputs = measurement.fallback, measurement.provider.requested, measurement.outputs
    if fallback.fell_back or fallback.verdict == "unknown":
        lines = [f"{verdict.describe(fallback, requested)} These figures are not {verdict.provider_name(requested)}'s."]
        lines += [f"The loader said: {fallback.reason}"] * bool(fallback.reason)
        lines += [loading_remedy(requested)] * (fallback.cause == "not_loaded")
        yield "\n  ".join(lines)
    if fallback.int8 and fallback.int8.nodes:
        yield verdict.describe_int8(fallback.int8)
    if outputs and not outputs.agrees:
        how = (
            "in shape or in NaNs" if outputs.error is None else f"by {outputs.error:.1%}, past {outputs.tolerance:.1%}"
        )
        yield f"The device's outputs differ from the host's {how}."
    yield from measurement.cautions
