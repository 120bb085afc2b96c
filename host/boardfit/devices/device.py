"""A connected device: it measures models and runs them."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from boardfit import graphs
from boardfit.devices import inputs as model_inputs
from boardfit.devices import readings, requests, verdict
from boardfit.devices.backend import Backend, Package
from boardfit.devices.client import Client
from boardfit.devices.link import Link
from boardfit.spec import events
from boardfit.spec.arrays import Arrays, Runner
from boardfit.spec.device import Conditions, DeviceInfo
from boardfit.spec.measurement import Agreement, Measurement, MeasureOptions, Provider, Throughput
from boardfit.spec.profile import Profile
from boardfit.spec.recipes import Precision, Recipe
from boardfit_core import latency, limits, tensors, wire
from boardfit_core.errors import InputError

# Relative to the outputs' norm. GPUs compute FP32 convolutions in TF32, and INT8 kernels differ in how they round.
OUTPUT_TOLERANCE = {"fp32": 0.005, "fp16": 0.03, "int8": 0.10}

_COOLING_S = 120
_COOLING_STEP_S = 2
_COOLED_BY_C = 5


@dataclass(frozen=True)
class _Subject:
    path: Path
    package: Package
    sets: list[Arrays]
    shipment: requests.Shipment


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
        return self.measure_in_turn([path], options, inputs)[0]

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
            conditions = _conditions(reports[0])
            throttling = readings.throttling_in(conditions)
            reasons = throttling + [reason for report in reports for reason in readings.disturbances_in(report)]
            if not reasons:
                break
            events.emit(events.Notice(f"Measuring again on {self.profile.name}: {reasons[0]}."))
            if throttling:
                self._cool_from(conditions[-1])
            reports = self._link.persist(attempt)
        return [
            self._measurement(subject, report, options, real=given is not None)
            for subject, report, given in zip(subjects, reports, each, strict=True)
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

    def _subject(self, path: Path | str, options: MeasureOptions, given: Arrays | None) -> _Subject:
        package = self.package(path)
        sets = model_inputs.input_sets(package.inputs, options.shapes, given)
        sustain = model_inputs.rebatched(package.inputs, sets[0], options.batch) if options.batch else None
        return _Subject(Path(path), package, sets, requests.shipment(self.profile, package, sets, sustain))

    def _cool_from(self, hot: Conditions) -> None:
        """Wait until nothing throttles and the hottest sensor has fallen a few degrees."""
        if not hot.temperatures_c:
            return
        with events.progress(f"Letting {self.profile.name} cool", _COOLING_S) as report:
            for waited_s in range(0, _COOLING_S, _COOLING_STEP_S):
                now = self._link.persist(lambda client: client.describe(wire.DescribeRequest())).conditions
                hottest_c = max(now.temperatures_c.values(), default=-math.inf)
                if not now.throttling and hottest_c <= max(hot.temperatures_c.values()) - _COOLED_BY_C:
                    return
                report(waited_s, f"{hottest_c:.0f} C")
                time.sleep(_COOLING_STEP_S)

    def _measurement(
        self, subject: _Subject, report: wire.Report, options: MeasureOptions, *, real: bool
    ) -> Measurement:
        package, target, usage = subject.package, subject.shipment.subject.target, report.usage
        rounds_ms = readings.rounds_of(report)
        timings = [timing for done in rounds_ms for timing in done]
        figures, drift = readings.latency_of(timings), round(latency.drift(timings), 4)

        batch = model_inputs.batch_of(package.inputs, subject.sets[0])
        throughput = None
        if report.HasField("throughput"):
            done, size = report.throughput, options.batch or batch
            fps = round(done.inferences * size / done.seconds, 3)
            throughput = Throughput(fps=fps, streams=done.streams, batch=size, seconds=round(done.seconds, 3))

        evidence = self._backend.evidence(package, readings.evidence_of(report, self.profile.providers[0]))
        conditions = _conditions(report)
        throttling, disturbances = readings.throttling_in(conditions), readings.disturbances_in(report)
        cautions = [f"The device throttled: {'; '.join(throttling)}."] * bool(throttling)
        cautions += [f"The timing was disturbed: {'; '.join(disturbances)}."] * bool(disturbances)
        cautions += readings.doubts_about(report, figures, drift)
        return Measurement(
            model=str(subject.path),
            sha256=subject.shipment.sha256,
            precision=package.precision,
            size_bytes=sum(file.size_bytes for file in subject.shipment.files),
            latency_ms=figures,
            samples=len(timings),
            fps=throughput.fps if throughput else round(batch * 1000 / figures.mean, 3),
            throughput=throughput,
            drift=drift,
            peak_memory_mb=round((usage.peak_bytes - usage.idle_bytes + usage.accelerator_bytes) / 1e6, 2),
            process_memory_mb=round(usage.peak_bytes / 1e6, 2),
            accelerator_memory_counted=usage.accelerator_counted,
            load_s=round(report.loaded.load_s, 4),
            build_s=round(report.loaded.build_s, 4),
            engine_cached=report.loaded.engine_cached,
            provider=Provider(
                requested=evidence.requested,
                active=readings.busiest_provider(evidence),
                options={name: readings.plain(target.provider_options[name].values) for name in target.providers},
                runtime_options=readings.plain(target.runtime_options),
            ),
            fallback=verdict.judge(evidence, package.onnx),
            outputs=self._agreement(subject, report, cautions) if options.compare_outputs else None,
            inputs="real" if real else "random",
            input_shapes={port.name: array.shape for port, array in zip(package.inputs, subject.sets[0], strict=True)},
            threads=report.loaded.threads,
            cores=tuple(report.loaded.cores),
            warmup_runs=report.warmup_runs,
            throttled=bool(throttling),
            disturbed=bool(disturbances),
            cautions=tuple(cautions),
            device=self.info,
            measured_at=datetime.now(UTC).isoformat(timespec="seconds"),
            conditions=conditions,
            rounds_ms=rounds_ms,
            rounds_own_ms=tuple(round(done.own_ms, 6) for done in report.rounds),
        )

    def _agreement(self, subject: _Subject, report: wire.Report, cautions: list[str]) -> Agreement | None:
        if not report.outputs.tensors:
            cautions.append("The outputs were not compared with the host's, since they are not all tensors.")
            return None
        package = subject.package
        precision = "fp16" if package.narrowed and package.precision == "fp32" else package.precision
        try:
            reference = self._backend.reference(subject.package)
            expected = next(reference([subject.sets[0]])) if reference else None
        except InputError as error:
            cautions.append(f"The outputs were not compared with the host's. {error.fact}")
            return None
        return None if expected is None else agreement(expected, tensors.unpack(report.outputs), precision)


def agreement(expected: Arrays, actual: Arrays, precision: Precision) -> Agreement:
    error, tolerance = graphs.compare_outputs(expected, actual).relative, OUTPUT_TOLERANCE[precision]
    return Agreement(error=error if math.isfinite(error) else None, tolerance=tolerance, agrees=error <= tolerance)


def _conditions(report: wire.Report) -> tuple[Conditions, ...]:
    return tuple(Conditions(**readings.plain(reading)) for reading in report.conditions)
