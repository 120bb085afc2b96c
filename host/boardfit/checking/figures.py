"""The gate's rules on outputs, budgets, speed, memory and size."""

from boardfit.checking.results import Finding
from boardfit.checking.slowdown import Slowdown
from boardfit.spec.budget import Limit
from boardfit.spec.measurement import Agreement

# Allocators take memory in pieces of a few megabytes, so a smaller rise says nothing of the model.
_MEMORY_NOISE_MB = 8


def outputs(agreement: Agreement | None, precision: str, *, whose: str = "device's") -> Finding:
    if agreement is None:
        return Finding("outputs", "skip", "The host cannot run this file, so its outputs were not compared.")
    if agreement.error is None:
        summary = (
            f"The {whose} outputs have other shapes than the host's, or values that are not finite on one side only."
        )
        return Finding("outputs", "fail", summary)
    figures = f"relative error {agreement.error:.2g}, where {precision.upper()} may have {agreement.tolerance:g}"
    if agreement.agrees:
        return Finding("outputs", "pass", f"The {whose} outputs agree with the host's: {figures}.")
    return Finding("outputs", "fail", f"The {whose} outputs differ from the host's: {figures}.")


def budget(limit: Limit, percentile: int) -> Finding:
    where = f" at p{percentile}" if limit.key == "latency_ms" and limit.value is not None else ""
    return Finding(limit.key, "pass" if limit.met else "fail", f"{limit.found}{where}; the budget is {limit.wanted}.")


def latency(slowdown: Slowdown, tolerance: float, against: str, notes: tuple[str, ...] = ()) -> Finding:
    summary = f"{_compared(slowdown, against)}; the tolerance is {tolerance:g}%."
    if slowdown.outcome == "slower":
        return Finding("latency", "fail", summary, (f"Confirmed over {slowdown.looks} measurements.", *notes))
    if slowdown.outcome == "unclear":
        doubt = f"After {slowdown.looks} measurements it is still too close to call, which does not fail a build."
        return Finding("latency", "warn", summary, (doubt, *notes))
    return Finding("latency", "pass", summary)


def crowding(slowdown: Slowdown, p50_ms: float, before_p50_ms: float, tolerance: float) -> list[Finding]:
    """A slowdown is judged without the time lost to other processes. Whoever runs the model still waits for it."""
    rise = p50_ms / before_p50_ms - 1
    if slowdown.outcome != "within" or rise <= max(slowdown.change, 0) + tolerance / 100:
        return []
    summary = f"The median is {rise:.0%} above the baseline's, though undisturbed inferences are as fast as they were."
    return [Finding("load", "warn", summary, ("Look for other work on the device, a CPU quota or throttling.",))]


def against_original(slowdown: Slowdown, precision: str, original: str) -> Finding:
    summary = f"In {precision.upper()} it is {_compared(slowdown, original)}."
    if slowdown.outcome == "slower":
        return Finding("original", "fail", summary, ("On this device the original is the better file to deploy.",))
    return Finding("original", "pass" if slowdown.high < 0 else "warn", summary)


def size(now_bytes: int, before_bytes: int, tolerance: float, against: str) -> Finding:
    grew = now_bytes > before_bytes * (1 + tolerance / 100)
    summary = f"{now_bytes / 1e6:.4g} MB, against {before_bytes / 1e6:.4g} MB for {against}"
    return Finding("size", "fail" if grew else "pass", summary + _rise(now_bytes, before_bytes, tolerance, grew))


def memory(now_mb: float, before_mb: float, tolerance: float, against: str) -> Finding:
    grew = now_mb > max(before_mb * (1 + tolerance / 100), before_mb + _MEMORY_NOISE_MB)
    summary = f"{now_mb:.1f} MB at the peak, against {before_mb:.1f} MB for {against}"
    return Finding("memory", "fail" if grew else "pass", summary + _rise(now_mb, before_mb, tolerance, grew))


def _rise(now: float, before: float, tolerance: float, grew: bool) -> str:
    return f": {now / before - 1:.1%} more; the tolerance is {tolerance:g}%." if grew and before else "."


def _compared(slowdown: Slowdown, against: str) -> str:
    if slowdown.change < -1 / 3:
        return f"{1 / (1 + slowdown.change):.1f}x faster than {against}"
    direction = "slower" if slowdown.change > 0 else "faster"
    kind = "95% interval" if slowdown.method == "in_turn" else "single measurements"
    interval = f"{kind} {slowdown.low:+.1%} to {slowdown.high:+.1%}"
    return f"{abs(slowdown.change):.1%} {direction} than {against} ({interval})"
