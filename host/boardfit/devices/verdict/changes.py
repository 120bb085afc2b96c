"""Which fallen nodes are new, when an earlier fallback has been accepted."""

from collections import Counter
from collections.abc import Iterable

from boardfit.spec.fallback import Fallback, FallenNode


def newly_fallen(before: Fallback, after: Fallback) -> tuple[FallenNode, ...]:
    """The nodes of `after` that do real work on another provider, or in float, and did not in `before`."""
    nodes = unaccepted(before.nodes, after.nodes) + unaccepted(_in_float(before), _in_float(after))
    if not nodes and after.verdict in ("total", "unknown") and after.verdict != before.verdict:
        # A provider swapped while running, or evidence that went missing, names no node.
        return (FallenNode("the whole model", "", "", after.time_share),)
    return nodes


def unaccepted(accepted: Iterable[FallenNode], fallen: Iterable[FallenNode]) -> tuple[FallenNode, ...]:
    """Exporters renumber nodes, so an accepted node that is gone vouches for one other of its operator and provider."""
    spare = Counter((node.name, node.op, node.provider) for node in accepted if not node.harmless)
    strangers = []
    for node in fallen:
        if not node.harmless and not _take(spare, (node.name, node.op, node.provider)):
            strangers.append(node)
    renamed: Counter[tuple[str, ...]] = Counter(key[1:] for key in spare.elements())
    return tuple(node for node in strangers if not _take(renamed, (node.op, node.provider)))


def _take(stock: Counter, key: tuple[str, ...]) -> bool:
    if stock[key] < 1:
        return False
    stock[key] -= 1
    return True


def _in_float(fallback: Fallback) -> tuple[FallenNode, ...]:
    return fallback.int8.nodes if fallback.int8 else ()
