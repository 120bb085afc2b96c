"""One pass over the data, forward and back: how each layer's inputs vary, and how much the loss cares."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import chain

import torch
from torch import Tensor, nn

from boardfit.models.batches import TorchBatch, first_images, tensors_in
from boardfit.models.surgery import named_tensors, twin
from boardfit.pruning.graph import ChannelGraph
from boardfit.pruning.passes import LayerCall, LayerCalls, as_rows, fastest_pace, some_rows
from boardfit.spec.events import progress
from boardfit_core.errors import InputError

Loss = Callable[[nn.Module, TorchBatch], Tensor | None]

WIDEST_COVARIANCE = 4096
TEMPERATURE = 4.0
SHRINKAGE = 0.01
SCARCITY_SHRINKAGE = 0.5
"""With few rows to a column, chance makes channels look as if the others explained them."""


@dataclass(frozen=True)
class Moments:
    """Of one layer's input channels. For a very wide layer the matrices hold their diagonal alone."""

    mean: Tensor
    covariance: Tensor
    """Damped, so that it can be inverted."""
    sensitivity: Tensor | None
    """The curvature of the loss in errors of these channels, through this layer. None if no gradient came."""


@dataclass(frozen=True)
class Statistics:
    moments: dict[str, Moments]
    """By the name of the layer's weight."""
    block_losses: dict[str, float]


