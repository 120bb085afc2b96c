"""What the worker needs of a runtime."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, Sequence

import numpy as np

from boardfit_core import wire

Inference = Callable[[], Sequence[Any]]
"""Runs the model once on inputs that are already chosen, with the copies to and from the accelerator."""


@dataclass(frozen=True)
class Setup:
    model: Path
    target: wire.Target
    """Its `threads` is never zero here, and the process is already pinned to its `cores`."""
    engine_folder: Path
    """Kept between measurements; keyed by the model's content, the target, the hardware and the software."""
    shared_folder: Path
    """The same, but for every model. Neither folder exists until a runtime makes it."""


class Runtime(ABC):
    """One loaded model, in a worker process of its own.

    The worker's working folder is scratch, and all that it prints goes to the file `LOG`. A method that fails raises;
    a `BoardfitError` keeps its wording.
    """

    LOG = Path("worker.log")

    engine_cached = False

    @classmethod
    @abstractmethod
    def probe(cls) -> wire.RuntimeInfo:
        """Import the vendor's library and say what it is."""

    @classmethod
    def trial(cls, target: wire.Target) -> None:
        """Raise unless the target's first provider really runs something. By default, a probe is proof enough."""
        cls.probe()

    @abstractmethod
    def __init__(self, setup: Setup) -> None:
        """Load the model."""

    @abstractmethod
    def bind(self, inputs: Sequence[np.ndarray]) -> Inference:
        """Do all that is not inference, such as changing the layout, so that it stays out of the timings."""

    def bind_streams(self, inputs: Sequence[np.ndarray], count: int) -> list[Inference]:
        """One inference for each of `count` threads that run at once."""
        return [self.bind(inputs) for _ in range(count)]

    @abstractmethod
    def providers(self) -> list[str]:
        """The providers in use just now, the preferred one first."""

    @abstractmethod
    def placement(self, inputs: Sequence[np.ndarray]) -> wire.Placement:
        """Where each node runs. This is the last call, so it may unload the timed model and load a profiled one."""

    def accelerator_bytes(self) -> int | None:
        """Memory held outside the process's resident set, or None where that cannot be counted."""
        return None
