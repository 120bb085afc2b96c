"""Measuring for the gate: a short first look, and further ones in fresh workers only as doubt requires."""

import time
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

from boardfit.checking.cases import Case
from boardfit.devices import Device
from boardfit.spec.measurement import Measurement, MeasureOptions

_LOOK_SECONDS = 0.5
_PAUSE_SECONDS = 1.5
_LONG_LOOK_SECONDS = (2.0, 5.0)
_ROUND_SECONDS = 0.01


class Looks:
    """Measurements of a case's model, each taken when first asked for. With a `rival`, the two are timed in turn."""

    def __init__(self, device: Device, case: Case, rival: Path | None, options: MeasureOptions) -> None:
        self.options = options
        self.in_turn = rival is not None
        self._device = device
        self._paths = [case.model] if rival is None else [case.model, rival]
        self._inputs = [
            case.inputs.read(device.package(path).inputs) if case.inputs.data else None for path in self._paths
        ]
        self.taken: list[Sequence[Measurement]] = []

    def __getitem__(self, index: int) -> Sequence[Measurement]:
        """The model's measurement, then its rival's."""
        while len(self.taken) <= index:
            options = timing_only(self.options) if self.taken else self.options
            # Whatever comes of being loaded first then favours neither.
            order = -1 if len(self.taken) % 2 else 1
            measured = self._device.measure_in_turn(self._paths[::order], options, self._inputs[::order])
            self.taken.append(measured[::order])
        return self.taken[index]

    def __iter__(self) -> Iterator[Sequence[Measurement]]:
        return (self[index] for index in count())

    def apart(self) -> Iterator[Measurement]:
        """The model's measurements with pauses between, so that one busy or cool spell does not cover them all."""
        for index in count():
            if 0 < len(self.taken) <= index:
                time.sleep(_PAUSE_SECONDS)
            yield self[index][0]


def first_look(case: Case) -> MeasureOptions:
    budget = case.budget
    return MeasureOptions(
        percentile=budget.percentile if budget.latency_ms else 50,
        min_seconds=_LOOK_SECONDS,
        max_seconds=_LOOK_SECONDS,
        min_warmup_seconds=0.1,
        max_warmup_seconds=1.0,
        round_seconds=_ROUND_SECONDS,
        streams=budget.streams,
        throughput_seconds=1.0,
        shapes=case.inputs.shapes,
        compare_outputs=True,
        repeats=0,
    )


def timing_only(options: MeasureOptions) -> MeasureOptions:
    return options.model_copy(update={"placement": False, "compare_outputs": False, "streams": 1, "percentile": 50})


def long_look(first: MeasureOptions) -> MeasureOptions:
    """As `bench` measures: until the figures are tight, and again if the device was disturbed."""
    least, most = _LONG_LOOK_SECONDS
    return MeasureOptions(
        percentile=first.percentile,
        min_seconds=least,
        max_seconds=most,
        streams=first.streams,
        shapes=first.shapes,
        placement=False,
    )
