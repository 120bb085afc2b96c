"""Runs a model with each layer's call in hand, along with the BatchNorm and the shortcut that come after it."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from boardfit.models.surgery import named_tensors
from boardfit.pruning.passes import LayerCall, LayerCalls, as_rows
from boardfit.pruning.wiring import Wiring


class Follower(ABC):
    """It hooks `model`, so give it a twin."""

    def __init__(self, model: nn.Module, layers: Mapping[str, Wiring]) -> None:
        self.model, self.layers = model, layers
        tensors = named_tensors(model)
        self._mode = LayerCalls({name: tensors[name] for name in layers}, self._handle)
        self._runs: Counter[str] = Counter()
        self._sources: dict[str, Tensor] = {}
        self._ahead = False
        self._ran_ahead: set[str] = set()
        for source in {wiring.shortcut.source for wiring in layers.values() if wiring.shortcut}:
            model.get_submodule(source).register_forward_pre_hook(partial(self._hold, source))

    @abstractmethod
    def visit(self, call: LayerCall, run: int, shortcut: Tensor | None) -> Tensor:
        """The layer's output. `run` counts its earlier calls, and `shortcut` has a row for each position."""

    def run(self, inputs: tuple[Tensor, ...]) -> None:
        self._runs.clear()
        self._ran_ahead.clear()
        with self._mode:
            self.model(*inputs)

    def affine(self, call: LayerCall) -> tuple[Tensor, Tensor]:
        """The scale and shift of the BatchNorm after the layer."""
        name = self.layers[call.weight].norm
        if name is None:
            ones = torch.ones(len(call.arguments["weight"]), device=call.input.device)
            return ones, torch.zeros_like(ones)
        norm: Any = self.model.get_submodule(name)
        scale = norm.weight.float() / (norm.running_var.float() + norm.eps).sqrt()
        return scale, norm.bias.float() - norm.running_mean.float() * scale

    def _hold(self, source: str, module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        self._sources[source] = inputs[0]

    def _handle(self, call: LayerCall) -> Tensor:
        if call.transposed or call.weight in self._ran_ahead:
            return call.run(call.input)
        if self._ahead:
            self._ran_ahead.add(call.weight)
        self._runs[call.weight] += 1
        return self.visit(call, self._runs[call.weight] - 1, self._shortcut(call))

    def _shortcut(self, call: LayerCall) -> Tensor | None:
        """A shortcut with a layer of its own is run ahead of its turn."""
        shortcut = self.layers[call.weight].shortcut
        if not shortcut or shortcut.source not in self._sources or self._ahead:
            return None
        value = self._sources[shortcut.source]
        if shortcut.through:
            self._ahead = True
            with self._mode:
                value = self.model.get_submodule(shortcut.through)(value.clone())
            self._ahead = False
        del self._sources[shortcut.source]
        return as_rows(value, call.axis)
