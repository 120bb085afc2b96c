"""Where two models part: the error at each layer, and how much of it that layer added."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from boardfit.graphs.agreement import Difference
from boardfit.graphs.names import spoken
from boardfit.graphs.summary import Layer
from boardfit.spec.recipes import Precision

FORMAT = 1

TOLERANCES: dict[Precision, float] = {"fp32": 1e-4, "fp16": 1e-2, "int8": 0.1}
"""The relative error that rounding alone may leave at a layer. For INT8 it is a signal 20 dB above the noise."""


@dataclass(frozen=True)
class Reading:
    """One tensor of the graph, held against its counterpart."""

    module: str
    tensor: str
    difference: Difference


@dataclass(frozen=True)
class LayerError:
    module: str
    node: str
    op: str
    tensor: str
    error: float
    """The norm of the difference over the norm of the reference, on the sample where that is largest."""
    added: float
    """What is left of `error` once the error of the layer's inputs is taken out, as independent noise."""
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


def attribute(graph: Sequence[Layer], readings: Iterable[Reading]) -> tuple[LayerError, ...]:
    """Follow the error through `graph`, so that a layer is not blamed for what it was handed.

    A tensor may be read more than once, as the output of a module and then of the block that ends with it. The later
    reading is kept only if it adds something.
    """
    by_tensor: defaultdict[str, list[Reading]] = defaultdict(list)
    for reading in readings:
        by_tensor[reading.tensor].append(reading)
    carried: dict[str, float] = {}
    errors = []
    for layer in graph:
        for tensor in layer.outputs:
            handed = max((carried.get(name, 0.0) for name in layer.inputs), default=0.0)
            for index, reading in enumerate(by_tensor[tensor]):
                found = reading.difference
                added = math.sqrt(found.relative**2 - handed**2) if found.relative > handed else 0.0
                if added or not index:
                    figures = found.relative, added, found.max_abs, found.mismatch
                    errors.append(LayerError(reading.module, layer.name, layer.op, tensor, *figures))
                    handed = found.relative
            carried[tensor] = handed
    return tuple(errors)
