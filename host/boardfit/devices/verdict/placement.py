"""From a runtime's evidence to the verdict on where the model ran."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from boardfit.devices.verdict.loader import loader_reason, swapped_inside
from boardfit.devices.verdict.precision import integer_use
from boardfit.devices.verdict.remedies import node_remedy
from boardfit.devices.verdict.roles import Roles, read_roles
from boardfit.spec.fallback import CPU, Evidence, Fallback, FallenNode, Kernel

_COPIES = frozenset({"MemcpyToHost", "MemcpyFromHost"})
_REORDERS = frozenset({"ReorderInput", "ReorderOutput"})
# RKNN lists the model's inputs and outputs as layers, always on the CPU.
_PORTS = frozenset({"InputOperator", "OutputOperator"})
# Their time is that of the kernels in their bodies, which are listed too.
_CONTROL_FLOW = frozenset({"If", "Loop", "Scan"})
_VIEWS = frozenset({"Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"})
_INDEX_ARITHMETIC = _VIEWS | {"Add", "Cast", "Concat", "Div", "Gather", "Mod", "Mul", "Slice", "Split", "Sub", "Where"}
_LONGEST_SHAPE = 16
_NEGLIGIBLE_SHARE = 0.1


def judge(evidence: Evidence, model: Path | None = None) -> Fallback:
    """The verdict. `model` is the ONNX file behind the evidence, without which INT8 layers go unjudged."""
    kernels = [
        replace(kernel, cost=0.0) if kernel.op in _CONTROL_FLOW else kernel
        for kernel in evidence.kernels
        if kernel.op not in _PORTS
    ]
    roles = read_roles(model) if kernels and model and model.suffix.lower() != ".rknn" else Roles()
    placed = _placement(kernels, evidence, roles)

    if evidence.requested not in evidence.loaded:
        return replace(placed, verdict="total", time_share=1.0, cause="not_loaded", reason=loader_reason(evidence.log))
    if evidence.requested not in evidence.after or swapped_inside(evidence.log):
        return replace(placed, verdict="total", time_share=1.0, cause="swapped", reason=loader_reason(evidence.log))
    return placed


def _placement(kernels: Sequence[Kernel], evidence: Evidence, roles: Roles) -> Fallback:
    requested = evidence.requested
    if not kernels:
        if requested == CPU:
            return Fallback("none")
        return Fallback("unknown", time_share=None, cause="no_evidence")

    steps = [kernel for kernel in kernels if kernel.op not in _COPIES]
    total = sum(kernel.cost for kernel in kernels)
    # RKNN's converter estimates cycles for the NPU's layers only, so a share of them would show the CPU's as free.
    timed = total > 0 and (evidence.source != "converter" or all(step.provider == requested for step in steps))

    def share(cost: float) -> float | None:
        return round(cost / total, 4) if timed else None

    on_target = [index for index, step in enumerate(steps) if step.provider == requested]
    loaded = requested in evidence.loaded and requested in evidence.after
    # RKNN adds Reshape layers of its own to leave the NPU's layout, which no change to the model removes.
    reshaping = share(sum(step.cost for step in steps if step.op == "Reshape" and step.provider != requested))
    free_reshapes = evidence.source != "profile" and (reshaping or 0) <= _NEGLIGIBLE_SHARE
    nodes, work = [], []
    for index, step in enumerate(steps):
        harmless = False
        if step.provider != requested:
            at_edge = bool(on_target) and not on_target[0] < index < on_target[-1]
            only_a_view = (at_edge and step.op in _VIEWS) or (free_reshapes and step.op == "Reshape")
            harmless = only_a_view or _shapes_only(step, roles)
            remedy = node_remedy(step.op, requested) if loaded and not harmless else ""
            role = roles.of(step.name)
            name = role.name if role else step.name
            nodes.append(FallenNode(name, step.op, step.provider, share(step.cost), harmless, remedy))
        if not harmless:
            work.append(step.provider == requested)

    # The CPU provider's own changes of layout come and go with the nodes they serve. They cost time, but name nothing.
    if any(not node.harmless and node.op not in _REORDERS for node in nodes):
        nodes = [node for node in nodes if node.op not in _REORDERS]

    fallback = Fallback(
        "none",
        time_share=share(sum(step.cost for step in steps if step.provider != requested)) if nodes else 0.0,
        nodes=tuple(nodes),
        partitions=sum(here for here, _ in groupby(work)),
        # A provider that keeps its tensors in the host's memory shows no copy kernels: each hand-over counts as one.
        copies=len(kernels) - len(steps) or max(sum(1 for _ in groupby(work)) - 1, 0),
        source=evidence.source,
        int8=integer_use(steps, roles, share),
    )
    if not all(work):
        return replace(fallback, verdict="partial" if on_target else "total", cause="unsupported")
    return replace(fallback, verdict="benign", cause="shape_arithmetic") if nodes else fallback


def _shapes_only(kernel: Kernel, roles: Roles) -> bool:
    if kernel.op in ("Shape", "Size"):
        return True
    small = kernel.output_elements is not None and kernel.output_elements <= _LONGEST_SHAPE
    if role := roles.of(kernel.name):
        # A whole tensor built from a shape, such as a grid of anchors, is work like any other.
        return role.shape_only and (small or kernel.output_elements is None)
    return small and kernel.op in _INDEX_ARITHMETIC and kernel.input_type == kernel.output_type == "int64"
