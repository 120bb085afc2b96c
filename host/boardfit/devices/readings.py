"""From the agent's reports to measurements: the statistics, the placement's evidence, and reasons for doubt."""

from collections.abc import Sequence
from statistics import fmean, median
from typing import Any

from boardfit.spec.device import Conditions, DeviceInfo, Hardware, RuntimeInfo
from boardfit.spec.fallback import CPU, Evidence, Kernel
from boardfit.spec.measurement import Latency
from boardfit_core import latency, wire

_KEPT_WAITING = 0.05
_CROWDED = 0.5
_DRIFTING = 0.10
_LOOSE = 0.05
_MIN_CLOCK_SHARE = 0.97


def plain(message: Any) -> Any:
    """A message's fields as dicts and lists, for the records of the same names."""
    if hasattr(message, "ListFields"):
        return {field.name: plain(value) for field, value in message.ListFields()}
    if hasattr(message, "items"):
        return {key: plain(value) for key, value in sorted(message.items())}
    return message if isinstance(message, str | int | float) else [plain(value) for value in message]


def device_info(name: str, description: wire.Description, runtime: wire.RuntimeInfo) -> DeviceInfo:
    clocks = sorted(description.conditions.clocks.items())
    software = {
        **plain(description.versions),
        runtime.name: runtime.version,
        **plain(runtime.versions),
        "power_mode": description.conditions.power_mode,
        **{f"governor {clock}": reading.governor for clock, reading in clocks},
    }
    return DeviceInfo(
        name=name,
        hardware=Hardware(**plain(description.hardware)),
        runtime=RuntimeInfo(**plain(runtime)),
        software={key: value for key, value in software.items() if value},
        agent_build=description.build,
    )


def rounds_of(report: wire.Report) -> tuple[tuple[float, ...], ...]:
    # They crossed the wire in single precision, whose further digits are noise.
    return tuple(tuple(round(timing, 6) for timing in done.timings_ms) for done in report.rounds)


def conditions_of(report: wire.Report) -> tuple[Conditions, ...]:
    return tuple(Conditions(**plain(reading)) for reading in report.conditions)


def latency_of(timings: Sequence[float]) -> Latency:
    low, high = latency.median_interval(timings)
    p90, p99 = (latency.percentile_of(timings, percentile) for percentile in (90, 99))
    return Latency(
        p50=round(median(timings), 6),
        p90=p90 and round(p90, 6),
        p99=p99 and round(p99, 6),
        mean=round(fmean(timings), 6),
        min=min(timings),
        max=max(timings),
        p50_interval=(round(low, 6), round(high, 6)),
    )


def evidence_of(report: wire.Report, requested: str) -> Evidence:
    kernels = tuple(
        Kernel(
            node.name,
            node.op,
            node.provider,
            node.time_ms,
            input_type=next(iter(node.input_types), "").lower(),
            output_type=next(iter(node.output_types), "").lower(),
            output_elements=node.output_elements if node.output_types else None,
        )
        for node in report.placement.nodes
    )
    loaded, after = tuple(report.loaded.providers), tuple(report.usage.providers)
    return Evidence(
        requested, loaded, after, kernels, "profile" if kernels else "none", report.load_log + report.run_log
    )


def busiest_provider(evidence: Evidence) -> str:
    if evidence.requested not in evidence.after or not evidence.kernels:
        return next(iter(evidence.after), CPU)
    costs = dict.fromkeys(
        [evidence.requested] if any(k.provider == evidence.requested for k in evidence.kernels) else [], 0.0
    )
    for kernel in evidence.kernels:
        costs[kernel.provider] = costs.get(kernel.provider, 0) + kernel.cost
    return max(costs, key=costs.__getitem__)


def throttling_in(readings: Sequence[Conditions]) -> list[str]:
    """What slowed the hardware between the first reading and the last."""
    first, last = readings[0], readings[-1]
    reasons = [reason for reading in readings for reason in reading.throttling]
    reasons += [name for name, count in last.throttle_events.items() if count > first.throttle_events.get(name, count)]
    for name, clock in first.clocks.items():
        limits = [reading.clocks[name].limit_mhz for reading in readings if name in reading.clocks]
        if min(limits) < _MIN_CLOCK_SHARE * clock.limit_mhz:
            reasons.append(f"the limit on {name} fell from {clock.limit_mhz:.0f} to {min(limits):.0f} MHz")
    return list(dict.fromkeys(reasons))


def disturbances_in(report: wire.Report) -> list[str]:
    waited = sum(done.waited_s for done in report.rounds) / sum(done.seconds for done in report.rounds)
    found = [
        (waited > _KEPT_WAITING, f"the model waited for a core {min(waited, 1):.0%} of the time"),
        (report.stolen_share > _KEPT_WAITING, f"the hypervisor kept {report.stolen_share:.0%} of the time"),
        (report.others_share > _CROWDED, f"other processes used {report.others_share:.0%} of the CPU"),
    ]
    return [text for happened, text in found if happened]


def doubts_about(report: wire.Report, figures: Latency, drift: float) -> list[str]:
    """Those beside throttling and disturbance, which a repeat would not cure."""
    spread = (figures.p50_interval[1] - figures.p50_interval[0]) / 2 / figures.p50
    found = [
        (abs(drift) > _DRIFTING, f"Latency {'rose' if drift > 0 else 'fell'} {abs(drift):.0%} while it was measured."),
        (spread > _LOOSE, f"The median is known only to within {spread:.0%}."),
        (not report.steady and drift < -_LOOSE, "The model was still getting faster when the warm-up ended."),
        (bool(report.placement.problem), f"The nodes' placement is not known. {report.placement.problem}"),
    ]
    return [text for happened, text in found if happened]
