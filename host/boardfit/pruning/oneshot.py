"""`boardfit.prune`: trace, rank, cut and refit in one call."""

from collections.abc import Iterable, Sequence
from itertools import tee
from typing import Any, Literal

from torch import Tensor, nn

from boardfit.models.batches import as_batches
from boardfit.pruning.cutting import Pruned, cut
from boardfit.pruning.ladder import Shape, ladder
from boardfit.pruning.ranking import Ranking, rank
from boardfit.pruning.refitting import refit
from boardfit.pruning.statistics import Loss
from boardfit.pruning.tracing import trace
from boardfit.spec.events import Caution, emit
from boardfit.spec.pruning import PruningSettings
from boardfit.spec.settings import parse
from boardfit_core.errors import InputError

NEAR_ENOUGH = 0.03


def prune(
    model: nn.Module,
    example: Tensor | Sequence[Tensor],
    ratio: float,
    data: Iterable[Any] | None = None,
    *,
    criterion: Literal["loss", "gamma", "norm"] = "loss",
    protect: Sequence[str] = (),
    multiple: int | None = None,
    blocks: bool = False,
    loss: Loss | None = None,
    images: int = 512,
) -> Pruned:
    """A smaller copy of `model`, with the share `ratio` of its prunable channels removed.

    With `data`, any loader with or without labels, channels are ranked by what they are worth to the outputs, and
    the result is refitted to the original on `images` of them. Widths are multiples of `multiple`; unless it is given,
    of 8, or of 4, 2 or 1 in a model too narrow for that. With `blocks`, whole residual blocks may go too.
    """
    if not isinstance(ratio, int | float) or not 0 < ratio < 1:
        raise InputError(f"`ratio` is {ratio!r}.", remedy="Give the share of channels to remove, such as 0.4.")
    if not isinstance(model, nn.Module):
        raise InputError(f"The model is {type(model).__name__}.", remedy="Give the torch.nn.Module itself.")
    given = {"criterion": criterion, "blocks": blocks, "refit_images": images, "ranking_images": max(1, images // 2)}
    settings = parse(PruningSettings, given, origin="The call to `prune`")
    graph = trace(model, example, protect)
    for_ranking, for_refit = (None, None) if data is None else tee(as_batches(data))
    ranking = rank(model, graph, for_ranking, loss, settings)
    pruned = cut(model, ranking, _nearest(ranking, ratio, multiple))
    return pruned if for_refit is None else refit(pruned, model, for_refit, images=settings.refit_images)


def _nearest(ranking: Ranking, ratio: float, multiple: int | None) -> Shape:
    best = None
    for step in (8, 4, 2, 1) if multiple is None else (multiple,):
        shapes = ladder(ranking, multiple=step)[1:]
        best = min([*([best] if best else []), *shapes], key=lambda shape: abs(shape.ratio - ratio), default=None)
        if best and abs(best.ratio - ratio) <= NEAR_ENOUGH:
            return best
    if best is None:
        narrow = [f"{', '.join(group.layers)}: too narrow for a multiple of {multiple}" for group in ranking.orders]
        raise InputError(
            "Nothing can be cut from this model.",
            cause="\n".join([*narrow, *map(str, ranking.skipped)][:10]) or "Its only channels are inputs and outputs.",
            remedy="Pruning needs channels that one layer makes and another reads. Protect less, or lower `multiple`.",
        )
    emit(
        Caution(f"Removed {best.ratio:.0%} of the prunable channels, the nearest to {ratio:.0%} that the widths allow.")
    )
    return best
