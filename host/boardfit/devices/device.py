"""A connected device: it measures models and runs them."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from boardfit import graphs
from boardfit.devices import inputs as model_inputs
from boardfit.devices import readings, requests
from boardfit.devices.backend import Backend, Package
from boardfit.devices.client import Client
from boardfit.devices.link import Link
from boardfit.devices.results import Subject, measurement_of
from boardfit.spec import events
from boardfit.spec.arrays import Arrays, Runner
from boardfit.spec.device import DeviceInfo
from boardfit.spec.measurement import Measurement, MeasureOptions
from boardfit.spec.profile import Profile
from boardfit.spec.recipes import Precision, Recipe
from boardfit_core import limits, tensors, wire
from boardfit_core.errors import InputError

_COOLING_S = 120
_COOLING_STEP_S = 1
_LEVEL_STEPS = 10
_COOLED_BY_C = 5


class Device:
    """Made by `devices.connect`."""

    def __init__(self, profile: Profile, info: DeviceInfo, link: Link, backend: Backend) -> None:
        self.profile = profile
        self.info = info
        self.is_accelerator = backend.is_accelerator
        self._link = link
        self._backend = backend

    def recipes(self) -> list[Recipe]:
        """For those of the profile's precisions that this device has a use for, the narrowest first."""
        allowed = sorted(set(self.profile.precisions), key=("int8", "fp16", "fp32").index)
        recipes = [recipe for recipe in map(self._backend.recipe, allowed) if recipe]
        return recipes or [self.recipe(self.profile.precisions[0])]

    def recipe(self, precision: Precision) -> Recipe:
        if recipe := self._backend.recipe(precision):
            return recipe
        raise InputError(
            f"{self.profile.name} has no fast {precision.upper()}.",
            cause=f"It runs {self.profile.providers[0]} on {self.info.hardware}.",
            remedy="Choose another precision.",
        )

    def package(self, path: Path | str) -> Package:
        """The model as this device would get it, with its inputs and its precision."""
        return self._backend.package(Path(path))

    def deployable(self, path: Path | str) -> Path:
        """The file that really runs."""
        return self._backend.deployable(Path(path))

    def measure(
        self, path: Path | str, options: MeasureOptions | None = None, inputs: Arrays | None = None
    ) -> Measurement:
        """`inputs` may hold many samples, which timing cycles through. Without them it uses seeded noise."""
        return self.measure_in_turn([path], options, [inputs])[0]

    def measure_in_turn(
        self,
        paths: Sequence[Path | str],
        options: MeasureOptions | None = None,
        inputs: Arrays | list[Arrays | None] | None = None,
    ) -> list[Measurement]:
        """Time the models in short alternating rounds, so that all see the same noise.

        `inputs` is for all of them, or a list with an entry for each.
        """
        options = options or MeasureOptions()
        if not 1 <= len(paths) <= limits.MAX_MODELS_IN_TURN:
            raise InputError(
                f"{len(paths)} models were given, and 1 to {limits.MAX_MODELS_IN_TURN} can be timed in turn."
            )
        each = inputs if isinstance(inputs, list) else [inputs] * len(paths)
        subjects = [self._subject(path, options, given) for path, given in zip(paths, each, strict=True)]
        request = wire.MeasureRequest(
            subjects=[subject.shipment.subject for subject in subjects],
            plan=requests.plan_of(options, in_turn=len(paths) > 1),
            limits=requests.limits_of(self.profile),
        )

        def attempt(client: Client) -> list[wire.Report]:
            client.send(blob for subject in subjects for blob in subject.shipment.blobs)
            return client.measure(request)

        reports = self._link.persist(attempt)
        for _ in range(options.repeats):
            throttling = readings.throttling_in(readings.conditions_of(reports[0]))
            reasons = throttling + [reason for report in reports for reason in readings.disturbances_in(report)]
            if not reasons:
                break
            events.emit(events.Notice(f"Measuring again on {self.profile.name}: {reasons[0]}."))
            if throttling:
                self._cool()
            reports = self._link.persist(attempt)
        return [
            measurement_of(subject, report, self._backend, self.info)
            for subject, report in zip(subjects, reports, strict=True)
        ]

    def runner(self, path: Path | str) -> Runner:
        """Runs batches on the device. The model is loaded once for each stream of them."""
        package = self.package(path)
        shipment = requests.shipment(self.profile, package)

        def run(batches: Iterable[Arrays]) -> Iterator[Arrays]:
            with ExitStack() as stream:
                infer: Callable[[wire.Batch], wire.Batch] | None = None
                opened_by = None

                def attempt(batch: wire.Batch, client: Client) -> wire.Batch:
                    nonlocal infer, opened_by
                    if infer is None or opened_by is not client:
                        stream.close()
                        client.send(shipment.blobs)
                        infer = stream.enter_context(client.opened(shipment.subject, requests.limits_of(self.profile)))
                    # A call that fails is over, and the next attempt opens another.
                    opened_by = None
                    outputs = infer(batch)
                    opened_by = client
                    return outputs

                for inputs in batches:
                    batch = tensors.pack(model_inputs.typed(package.inputs, inputs))
                    yield tensors.unpack(self._link.persist(partial(attempt, batch)))

        return graphs.in_batches_of(model_inputs.fixed_batch(package.inputs), run)

    def _subject(self, path: Path | str, options: MeasureOptions, given: Arrays | None) -> Subject:
        package = self.package(path)
        sets = model_inputs.input_sets(package.inputs, options.shapes, given)
        sustain = model_inputs.rebatched(package.inputs, sets[0], options.batch) if options.batch else None
        shipment = requests.shipment(self.profile, package, sets, sustain)
        return Subject(Path(path), package, options, sets, given is not None, shipment)

    def _cool(self) -> None:
        """Wait until nothing throttles, and the hottest sensor has fallen a few degrees or stopped falling."""
        hottest_c: list[float] = []
        with events.progress(f"Letting {self.profile.name} cool", _COOLING_S) as report:
            for waited_s in range(0, _COOLING_S, _COOLING_STEP_S):
                now = self._link.persist(lambda client: client.describe(wire.DescribeRequest())).conditions
                if not now.temperatures_c:
                    return
                hottest_c.append(max(now.temperatures_c.values()))
                level = len(hottest_c) > _LEVEL_STEPS and hottest_c[-1] >= hottest_c[-1 - _LEVEL_STEPS]
                if not now.throttling and (level or hottest_c[-1] <= hottest_c[0] - _COOLED_BY_C):
                    return
                report(waited_s, f"{hottest_c[-1]:.0f} C")
                time.sleep(_COOLING_STEP_S)
