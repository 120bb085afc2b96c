"""The gate's rules on where a model ran and in which precision."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from boardfit.checking.baseline import Baseline
from boardfit.checking.results import Finding
from boardfit.devices.verdict import describe, describe_int8, provider_name, unaccepted
from boardfit.devices.verdict.remedies import loading_remedy
from boardfit.spec.fallback import CPU, Fallback, FallenNode

_NODES_LISTED = 10


def placement(
    fallback: Fallback, requested: str, allowed: Sequence[str], baseline: Baseline | None, *, saving: bool
) -> Finding:
    """Saving a baseline accepts fallen nodes, but never a provider that does none of the work."""
    summary = describe(fallback, requested)
    if fallback.cause in ("not_loaded", "swapped"):
        said = [f"The runtime said: {fallback.reason}"] * bool(fallback.reason)
        lost = ["It did load when the baseline was saved."] * bool(baseline and baseline.provider == requested)
        remedy = [loading_remedy(requested)] * (fallback.cause == "not_loaded")
        return Finding("placement", "fail", summary, (*said, *lost, *remedy))
    if baseline and baseline.provider not in (requested, CPU):
        lost_one = f"The baseline ran on {baseline.provider}, and the profile now asks for {requested}."
        return Finding("placement", "fail", lost_one, ("If that is meant, save the baseline again.",))
    if fallback.verdict == "unknown":
        if saving or (baseline and baseline.verdict == "unknown"):
            return Finding("placement", "warn", summary, ("The baseline accepts that.",))
        return Finding("placement", "fail", summary, ("A fallback cannot be ruled out, so this does not pass.",))
    if not fallback.fell_back:
        return Finding("placement", "pass", summary)
    if fallback.verdict == "total":
        return Finding("placement", "fail", summary, _listed(_work(fallback.nodes)))
    accepted = [node.as_node() for node in baseline.fallen] if baseline else None
    return _judge_nodes("placement", summary, _work(fallback.nodes), allowed, accepted, saving=saving)


def precision(
    fallback: Fallback, of_file: str, allowed: Sequence[str], baseline: Baseline | None, *, saving: bool
) -> list[Finding]:
    use = fallback.int8
    if use is None:
        unseen = of_file == "int8" and fallback.source == "none"
        return [Finding("precision", "warn", "There is no evidence of how the INT8 layers ran.")] * unseen
    summary = describe_int8(use)
    if use.nodes:
        accepted = [node.as_node() for node in baseline.in_float] if baseline else None
        return [_judge_nodes("precision", summary, use.nodes, allowed, accepted, saving=saving)]
    if use.hidden:
        return [Finding("precision", "skip", summary, ("Give the FP32 file as `--original` to compare their speed.",))]
    return [Finding("precision", "pass", summary)]


def _judge_nodes(
    rule: str,
    summary: str,
    nodes: Sequence[FallenNode],
    allowed: Sequence[str],
    accepted: Sequence[FallenNode] | None,
    *,
    saving: bool,
) -> Finding:
    forbidden = [node for node in nodes if not _is_allowed(node, allowed)]
    if not forbidden:
        return Finding(rule, "pass", summary, ("The profile allows this.",))
    if saving:
        return Finding(rule, "warn", summary, ("Saving the baseline accepts these:", *_listed(forbidden)))
    if accepted is None:
        return Finding(rule, "fail", summary, _listed(forbidden))
    if new := unaccepted(accepted, forbidden):
        return Finding(rule, "fail", summary, ("New since the baseline:", *_listed(new)))
    return Finding(rule, "pass", summary, ("The baseline accepts this.",))


def _is_allowed(node: FallenNode, patterns: Sequence[str]) -> bool:
    # A name such as `blocks[0]` is no pattern for itself.
    return any(text == pattern or fnmatchcase(text, pattern) for pattern in patterns for text in (node.name, node.op))


def _work(nodes: Sequence[FallenNode]) -> list[FallenNode]:
    return [node for node in nodes if not node.harmless]


def _listed(nodes: Sequence[FallenNode]) -> tuple[str, ...]:
    """The costliest nodes, then each remedy once."""
    ordered = sorted(nodes, key=lambda node: -(node.time_share or 0))
    lines = [
        f"{node.name} ({node.op}) on {provider_name(node.provider)}"
        + ("" if node.time_share is None else f", {node.time_share:.1%} of the time")
        for node in ordered[:_NODES_LISTED]
    ]
    if len(ordered) > _NODES_LISTED:
        lines.append(f"... and {len(ordered) - _NODES_LISTED} more, all listed by `--json`")
    remedies = dict.fromkeys(f"{node.op}: {node.remedy}" for node in ordered if node.remedy)
    return (*lines, *remedies)
