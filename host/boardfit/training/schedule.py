"""How long a training lasts, and its learning rate along the way."""

from dataclasses import dataclass, field

from boardfit.spec.training import TrainingSettings

_WARM_UP = 0.05
_LEAST_WARM_UP_STEPS = 40
"""A training too short to mend what large steps break never reaches them."""


@dataclass(frozen=True)
class Schedule:
    """Training ends at `steps` or `seconds`, whichever comes first, with the learning rate at zero either way.

    `rate` multiplies the settings' learning rate. With `keeps_statistics`, BatchNorm's stay as they are.
    """

    settings: TrainingSettings = field(default_factory=TrainingSettings)
    steps: int | None = None
    seconds: float | None = None
    rate: float = 1.0
    keeps_statistics: bool = False

    def __post_init__(self) -> None:
        if self.steps is None and self.seconds is None:
            raise ValueError("A schedule needs steps, seconds or both.")

    def done(self, steps: int, seconds: float) -> float:
        """The share of the training that is behind us."""
        pairs = ((steps, self.steps), (seconds, self.seconds))
        return max(used / limit if limit > 0 else 1.0 for used, limit in pairs if limit is not None)

    def rate_at(self, done: float, steps: int) -> float:
        warmed = min(done / _WARM_UP, steps / _LEAST_WARM_UP_STEPS)
        return self.rate * max(0.0, min(0.1 + 0.9 * warmed, (1 - done) / (1 - _WARM_UP)))
