"""What users can set about pruning, and the stored record of what was cut."""

from typing import Literal

from pydantic import Field

from boardfit.spec.settings import Settings


class PruningSettings(Settings):
    criterion: Literal["loss", "gamma", "norm"] = "loss"
    """`loss` estimates what each channel is worth from data, and falls back to `norm` where there is none."""
    protect: tuple[str, ...] = ()
    """Patterns of module names, such as `layer4.*`, whose output channels and blocks all stay."""
    blocks: bool = True
    """Whether whole residual blocks may go, under the `loss` criterion."""
    ranking_images: int = Field(default=256, ge=1, le=100_000)
    refit_images: int = Field(default=512, ge=0, le=100_000)


class Resize(Settings):
    """A width written into a module's `forward`, and what it has become.

    It applies to the `nth` call of this kind, in that `forward`, that asks for `written` of a tensor with `rank` axes.
    """

    kind: Literal["reshape", "split", "slice"]
    rank: int
    axis: int
    written: tuple[int, ...]
    """A reshape's size along `axis`, a split's sections, or a slice's start and stop."""
    nth: int
    sizes: tuple[int, ...]
    """What takes the place of `written`."""


class PruningPlan(Settings):
    """Everything that turns a freshly built model into the pruned one's structure, under PyTorch's names."""

    format: Literal[1] = 1
    kept: dict[str, dict[int, tuple[int, ...]]] = Field(default_factory=dict)
    """For each parameter or buffer that shrank, the indices kept along each axis.

    Along a grouped convolution's axis 1 they count all its input channels, since each group keeps its own.
    """
    removed_blocks: tuple[str, ...] = ()
    added_biases: tuple[str, ...] = ()
    """Layers that had no bias, and were given one to hold the mean of what was cut."""
    resizes: dict[str, tuple[Resize, ...]] = Field(default_factory=dict)

    def then(self, later: "PruningPlan") -> "PruningPlan":
        """The one plan that does this and then `later`."""
        kept = {name: dict(axes) for name, axes in self.kept.items()}
        for name, axes in later.kept.items():
            earlier = kept.setdefault(name, {})
            for axis, indices in axes.items():
                earlier[axis] = tuple(earlier[axis][i] for i in indices) if axis in earlier else indices
        gone = tuple(f"{block}." for block in later.removed_blocks)
        # An added bias is made at its layer's final width, so there is nothing of it to slice.
        added = {f"{layer}.bias" for layer in self.added_biases}
        return PruningPlan(
            kept={name: axes for name, axes in kept.items() if not name.startswith(gone) and name not in added},
            removed_blocks=(*(b for b in self.removed_blocks if not b.startswith(gone)), *later.removed_blocks),
            added_biases=tuple(n for n in self.added_biases + later.added_biases if not f"{n}.".startswith(gone)),
            resizes=later.resizes,
        )
