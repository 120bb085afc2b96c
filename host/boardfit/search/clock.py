"""The job's `minutes`, shared out."""

import math
from dataclasses import dataclass

from boardfit.runs import RunFolder


@dataclass(frozen=True)
class Clock:
    run: RunFolder
    minutes: float | None

    @property
    def total_s(self) -> float:
        return math.inf if self.minutes is None else 60 * self.minutes

    @property
    def left_s(self) -> float:
        return self.total_s - self.run.elapsed_s

    def allot(self, key: str, share: float, reserve_s: float) -> float | None:
        """`share` of the time that is left beyond `reserve_s`, or None without a limit. A resumed run gets the same."""
        if self.minutes is None:
            return None
        return self.run.remember(f"{key}/seconds", float, lambda: share * max(0.0, self.left_s - reserve_s))

    def allows(self, key: str, seconds: float) -> bool:
        """Whether that much time is left. A resumed run gets the same answer, and so takes the same path."""
        return self.run.remember(f"{key}/in-time", bool, lambda: self.left_s > seconds)
