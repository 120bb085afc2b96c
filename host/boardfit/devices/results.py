"""A model as it was sent to be measured, and the measurement that the agent's report on it comes to."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from boardfit import graphs
from boardfit.devices import inputs as model_inputs
from boardfit.devices import readings, verdict
from boardfit.devices.backend import Backend, Package
from boardfit.devices.requests import Shipment
from boardfit.spec.arrays import Arrays
from boardfit.spec.device import DeviceInfo
from boardfit.spec.measurement import Agreement, Measurement, MeasureOptions, Provider, Throughput
from boardfit.spec.recipes import Precision
from boardfit_core import latency, tensors, wire
from boardfit_core.errors import InputError

# Relative to the outputs' norm. GPUs compute FP32 convolutions in TF32, and INT8 kernels differ in how they round.
OUTPUT_TOLERANCE = {"fp32": 0.005, "fp16": 0.03, "int8": 0.10}


@dataclass(frozen=True)
class Subject:
    path: Path
    package: Package
    options: MeasureOptions
    sets: list[Arrays]
    real: bool
    shipment: Shipment


def measurement_of(subject: Subject, report: wire.Report, backend: Backend, info: DeviceInfo) -> Measurement:
    package, target, usage = subject.package, subject.shipment.subject.target, report.usage
    rounds_ms = readings.rounds_of(report)
    timings = [timing for done in rounds_ms for timing in done]
    figures, drift = readings.latency_of(timings), round(latency.drift(timings), 4)

    batch = model_inputs.batch_of(package.inputs, subject.sets[0])
    throughput = None
    if report.HasField("throughput"):
        done, size = report.throughput, subject.options.batch or batch
        fps = round(done.inferences * size / done.seconds, 3)
        throughput = Throughput(fps=fps, streams=done.streams, batch=size, seconds=round(done.seconds, 3))

    evidence = backend.evidence(package, readings.evidence_of(report, target.providers[0]))
    conditions = readings.conditions_of(report)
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
        outputs=_against_host(subject, report, backend, cautions) if subject.options.compare_outputs else None,
        inputs="real" if subject.real else "random",
        input_shapes={port.name: array.shape for port, array in zip(package.inputs, subject.sets[0], strict=True)},
        threads=report.loaded.threads,
        cores=tuple(report.loaded.cores),
        warmup_runs=report.warmup_runs,
        throttled=bool(throttling),
        disturbed=bool(disturbances),
        cautions=tuple(cautions),
        device=info,
        measured_at=datetime.now(UTC).isoformat(timespec="seconds"),
        conditions=conditions,
        rounds_ms=rounds_ms,
        rounds_own_ms=tuple(round(done.own_ms, 6) for done in report.rounds),
    )


def _against_host(subject: Subject, report: wire.Report, backend: Backend, cautions: list[str]) -> Agreement | None:
    if not report.outputs.tensors:
        cautions.append("The outputs were not compared with the host's, since they are not all tensors.")
        return None
    package = subject.package
    precision = "fp16" if package.narrowed and package.precision == "fp32" else package.precision
    try:
        reference = backend.reference(package)
        expected = next(reference([subject.sets[0]])) if reference else None
    except InputError as error:
        cautions.append(f"The outputs were not compared with the host's. {error.fact}")
        return None
    if expected is None:
        return None
    return agreement(expected, tensors.unpack(report.outputs), precision, any_order=package.has_nms)


def agreement(expected: Arrays, actual: Arrays, precision: Precision, *, any_order: bool = False) -> Agreement:
    error = graphs.compare_outputs(expected, actual, any_order=any_order).relative
    tolerance = OUTPUT_TOLERANCE[precision]
    return Agreement(error=error if math.isfinite(error) else None, tolerance=tolerance, agrees=error <= tolerance)
