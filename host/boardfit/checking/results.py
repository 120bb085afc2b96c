"""What a check found."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Literal

from boardfit.checking.slowdown import Slowdown
from boardfit.spec.measurement import Measurement
from boardfit_core.errors import BoardfitError

if TYPE_CHECKING:
    from boardfit.devices.rknn import Simulation

Status = Literal["pass", "warn", "skip", "fail"]


@dataclass(frozen=True)
class Finding:
    """The answer to one of the gate's questions. Only `fail` stops a build."""

    rule: str
    status: Status
    summary: str
    details: tuple[str, ...] = ()


@dataclass(frozen=True)
class CheckResult:
    model: str
    device: str
    findings: tuple[Finding, ...] = ()
    measurement: Measurement | None = None
    simulation: "Simulation | None" = None
    """In place of a measurement, where there is an RKNN converter but no board."""
    slowdown: Slowdown | None = None
    changes: tuple[str, ...] = ()
    """What differs on the device since the baseline."""
    error: BoardfitError | None = None
    """Why the check could not be made."""
    seconds: float = 0.0

    @property
    def failures(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.status == "fail")

    @property
    def passed(self) -> bool:
        return self.error is None and not self.failures

    @property
    def outcome(self) -> Literal["passed", "failed", "error"]:
        if self.error:
            return "error"
        return "passed" if self.passed else "failed"

    def to_json(self) -> dict[str, Any]:
        """The measurement as `bench --json` gives it, and the gate's fields beside it."""
        figures = (
            self.measurement.to_json(timings=False)
            if self.measurement
            else self.simulation and self.simulation.to_json()
        )
        error = self.error and {"fact": self.error.fact, "cause": self.error.cause, "remedy": self.error.remedy}
        return {
            "format": 1,
            "model": self.model,
            **(figures or {}),
            "name": self.model,
            "profile": self.device,
            "passed": self.passed,
            "outcome": self.outcome,
            "findings": [asdict(finding) for finding in self.findings],
            "slowdown": self.slowdown and asdict(self.slowdown),
            "changes": list(self.changes),
            "error": error,
        }