class _Sums:
    def __init__(self, images: int, random: torch.Generator) -> None:
        self.images, self.random = images, random
        self.rows = 0
        self.shift: Tensor | None = None
        self.total = self.squares = self.gradients = self.effects = torch.zeros(())

    def _sample(self, tensor: Tensor, axis: int, batch: int) -> Tensor:
        rows = as_rows(tensor, axis)
        limit = max(8192, 12 * rows.shape[1]) * batch // self.images + 1
        return rows[some_rows(len(rows), limit, self.random, rows.device)]

    def add_input(self, tensor: Tensor, axis: int, batch: int) -> None:
        rows = self._sample(tensor, axis, batch)
        # Sums about a value near the mean lose little to rounding.
        self.shift = rows.mean(0) if self.shift is None else self.shift
        rows = rows - self.shift
        self.rows += len(rows)
        self.total = self.total + rows.sum(0, dtype=torch.float32)
        self.squares = self.squares + _squares(rows)

    def add_gradient(self, axis: int, batch: int, tensor: Tensor, gradient: Tensor) -> None:
        self.gradients = self.gradients + _squares(self._sample(gradient, axis, batch))
        self.effects = self.effects + _effects(tensor, gradient, axis, self.shift)

    def moments(self, groups: int, images: int) -> Moments:
        assert self.shift is not None
        offset = self.total / self.rows
        whole = self.squares.ndim == 2
        covariance = self.squares / self.rows - (offset.outer(offset) if whole else offset**2)
        variance = (covariance.diagonal() if whole else covariance).clamp(min=0)
        variance += 1e-4 * variance.mean() + 1e-20
        # The gradients give the correlations between channels, and each channel's whole effect gives its scale.
        alone = self.effects / images / variance
        if not whole:
            return Moments(self.shift + offset, variance, alone if alone.any() else None)
        together = torch.block_diag(*[covariance.new_ones(2 * [len(offset) // groups])] * groups)
        covariance *= together * (1 - SHRINKAGE - SCARCITY_SHRINKAGE * len(offset) / (len(offset) + self.rows))
        covariance.diagonal().copy_(variance)
        if not alone.any():
            return Moments(self.shift + offset, covariance, None)
        scale = (alone.sqrt() / self.gradients.diagonal().sqrt()).nan_to_num(0, 0)
        sensitivity = self.gradients * scale * scale[:, None] * together
        sensitivity.diagonal().copy_(alone)
        return Moments(self.shift + offset, covariance, sensitivity)


def _effects(tensor: Tensor, gradient: Tensor, axis: int, mean: Tensor | None = None) -> Tensor:
    """For each channel, the squared change in an image's loss if it were flat, to first order, summed over images.

    Positions are summed before squaring, since their errors are alike and add up.
    """
    rows = as_rows(tensor, axis)
    products = (rows - (rows.mean(0) if mean is None else mean)) * as_rows(gradient, axis)
    return products.view(len(tensor) if tensor.ndim > 1 else 1, -1, rows.shape[1]).sum(1).float().square().sum(0)


def _squares(rows: Tensor) -> Tensor:
    with torch.autocast(rows.device.type, enabled=False):
        return rows.float().square().sum(0) if rows.shape[1] > WIDEST_COVARIANCE else (rows.T @ rows).float()


def gather(
    model: nn.Module, graph: ChannelGraph, batches: Iterable[TorchBatch], loss: Loss | None, images: int, *, back: bool
) -> Statistics:
    """Without `back` there is no backward pass, and so no sensitivity."""
    model = twin(model)
    random = torch.Generator().manual_seed(0)
    keep = graph.keeping([group.units for group in graph.groups])
    layers = {layer.weight: layer for layer in graph.layers if layer.mixes and not keep[layer.reads].all()}
    sums = {name: _Sums(images, random) for name in layers}
    block_losses = dict.fromkeys(graph.blocks if back else (), 0.0)
    outputs = {call.module: graph.labels.get(call.output) for call in graph.tape.calls if call.output}
    axes = {name: label.axis if (label := outputs[name]) else 1 for name in block_losses}
    size = seen = 0

    def watch(call: LayerCall) -> Tensor:
        if not call.input.numel():
            return call.run(call.input)
        sums[call.weight].add_input(call.input, call.axis, size)
        if not torch.is_grad_enabled():
            return call.run(call.input)
        own = call.input.view_as(call.input) if call.input.requires_grad else call.input.detach().requires_grad_()
        own.register_hook(partial(sums[call.weight].add_gradient, call.axis, size, own.detach()))
        return call.run(own)

    def watch_block(name: str, module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        def weigh(gradient: Tensor) -> None:
            block_losses[name] += _effects(change, gradient, axes[name]).sum().item() / 2

        if output.requires_grad:
            change = output.detach() - inputs[0].detach()
            output.register_hook(weigh)

    stream = first_images(batches, images)
    first = next(stream)
    pace = fastest_pace(model, first.inputs, graph.macs)
    for name in block_losses:
        model.get_submodule(name).register_forward_hook(partial(watch_block, name))
    tensors = named_tensors(model)
    with progress("Ranking channels", images) as report, torch.inference_mode(False), torch.set_grad_enabled(back):
        for batch in map(pace.placed, chain([first], stream)):
            size = len(batch)
            with pace.casting(), LayerCalls({name: tensors[name] for name in layers}, watch):
                labelled = loss(model, batch) if loss and back and batch.targets is not None else None
                total = _probe(model(*batch.inputs), random) if labelled is None else labelled * size
            if total.requires_grad:
                total.backward()
            seen += size
            report(min(seen, images))
    moments = {name: sums[name].moments(layer.groups, seen) for name, layer in layers.items() if sums[name].rows}
    for name, found in moments.items():
        if not all(tensor.isfinite().all() for tensor in (found.covariance, found.sensitivity) if tensor is not None):
            raise InputError(
                f"NaN or infinity reached `{layers[name].name}` while the channels were being ranked.",
                remedy="Check the images, their normalization, and the model's weights.",
            )
    return Statistics(moments, {name: total / seen for name, total in block_losses.items() if total > 0})


def _probe(outputs: object, random: torch.Generator) -> Tensor:
    """A random function of the outputs, whose gradient's second moment is the curvature of a distillation loss.

    That is the softened softmax's Fisher matrix for a lone row of logits, and of a relative squared error otherwise.
    """
    found = [tensor.float() for tensor in tensors_in(outputs) if tensor.is_floating_point() and tensor.numel()]
    total = torch.zeros(())
    for output in found:
        signs = (torch.randint(0, 2, output.shape, generator=random) * 2 - 1).to(output)
        if len(found) == 1 and output.ndim == 2 and output.shape[1] > 1:
            scores = (output / TEMPERATURE).log_softmax(1)
            total = total + (scores * (scores.detach() / 2).exp() * signs).sum() * TEMPERATURE
        else:
            total = total + (output * signs).sum() / (output.detach().square().sum() / len(output) + 1e-12).sqrt()
    return total
