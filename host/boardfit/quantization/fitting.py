"""Quantizing one ONNX file for one device, which chooses the recipe and times the result."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from boardfit import devices
from boardfit.devices import rknn
from boardfit.devices.benching import warnings_about
from boardfit.devices.inputs import Shapes
from boardfit.quantization import plans, source
from boardfit.quantization.calibration import calibrate
from boardfit.quantization.conversion import DEFAULTS, convert
from boardfit.quantization.mixing import mixed_scheme
from boardfit.quantization.noise import in_db
from boardfit.quantization.writer import write_qdq
from boardfit.spec import events
from boardfit.spec.arrays import Arrays
from boardfit.spec.measurement import Measurement, MeasureOptions
from boardfit.spec.profile import Profile
from boardfit.spec.quantization import QuantizationPlan, QuantizationSettings
from boardfit.spec.recipes import Precision, Recipe
from boardfit_core.errors import InputError

FORMAT = 1


@dataclass(frozen=True)
class Quantized:
    """The two files are timed in turn on the device. With no board at hand there are no timings."""

    path: Path
    plan: QuantizationPlan
    before: Measurement | None = None
    after: Measurement | None = None

    def to_json(self) -> dict[str, Any]:
        timed = {"before": self.before, "after": self.after}
        return {
            "format": FORMAT,
            "model": str(self.path),
            "int8_share": self.plan.int8_share,
            "plan": self.plan.to_json(),
            **{key: measurement and measurement.to_json(timings=False) for key, measurement in timed.items()},
        }


@dataclass(frozen=True)
class Board:
    """`device` is None for an RK3588 that is not at hand, whose recipe is known without asking it."""

    device: devices.Device | None
    shapes: Shapes

    def recipe(self, precision: Precision) -> Recipe:
        return self.device.recipe(precision) if self.device else rknn.recipe_for(precision)

    def measure(self, files: Sequence[Path], batches: Iterable[Arrays], *, placement: bool) -> list[Measurement]:
        assert self.device is not None
        options = MeasureOptions.quick(placement=placement, shapes=self.shapes)
        return self.device.measure_in_turn(files, options, next(iter(batches), None))


@contextmanager
def reach(profile: Profile, shapes: Shapes | None = None) -> Iterator[Board]:
    if rknn.lacks_board(profile):
        events.emit(events.Notice(f"No {profile.name} board is named, so nothing will be timed."))
        yield Board(None, {})
    else:
        with devices.connect(profile) as device:
            yield Board(device, shapes or {})


def quantize_file(
    path: Path,
    dest: Path,
    board: Board,
    precision: Precision,
    calibration: Iterable[Arrays] = (),
    settings: QuantizationSettings = DEFAULTS,
    validation: Iterable[Arrays] = (),
) -> Quantized:
    """With no labels to score by, mixed precision aims at `settings.min_signal_db` in the outputs."""
    if dest.is_dir() or (dest.exists() and path.exists() and dest.samefile(path)):
        raise InputError(f"{dest} is {'a folder' if dest.is_dir() else 'the model itself'}.", remedy="Name a new file.")
    recipe = board.recipe(precision)
    if precision != "int8":
        return timed(path, dest, convert(path, dest, recipe, settings=settings), board, calibration)

    calibrated = calibrate(source.read(path, recipe, calibration), recipe, calibration, settings)
    scheme = calibrated.scheme()
    source.write(write_qdq(scheme), dest, recipe)
    plan = plans.measured_plan(calibrated, scheme, settings.method, calibration, validation)

    def time_ms(files: Sequence[Path]) -> list[float]:
        return [measurement.latency_ms.p50 for measurement in board.measure(files, calibration, placement=False)]

    def is_clear(signal_db: float | None) -> bool:
        return signal_db is None or signal_db >= settings.min_signal_db

    if not is_clear(plan.output_noise_db) and settings.mixed_precision and board.device:
        with _readable(path, board) as original:
            float_ms, int8_ms = time_ms([original, dest])
        images = plans.trial_pieces(calibrated, calibration, validation)
        mixed = mixed_scheme(
            calibrated, images, lambda _, error: is_clear(in_db(error)), time_ms, max_slowdown=float_ms / int8_ms
        )
        if mixed:
            source.write(write_qdq(mixed), dest, recipe)
            plan = plans.measured_plan(calibrated, mixed, settings.method, calibration, validation)
    plans.announce(plan)
    if not is_clear(plan.output_noise_db):
        events.emit(
            events.Caution(
                f"The outputs are only {plan.output_noise_db:.1f} dB above INT8's noise, short of "
                f"{settings.min_signal_db:g} dB. Score the file before using it, or let `boardfit optimize` train it."
            )
        )
    return timed(path, dest, plan, board, calibration)


def timed(path: Path, dest: Path, plan: QuantizationPlan, board: Board, batches: Iterable[Arrays]) -> Quantized:
    if board.device is None:
        return Quantized(dest, plan)
    with _readable(path, board) as original:
        before, after = board.measure([original, dest], batches, placement=True)
    for warning in warnings_about(after):
        events.emit(events.Caution(warning))
    if after.latency_ms.p50_interval[0] > before.latency_ms.p50_interval[1]:
        events.emit(events.Caution(f"On {board.device.profile.name}, FP32 is faster than {plan.precision.upper()}."))
    return Quantized(dest, plan, before.model_copy(update={"model": str(path)}), after)


@contextmanager
def _readable(path: Path, board: Board) -> Iterator[Path]:
    """The FP32 file within the device's opset and IR version, where a converter leaves nothing beside the user's."""
    with tempfile.TemporaryDirectory(prefix="boardfit-") as folder:
        copy = Path(folder, "fp32.onnx")
        convert(path, copy, board.recipe("fp32"))
        yield copy
