"""Finding the boundaries between a network's stages, and reading the features there."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import torch
from torch import nn

from boardfit.models import Detector

MAX_BOUNDARIES = 4
_MAX_STRIDE = 32
"""A feature pyramid goes coarser, with too few positions to learn much from."""


@dataclass(frozen=True)
class Tap:
    """A module whose output is a feature map, or a sequence of tokens."""

    name: str
    shape: tuple[int, ...]
    channels_last: bool

    @property
    def extent(self) -> tuple[int, ...]:
        return self.shape[1:-1] if self.channels_last else self.shape[2:]

    def as_map(self, output: torch.Tensor) -> torch.Tensor:
        """The output as batch, channels, height, width. Tokens make one row."""
        if output.ndim == 3:
            output = output.unsqueeze(1)
        return output.permute(0, 3, 1, 2) if self.channels_last else output


@contextmanager
def recording(model: nn.Module, names: Iterable[str], record: Callable[[str, object], None]) -> Iterator[None]:
    with ExitStack() as stack:
        for name in names:
            hook = model.get_submodule(name).register_forward_hook(lambda _, __, out, name=name: record(name, out))
            stack.callback(hook.remove)
        yield


def taps(model: nn.Module, inputs: tuple[torch.Tensor, ...]) -> list[Tap]:
    """The inner modules that run once and give features, in the order that they finish."""
    image = inputs[0]
    found: list[Tap] = []
    calls: Counter[str] = Counter()

    def is_map(height: int, width: int) -> bool:
        same_aspect = abs(height * image.shape[-1] - width * image.shape[-2]) <= max(image.shape[-2:])
        return same_aspect and max(2, image.shape[-2] // _MAX_STRIDE) <= height < image.shape[-2]

    def record(name: str, output: object) -> None:
        calls[name] += 1
        if (
            not isinstance(output, torch.Tensor)
            or not output.is_floating_point()
            or output.shape[:1] != image.shape[:1]
        ):
            return
        if output.ndim == 4 and is_map(*output.shape[2:]):
            found.append(Tap(name, tuple(output.shape), channels_last=False))
        elif output.ndim == 3 or (output.ndim == 4 and is_map(*output.shape[1:3])):
            found.append(Tap(name, tuple(output.shape), channels_last=True))

    modes = [(module, module.training) for module in model.modules()]
    # A head's maps are outputs. Those of a level that sees no objects hardly vary, and would teach only noise.
    head = set(model.get_submodule(model.head_name).modules()) if isinstance(model, Detector) else set()
    names = [name for name, module in model.named_modules() if name and module not in head]
    with torch.no_grad(), recording(model, names, record):
        model.eval()(*inputs)
    for module, training in modes:
        module.training = training
    return [tap for tap in found if calls[tap.name] == 1]


def boundaries(model: nn.Module, found: list[Tap]) -> list[Tap]:
    """The last features at each of the four coarsest resolutions.

    A transformer that keeps one resolution gives four of its blocks instead, evenly spaced.
    """
    last_at = {tap.extent: tap for tap in found if len(tap.shape) == 4}
    if len(last_at) > 1:
        return sorted(last_at.values(), key=lambda tap: tap.extent, reverse=True)[-MAX_BOUNDARIES:]
    stacks: dict[str, list[Tap]] = {}
    for tap in found:
        parent = tap.name.rpartition(".")[0]
        if isinstance(model.get_submodule(parent), nn.Sequential | nn.ModuleList):
            stacks.setdefault(parent, []).append(tap)
    blocks = max(stacks.values(), key=len, default=found[-1:])
    return blocks[:: -max(1, len(blocks) // MAX_BOUNDARIES)][:MAX_BOUNDARIES][::-1]


def pairs(
    student: nn.Module, student_taps: list[Tap], teacher: nn.Module, teacher_taps: list[Tap]
) -> list[tuple[Tap, Tap]]:
    """Match boundaries: by name for a pruned copy of the teacher, else in order from the output back."""
    wanted = boundaries(teacher, teacher_taps)
    named = {tap.name: tap for tap in student_taps}
    if type(student) is type(teacher) and all(tap.name in named for tap in wanted):
        ours = [named[tap.name] for tap in wanted]
        if [tap.extent for tap in ours] == [tap.extent for tap in wanted]:
            return list(zip(ours, wanted, strict=True))
    matched = zip(reversed(boundaries(student, student_taps)), reversed(wanted), strict=False)
    return [(ours, theirs) for ours, theirs in matched if len(ours.shape) == len(theirs.shape)][::-1]
