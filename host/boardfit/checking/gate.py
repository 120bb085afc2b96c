"""One model on one device: measure it afresh, and put every question to the result."""

import filecmp
from itertools import islice
from pathlib import Path
from statistics import median

from boardfit.checking import fallbacks, figures
from boardfit.checking.baseline import (
    Baseline,
    changes,
    conditions,
    read_baseline,
    record,
    require_same_hardware,
    write_baseline,
)
from boardfit.checking.cases import Case
from boardfit.checking.looks import Looks, first_look, long_look, timing_only
from boardfit.checking.results import CheckResult, Finding
from boardfit.checking.slowdown import STORED_LOOKS, Slowdown, against_stored, in_turn, paces
from boardfit.devices import Device
from boardfit.spec.files import sha256
from boardfit.spec.measurement import Measurement

_NO_BASELINE = "Write it with `--save-baseline` on a device that is known to be good, and commit it."


def check_on(device: Device, case: Case) -> CheckResult:
    baseline = _read(case, device)
    old_model = _replaced_model(case, baseline)
    looks = Looks(device, case, old_model, first_look(case))
    first = looks[0][0]

    allowed, requested = case.profile.allow_fallback, first.provider.requested
    findings = [
        fallbacks.placement(first.fallback, requested, allowed, baseline, saving=case.saving),
        *fallbacks.precision(first.fallback, first.precision, allowed, baseline, saving=case.saving),
        figures.outputs(first.outputs, first.precision),
    ]
    measurement, slower = first, None
    if first.fallback.verdict == "total":
        findings.append(Finding("latency", "skip", f"Speed and memory are not judged: they are not {requested}'s."))
    else:
        measurement = _for_budgets(device, case, looks)
        findings += [figures.budget(limit, case.budget.percentile) for limit in case.budget.limits(measurement)]
        if old_model:
            slower, compared = _against_old_model(looks, case, old_model)
            findings += compared
        elif baseline:
            slower, compared = _against_baseline(looks, case, baseline)
            findings += compared
        if case.original:
            findings.append(_against_original(device, case, case.original, first))

    if case.baseline and case.saving:
        findings.append(_save(device, case, case.baseline, looks, findings))
    elif case.baseline and not baseline:
        findings.append(Finding("baseline", "fail", f"There is no baseline at {case.baseline}.", (_NO_BASELINE,)))
    changed = changes(baseline.conditions, conditions(first, device.info, case.profile)) if baseline else []
    return CheckResult(case.name, case.profile.name, tuple(findings), measurement, slowdown=slower, changes=(*changed,))


def _read(case: Case, device: Device) -> Baseline | None:
    if case.baseline is None or case.saving or not case.baseline.exists():
        return None
    baseline = read_baseline(case.baseline)
    require_same_hardware(baseline, case.baseline, device.info)
    return baseline


def _replaced_model(case: Case, baseline: Baseline | None) -> Path | None:
    """Timing in turn cancels any change in the device, which for an unchanged model is all there is to find."""
    if case.baseline_model is None or baseline is None:
        return case.baseline_model
    unchanged = baseline.sha256 == sha256(case.model) or filecmp.cmp(case.model, case.baseline_model, shallow=False)
    return None if unchanged else case.baseline_model


def _for_budgets(device: Device, case: Case, looks: Looks) -> Measurement:
    """A short look can miss by bad luck, so a miss is measured again at length, and that figure stands."""
    first = looks[0][0]
    if all(limit.met or limit.key == "size_mb" for limit in case.budget.limits(first)):
        return first
    again = Looks(device, case, None, long_look(looks.options))[0][0]
    return again.model_copy(update={"fallback": first.fallback, "provider": first.provider, "outputs": first.outputs})


def _in_turn(looks: Looks, case: Case) -> Slowdown:
    return in_turn(((paces(old), paces(new)) for new, old in looks), case.tolerance.latency / 100)


def _against_old_model(looks: Looks, case: Case, old_model: Path) -> tuple[Slowdown, list[Finding]]:
    slower = _in_turn(looks, case)
    against = "the baseline model"
    old = looks[_single_stream(case)][1]
    return slower, [
        figures.latency(slower, case.tolerance.latency, f"{old_model.name}, timed in turn"),
        _memory(looks, old.peak_memory_mb, case, against),
        figures.size(looks[0][0].size_bytes, old.size_bytes, case.tolerance.size, against),
    ]


def _against_baseline(looks: Looks, case: Case, baseline: Baseline) -> tuple[Slowdown, list[Finding]]:
    tolerance = case.tolerance.latency
    slower = against_stored(baseline.looks_ms, (median(paces(now)) for now in looks.apart()), tolerance / 100)
    changed = baseline.sha256 != sha256(case.model)
    notes = ["The model has changed. `--baseline-model` times old and new in turn, which cancels noise."] * changed
    against = "the baseline"
    return slower, [
        figures.latency(slower, tolerance, against, tuple(notes)),
        *figures.crowding(slower, looks.taken[-1][0].latency_ms.p50, baseline.p50_ms, tolerance),
        _memory(looks, baseline.peak_memory_mb, case, against),
        figures.size(looks[0][0].size_bytes, baseline.size_bytes, case.tolerance.size, against),
    ]


def _memory(looks: Looks, before_mb: float, case: Case, against: str) -> Finding:
    start = _single_stream(case)
    finding = figures.memory(looks[start][0].peak_memory_mb, before_mb, case.tolerance.memory, against)
    if finding.status == "fail":
        return figures.memory(looks[start + 1][0].peak_memory_mb, before_mb, case.tolerance.memory, against)
    return finding


def _single_stream(case: Case) -> int:
    """The first look that ran one stream only. More take more memory, and a baseline's is that of one."""
    return 1 if case.budget.streams > 1 else 0


def _against_original(device: Device, case: Case, original: Path, first: Measurement) -> Finding:
    looks = Looks(device, case, original, timing_only(first_look(case)))
    return figures.against_original(_in_turn(looks, case), first.precision, original.name)


def _save(device: Device, case: Case, path: Path, looks: Looks, findings: list[Finding]) -> Finding:
    if any(finding.status == "fail" for finding in findings):
        return Finding("baseline", "skip", f"{path} was not written: a check that fails is no baseline.")
    first = looks[0][0]
    if looks.in_turn or _single_stream(case):
        looks = Looks(device, case, None, timing_only(looks.options))
    baseline = record(case.model, first, list(islice(looks.apart(), STORED_LOOKS)), device.info, case.profile)
    write_baseline(path, baseline)
    spread = max(baseline.looks_ms) / min(baseline.looks_ms) - 1
    if spread > case.tolerance.latency / 100:
        doubt = f"Its measurements differ by {spread:.0%}, which blunts later checks. Save it on a quieter device."
        return Finding("baseline", "warn", f"Saved to {path}.", (doubt,))
    return Finding("baseline", "pass", f"Saved to {path}.")
