"""Where a model's work really ran: the evidence that a runtime gives, and the verdict drawn from it."""

from dataclasses import dataclass
from typing import Literal

CPU = "CPUExecutionProvider"

Source = Literal["profile", "board", "converter", "none"]
"""ONNX Runtime's profile; the per-layer log of an RKNN board; the host's RKNN converter, whose costs are estimates."""

Verdict = Literal["none", "benign", "partial", "total", "unknown"]
Cause = Literal["not_loaded", "swapped", "unsupported", "shape_arithmetic", "no_evidence"]


@dataclass(frozen=True)
class Kernel:
    """One step of one inference, as the runtime reports it. A compiled subgraph is one kernel."""

    name: str
    op: str
    provider: str
    cost: float = 0.0
    """Time or cycles, in any unit that all the kernels share."""
    input_type: str = ""
    """The first input's element type in lower case, such as `float`, `float16`, `uint8` or `int64`."""
    output_type: str = ""
    output_elements: int | None = None


@dataclass(frozen=True)
class Evidence:
    requested: str
    """The provider on which the model should run."""
    loaded: tuple[str, ...]
    """The session's providers once it was built."""
    after: tuple[str, ...]
    """The session's providers after the last timed inference."""
    kernels: tuple[Kernel, ...] = ()
    """In the order in which they ran."""
    source: Source = "none"
    log: str = ""
    """What the runtime wrote, warned or raised while it loaded and ran, its native standard error included."""


@dataclass(frozen=True)
class FallenNode:
    """A node that ran on another provider than the one asked for, or in float where the file says INT8."""

    name: str
    op: str
    provider: str
    time_share: float | None
    harmless: bool = False
    """It only computes shapes, which runtimes keep on the CPU on purpose."""
    remedy: str = ""


@dataclass(frozen=True)
class IntegerUse:
    """How the convolutions and matrix products that the file marks as INT8 really ran."""

    marked: int
    integer_kernels: int
    nodes: tuple[FallenNode, ...] = ()
    """Those that ran in float. Layers that the file itself keeps in float are not among them."""
    time_share: float | None = 0.0
    hidden: int = 0
    """Those inside a compiled subgraph, whose arithmetic the runtime does not show."""


@dataclass(frozen=True)
class Fallback:
    verdict: Verdict
    time_share: float | None = 0.0
    """The share of the time spent off the requested provider, from 0 to 1; None where the evidence has no times."""
    nodes: tuple[FallenNode, ...] = ()
    cause: Cause | None = None
    reason: str = ""
    """The loader's own words, where the provider did not load or was swapped."""
    partitions: int | None = None
    """The stretches of the graph that ran on the requested provider."""
    copies: int | None = None
    """The copies between providers in one inference."""
    source: Source = "none"
    int8: IntegerUse | None = None
    """None unless the file has INT8 layers and there is evidence of how they ran."""

    @property
    def fell_back(self) -> bool:
        """Whether real work ran elsewhere, so that the timings are not the requested provider's."""
        return self.verdict in ("partial", "total")
