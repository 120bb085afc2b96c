"""A verdict in one sentence."""

from collections import Counter
from collections.abc import Sequence

from boardfit.spec.fallback import Fallback, FallenNode, IntegerUse

_OPS_NAMED = 4


def provider_name(provider: str) -> str:
    return provider.removesuffix("ExecutionProvider").replace("Tensorrt", "TensorRT")


def describe(fallback: Fallback, requested: str) -> str:
    target = provider_name(requested)
    work = [node for node in fallback.nodes if not node.harmless]
    elsewhere = " and ".join(dict.fromkeys(provider_name(node.provider) for node in work)) or "another provider"
    if fallback.cause == "not_loaded":
        return f"{requested} did not load, so the model ran on {elsewhere}."
    if fallback.cause == "swapped":
        return f"{requested} loaded, but the runtime swapped it out while the model ran."
    if fallback.verdict == "unknown":
        return f"The runtime gave no evidence that the model ran on {target}."
    if fallback.verdict == "none":
        sentence = f"Every node ran on {target}"
    elif fallback.verdict == "benign":
        sentence = (
            f"All the work ran on {target}, with {_count(len(fallback.nodes), 'node')} of shape arithmetic off it"
        )
    elif fallback.verdict == "total":
        sentence = f"{target} loaded but took no node, so the model ran on {elsewhere}"
    else:
        sentence = (
            f"{_count(len(work), 'node')} ({_operators(work)}) ran on {elsewhere} instead of {target}"
            f"{_share(fallback.time_share)}, leaving {_count(fallback.partitions or 0, 'partition')} "
            f"and {_count(fallback.copies or 0, 'copy', 'copies')}"
        )
    if fallback.source == "converter":
        return f"{sentence} (read from the host's RKNN converter, not from the board)."
    return f"{sentence}."


def describe_int8(use: IntegerUse) -> str:
    layers = _count(use.marked, "INT8 layer")
    if use.nodes:
        return f"{len(use.nodes)} of {layers} ({_operators(use.nodes)}) ran in float{_share(use.time_share)}."
    if use.hidden:
        return f"{use.hidden} of {layers} ran inside a compiled subgraph, whose arithmetic the runtime does not show."
    return f"{layers} ran as {_count(use.integer_kernels, 'integer kernel')}."


def _operators(nodes: Sequence[FallenNode]) -> str:
    counts = Counter(node.op for node in nodes).most_common()
    named = [op if count == 1 or len(counts) == 1 else f"{count} {op}" for op, count in counts[:_OPS_NAMED]]
    return ", ".join(named + ["..."] * (len(counts) > _OPS_NAMED))


def _share(share: float | None) -> str:
    return "" if share is None else f", for {share:.1%} of the time"


def _count(number: int, one: str, many: str = "") -> str:
    return f"{number} {one if number == 1 else many or one + 's'}"
