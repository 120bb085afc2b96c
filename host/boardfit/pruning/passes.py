"""Running data through a model quickly, while watching its convolutions and linear layers."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from boardfit.models.batches import TorchBatch, tensors_in
from boardfit.models.user_code import blamed_on
from boardfit.spec.training import TrainingSettings
from boardfit.training.hardware import compute_dtype
from boardfit_core.errors import InputError

# Below this many multiplications an image, 16 bits save no time worth their rounding.
SMALL_MACS = 10_000_000
_CONVOLUTIONS = (F.conv1d, F.conv2d, F.conv3d)
_TRANSPOSED = (F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)
_ARGUMENTS = ("input", "weight", "bias", "stride", "padding", "dilation", "groups")


def device_of(model: nn.Module) -> torch.device:
    return next((parameter.device for parameter in model.parameters()), torch.device("cpu"))


def on_device_of(model: nn.Module, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    if not isinstance(tensors, list | tuple) or not tensors or not all(isinstance(t, Tensor) for t in tensors):
        raise InputError(
            f"The example is {type(tensors).__name__}, not a tensor or a tuple of them.",
            remedy="Give what the model takes, such as torch.randn(1, 3, 224, 224).",
        )
    return tuple(tensor.detach().to(device_of(model)) for tensor in tensors)


@dataclass(frozen=True)
class Pace:
    """How a model's passes are run."""

    device: torch.device
    dtype: torch.dtype = torch.float32
    channels_last: bool = False

    def placed(self, batch: TorchBatch) -> TorchBatch:
        batch = batch.to(self.device)
        layout = torch.channels_last if self.channels_last else torch.contiguous_format
        return replace(batch, inputs=tuple(t.clone(memory_format=layout) if t.ndim == 4 else t for t in batch.inputs))

    def casting(self) -> AbstractContextManager[Any]:
        # A cached cast would hide a weight that has just been refitted.
        return torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16, cache_enabled=False)


def fastest_pace(model: nn.Module, inputs: Sequence[Tensor], macs: int) -> Pace:
    """BF16 and channels-last, as far as the model runs with them and gives much the same result."""
    plain = Pace(device_of(model))

    def result(pace: Pace) -> Tensor:
        with torch.no_grad(), pace.casting():
            outputs = model(*pace.placed(TorchBatch(tuple(tensor[:1] for tensor in inputs))).inputs)
        return tensors_in(outputs)[0].float()

    with blamed_on("Running the model on the data", "The loader must give inputs like the example, as floats."):
        expected = result(plain)
    if macs < SMALL_MACS:
        return plain
    # FP16 is left out: sums of squares overflow it.
    for dtype in dict.fromkeys([compute_dtype(plain.device, TrainingSettings()), torch.float32]):
        for pace in (Pace(plain.device, dtype, channels_last) for channels_last in (True, False)):
            try:
                if dtype != torch.float16 and torch.dist(result(pace), expected) <= 0.2 * expected.norm():
                    return pace
            except RuntimeError:
                continue
    return plain


@dataclass(frozen=True)
class LayerCall:
    weight: str
    arguments: Mapping[str, Any]
    axis: int
    """Where the channels are, in its input and its output."""
    transposed: bool
    run: Callable[[Tensor], Tensor]

    @property
    def input(self) -> Tensor:
        return self.arguments["input"]


class LayerCalls(TorchFunctionMode):
    """Hands each call on one of `weights` to `handle`, which returns its result. It sees functional calls too."""

    def __init__(self, weights: Mapping[str, Tensor], handle: Callable[[LayerCall], Tensor]) -> None:
        super().__init__()
        self.names = {id(weight): name for name, weight in weights.items()}
        self.handle = handle

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if args and (func is F.linear or func in _CONVOLUTIONS or func in _TRANSPOSED):
            arguments = dict(zip(_ARGUMENTS, args, strict=False)) | kwargs
            if name := self.names.get(id(arguments["weight"])):
                run = partial(lambda rest, input: func(input, *rest, **kwargs), args[1:])
                axis = -1 if func is F.linear else 1 - arguments["weight"].ndim
                return self.handle(LayerCall(name, arguments, axis, func in _TRANSPOSED, run))
        return func(*args, **kwargs)


def as_rows(tensor: Tensor, axis: int) -> Tensor:
    """One row for each position, one column for each channel."""
    return tensor.detach().movedim(axis, -1).reshape(-1, tensor.shape[axis])


def some_rows(count: int, limit: int, random: torch.Generator, device: torch.device) -> Tensor:
    """At most `limit` distinct indices below `count`, one from each of as many equal stretches."""
    if count <= limit:
        return torch.arange(count, device=device)
    edges = torch.arange(limit + 1) * count // limit
    return (edges[:-1] + (torch.rand(limit, generator=random) * edges.diff()).long()).to(device)
