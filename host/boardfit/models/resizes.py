"""Corrects the widths that a `forward` has written into it, so that a pruned model keeps its own code.

`x.view(-1, 400)`, `x.chunk(2, 1)` and `x[:, :self.width]` all go stale when channels are cut. A module that makes such
a call gets a pair of hooks, which swap the stale sizes for those in the plan while it runs.
"""

import inspect
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from boardfit.spec.pruning import Resize

Sizes = Mapping[int, tuple[int, ...]]
"""By axis: a reshape's size, a split's sections, or a slice's start and stop."""


@dataclass(frozen=True)
class SizeCall:
    """A call that names sizes. `run` makes it with other sizes along the given axes."""

    kind: Literal["reshape", "split", "slice"]
    tensor: Tensor
    written: Sizes
    run: Callable[[Sizes], Any]

    @property
    def requests(self) -> list[tuple[str, int, int, tuple[int, ...]]]:
        return [(self.kind, self.tensor.ndim, axis, sizes) for axis, sizes in self.written.items()]


def _reshape(input: Tensor, *sizes: Any, **named: Any) -> SizeCall | None:
    given = (*sizes, *named.values())
    shape = given[0] if len(given) == 1 and isinstance(given[0], Sequence) else given
    written = {axis: (size,) for axis, size in enumerate(shape) if isinstance(size, int)}
    return SizeCall(
        "reshape",
        input,
        written,
        lambda new: input.reshape([new[a][0] if a in new else n for a, n in enumerate(shape)]),
    )


def _split(input: Tensor, *given: Any, dim: int = 0, **named: Any) -> SizeCall | None:
    sections, axis = (*given, *named.values(), dim)[:2]
    width = input.shape[axis]
    if isinstance(sections, int) and isinstance(width, int) and sections > 0:
        sections = [min(sections, width - start) for start in range(0, width, sections)]
    if not isinstance(sections, Sequence) or not all(isinstance(size, int) for size in sections):
        return None
    axis %= input.ndim
    return SizeCall("split", input, {axis: tuple(sections)}, lambda new: input.split(list(new[axis]), axis))


def _chunk(input: Tensor, chunks: int, dim: int = 0) -> SizeCall | None:
    return _split(input, -(-input.shape[dim] // chunks), dim)


def _slice(input: Tensor, index: Any) -> SizeCall | None:
    items = index if isinstance(index, tuple) else (index,)
    if not all(item is None or item is ... or isinstance(item, int | slice) for item in items):
        return None
    places: dict[int, int] = {}
    axis = 0
    for place, item in enumerate(items):
        if isinstance(item, slice) and item.step in (None, 1):
            sizes = (item.start or 0, item.stop or 0, input.shape[axis])
            if all(isinstance(size, int) for size in sizes):
                places[axis] = place
        if item is ...:
            axis += input.ndim - sum(isinstance(other, int | slice) for other in items)
        elif item is not None:
            axis += 1

    def run(new: Sizes) -> Tensor:
        changed = {places[axis]: slice(*bounds) for axis, bounds in new.items()}
        return input[tuple(changed.get(place, item) for place, item in enumerate(items))]

    return SizeCall("slice", input, {a: items[p].indices(input.shape[a])[:2] for a, p in places.items()}, run)


_READERS: dict[Any, Callable[..., SizeCall | None]] = {
    Tensor.view: _reshape,
    Tensor.reshape: _reshape,
    torch.reshape: _reshape,
    Tensor.split: _split,
    torch.split: _split,
    Tensor.chunk: _chunk,
    torch.chunk: _chunk,
    Tensor.__getitem__: _slice,
}


def _calling_module() -> nn.Module | None:
    frame = inspect.currentframe()
    while frame and not isinstance(frame.f_locals.get("self"), nn.Module):
        frame = frame.f_back
    return frame.f_locals["self"] if frame else None


class SizeCalls(TorchFunctionMode):
    """Shows each call that names sizes to `correct`, with the module making it, and uses the sizes that it returns."""

    def __init__(self, correct: Callable[[nn.Module | None, SizeCall], Sizes]) -> None:
        super().__init__()
        self.correct = correct

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        call = _READERS[func](*args, **kwargs) if func in _READERS else None
        if call and (sizes := self.correct(_calling_module(), call)):
            return call.run(sizes)
        return func(*args, **kwargs)


_running: ContextVar[tuple[SizeCalls, ...]] = ContextVar("running", default=())


@dataclass(frozen=True)
class _Enter:
    resizes: tuple[Resize, ...]

    def __call__(self, module: nn.Module, inputs: Any) -> None:
        wanted = {((r.kind, r.rank, r.axis, r.written), r.nth): r for r in self.resizes}
        seen: Counter[Any] = Counter()

        def correct(caller: nn.Module | None, call: SizeCall) -> Sizes:
            if caller is not module:
                return {}
            found = [wanted.get((key, seen[key])) for key in call.requests]  # type: ignore[arg-type]
            seen.update(call.requests)
            return {resize.axis: resize.sizes for resize in found if resize}

        _running.set((*_running.get(), SizeCalls(correct).__enter__()))


def _leave(module: nn.Module, inputs: Any, output: Any) -> None:
    *outer, mode = _running.get()
    _running.set(tuple(outer))
    mode.__exit__(None, None, None)


def resizes_of(module: nn.Module) -> tuple[Resize, ...]:
    return next((hook.resizes for hook in module._forward_pre_hooks.values() if isinstance(hook, _Enter)), ())


def set_resizes(model: nn.Module, resizes: Mapping[str, tuple[Resize, ...]]) -> None:
    """Make these the model's only resizes."""
    for module in model.modules():
        for hooks in (module._forward_pre_hooks, module._forward_hooks):
            for key in [key for key, hook in hooks.items() if hook is _leave or isinstance(hook, _Enter)]:
                del hooks[key]
    for name, rules in resizes.items():
        module = model.get_submodule(name)
        module.register_forward_pre_hook(_Enter(rules), prepend=True)
        module.register_forward_hook(_leave, always_call=True)
