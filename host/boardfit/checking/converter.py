"""Checking for an RKNN target with no board at hand: the converter's placement and its simulator's outputs."""

from boardfit import graphs
from boardfit.checking import fallbacks, figures
from boardfit.checking.cases import Case
from boardfit.checking.results import CheckResult, Finding
from boardfit.devices import rknn
from boardfit.spec.budget import Limit
from boardfit_core.errors import DeviceError

_NOT_TIMED = "No board was named, so nothing was timed. Give `--ssh USER@HOST` to check on one."


def check_converted(case: Case) -> CheckResult:
    budget = case.budget
    if case.baseline or case.baseline_model or case.original or budget.latency_ms or budget.fps or budget.memory_mb:
        raise DeviceError(
            f"This check needs a board, and the profile {case.profile.name} names none.",
            cause="Baselines, and budgets for speed or memory, cannot be judged by the converter.",
            remedy="Give `--ssh USER@HOST`, or put `ssh:` in the profile.",
        )
    ports = () if case.model.suffix.lower() == ".rknn" else graphs.inspect(case.model).inputs
    simulation = rknn.simulate(case.profile, case.model, case.inputs.read(ports) if ports else None)
    fallback, allowed = simulation.fallback, case.profile.allow_fallback
    findings = [
        fallbacks.placement(fallback, case.profile.providers[0], allowed, None, saving=False),
        *fallbacks.precision(fallback, simulation.precision, allowed, None, saving=False),
        figures.outputs(simulation.outputs, simulation.precision, whose="simulator's"),
        Finding("latency", "warn", _NOT_TIMED),
    ]
    if budget.size_mb:
        size = Limit("size_mb", budget.size_mb, simulation.size_bytes / 1e6, " MB")
        findings.append(figures.budget(size, budget.percentile))
    return CheckResult(case.name, case.profile.name, tuple(findings), simulation=simulation)
