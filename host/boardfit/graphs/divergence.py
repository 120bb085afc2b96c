"""Where two models part: the error at each layer, and how much of it that layer added."""

import math
from dataclasses import asdict, dataclass
from typing import Any

from boardfit.graphs.agreement import Difference
from boardfit.graphs.names import spoken
from boardfit.spec.recipes import Precision

FORMAT = 1

TOLERANCES: dict[Precision, float] = {"fp32": 1e-4, "fp16": 1e-2, "int8": 0.1}
"""The relative error that rounding alone may leave at a layer. For INT8 it is a signal 20 dB above the noise."""


@dataclass(frozen=True)
class LayerError:
    module: str
    node: str
    op: str
    tensor: str
    error: float
    """The norm of the difference over the norm of the reference, on the sample where that is largest."""
    added: float
    """The same, when the layer is fed the reference's own values: what it adds, apart from what it was handed."""
    max_abs: float
    mismatch: str = ""

    def __str__(self) -> str:
        return f"{spoken(self.module)} ({self.op})"


@dataclass(frozen=True)
class Divergence:
    layers: tuple[LayerError, ...]
    """In the order in which they run."""
    outputs: Difference
    tolerance: float
    samples: int
    unmatched: tuple[str, ...] = ()
    """Modules or nodes of the reference that have no counterpart to compare with."""

    @property
    def first(self) -> LayerError | None:
        """The first layer whose error is over the tolerance."""
        return next((layer for layer in self.layers if layer.error > self.tolerance), None)

    @property
    def worst(self) -> tuple[LayerError, ...]:
        """The three layers that add the most error."""
        return tuple(sorted((layer for layer in self.layers if layer.added), key=lambda layer: -layer.added)[:3])

    def __str__(self) -> str:
        if first := self.first:
            by = f": {first.mismatch}" if first.mismatch else f", by {first.error:.2g}"
            lines = [f"The first layer that parts is {first}{by}."]
        else:
            lines = [f"None of the {len(self.layers)} layers compared differs by more than {self.tolerance:g}."]
        if self.worst and first:
            lines.append(f"The most error is added by {', '.join(f'{each} {each.added:.2g}' for each in self.worst)}.")
        return "\n".join(lines)

    def to_json(self) -> dict[str, Any]:
        """An error that could not be computed is null, with its reason under `mismatch`."""

        def finite(record: Any) -> dict[str, Any]:
            return {key: None if value == math.inf else value for key, value in asdict(record).items()}

        return {
            "format": FORMAT,
            "samples": self.samples,
            "tolerance": self.tolerance,
            "outputs": finite(self.outputs),
            "first": finite(self.first) if self.first else None,
            "worst": [finite(layer) for layer in self.worst],
            "layers": [finite(layer) for layer in self.layers],
            "unmatched": list(self.unmatched),
        }
