"""Measurements as the rows and lines that `boardfit bench` prints."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean, median

from boardfit.devices import verdict
from boardfit.report.figures import duration, figure
from boardfit.spec.device import Conditions
from boardfit.spec.measurement import Measurement

HEADER = ("model", "device", "ran on", "p50 ms", "p90 ms", "p99 ms", "fps", "size MB", "memory MB")
SOAK_HEADER = ("until", "p50 ms", "change", "hottest C", "clock limit", "power W", "throttling")
_SOAK_ROWS = 10


def names_of(measurements: Sequence[Measurement]) -> list[str]:
    """File names, or whole paths where two files share a name."""
    paths = [measurement.model for measurement in measurements]
    names = [Path(path).name for path in paths]
    return names if len(set(names)) == len(set(paths)) else paths


def device_name(measurement: Measurement) -> str:
    return measurement.device.name if measurement.device else ""


def device_line(measurement: Measurement) -> str:
    device = measurement.device
    assert device
    threads = f"{measurement.threads} thread{'s' * (measurement.threads > 1)}"
    threads += f" on cores {', '.join(map(str, measurement.cores))}" if measurement.cores else ""
    governors = sorted({value for name, value in device.software.items() if name.startswith("governor")})
    settings = [f"power mode {device.software['power_mode']}"] if "power_mode" in device.software else []
    settings += [f"governor {', '.join(governors)}"] if governors else []
    runtime = f"{device.runtime.name} {device.runtime.version}"
    return f"{device.name}: {'; '.join([str(device.hardware), runtime, threads, *settings])}"


def row(name: str, measurement: Measurement) -> list[str]:
    latency = measurement.latency_ms
    mark = "" if measurement.is_sound else " (!)"
    return [
        name,
        device_name(measurement),
        ran_on(measurement),
        figure(latency.p50) + mark,
        figure(latency.p90),
        figure(latency.p99),
        figure(measurement.fps),
        figure(measurement.size_bytes / 1e6),
        figure(measurement.peak_memory_mb) + ("" if measurement.accelerator_memory_counted else "+"),
    ]


def ran_on(measurement: Measurement) -> str:
    """Never the requested provider's name alone, unless the evidence shows that it did the work."""
    fallback = measurement.fallback
    requested = verdict.provider_name(measurement.provider.requested)
    if fallback.verdict == "unknown":
        return f"unknown ({requested} asked)"
    if fallback.verdict == "total":
        active = verdict.provider_name(measurement.provider.active)
        return f"{'CPU' if active == requested else active} (FELL BACK from {requested})"
    if fallback.verdict == "partial":
        others = dict.fromkeys(verdict.provider_name(node.provider) for node in fallback.nodes if not node.harmless)
        return f"{' + '.join([requested, *others])} (FELL BACK in part)"
    if fallback.int8 and fallback.int8.nodes and not fallback.int8.integer_kernels:
        return f"{requested} (int8 ran in float)"
    return f"{requested} {measurement.precision}"


def details(measurement: Measurement) -> Iterator[str]:
    low, high = measurement.latency_ms.p50_interval
    shapes = ", ".join("x".join(map(str, shape)) or "scalar" for shape in measurement.input_shapes.values())
    yield (
        f"Median {figure(low)} to {figure(high)} ms with 95% confidence, from {measurement.samples:,} samples "
        f"on {measurement.inputs} inputs of {shapes}."
    )
    if sustained := measurement.throughput:
        streams = f"{sustained.streams} stream{'s' * (sustained.streams > 1)}"
        yield f"The fps was sustained for {sustained.seconds:.0f} s with {streams} at batch {sustained.batch}."
    cached = ", with a cached engine" if measurement.engine_cached else ""
    load, build = duration(measurement.load_s), duration(measurement.build_s)
    yield f"Loading took {load} and the first inference {build}{cached}."
    if not measurement.accelerator_memory_counted:
        yield "The accelerator's own memory could not be counted."

    fallback = measurement.fallback
    yield verdict.describe(fallback, measurement.provider.requested)
    if fallback.verdict == "partial":
        for node in sorted((n for n in fallback.nodes if not n.harmless), key=lambda n: -(n.time_share or 0))[:10]:
            share = "" if node.time_share is None else f", {node.time_share:.1%} of the time"
            yield f"  {node.name} ({node.op}) on {verdict.provider_name(node.provider)}{share}. {node.remedy}".rstrip()
    if fallback.int8:
        yield verdict.describe_int8(fallback.int8)
    if (outputs := measurement.outputs) and outputs.agrees:
        yield (
            f"The outputs are within {outputs.error:.2g} of the host's."
            if outputs.error
            else "The outputs equal the host's."
        )
    if sensors := _sensors(measurement.conditions):
        yield sensors


def soak_rows(measurement: Measurement) -> list[list[str]]:
    rounds, readings = measurement.rounds_ms, measurement.conditions
    count = min(_SOAK_ROWS, len(rounds))
    stretches = [rounds[len(rounds) * i // count : len(rounds) * (i + 1) // count] for i in range(count)]
    medians = [median(timing for timings in stretch for timing in timings) for stretch in stretches]
    rows = []
    for index, p50 in enumerate(medians):
        start_s, end_s = (readings[-1].at_s * step / count for step in (index, index + 1))
        within = [reading for reading in readings if start_s <= reading.at_s <= end_s]
        temperatures = [value for reading in within for value in reading.temperatures_c.values()]
        shares = [
            c.limit_mhz / first.limit_mhz
            for r in within
            for name, c in r.clocks.items()
            if (first := readings[0].clocks.get(name)) and first.limit_mhz
        ]
        powers = [max(reading.power_w.values()) for reading in within if reading.power_w]
        rows.append(
            [
                duration(end_s),
                figure(p50),
                f"{p50 / medians[0] - 1:+.1%}",
                f"{max(temperatures):.0f}" if temperatures else "-",
                f"{min(shares):.0%}" if shares else "-",
                figure(fmean(powers)) if powers else "-",
                ", ".join(dict.fromkeys(reason for reading in within for reason in reading.throttling)) or "-",
            ]
        )
    return rows


def _sensors(readings: Sequence[Conditions]) -> str:
    parts = []
    hottest = [max(reading.temperatures_c.values()) for reading in readings if reading.temperatures_c]
    if hottest:
        parts.append(f"the hottest sensor went from {hottest[0]:.0f} to {hottest[-1]:.0f} C")
    for rail in readings[-1].power_w if readings else ():
        parts.append(f"{rail} drew {fmean(r.power_w[rail] for r in readings if rail in r.power_w):.1f} W")
    return f"While it ran, {'; '.join(parts)}." if parts else ""
