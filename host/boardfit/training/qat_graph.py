"""A quantization scheme as a PyTorch module, rounded at the same places and to the same grids as its file.

Gradients pass straight through each rounding. Ranges are learned as in Esser et al., "Learned Step Size
Quantization" (2020).
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor, nn

from boardfit.quantization import nodes
from boardfit.quantization.arithmetic import Grid, IntegerWeights, grid_for, top_level
from boardfit.quantization.placement import rounded_values
from boardfit.quantization.scheme import Scheme
from boardfit.training.qat_operators import OPERATORS

_STRETCH_POWER = 8
"""The optimizer moves a number near 1 by a tiny share a step, and a range may have far to go."""
_INSIDE_LEVEL = 0.45


@dataclass(frozen=True)
class _Step:
    op: str
    node: str
    inputs: tuple[tuple[str, bool] | None, ...]
    """Each tensor, and whether this node reads it rounded."""
    outputs: tuple[str, ...]
    attributes: dict[str, Any]


def _rounded(x: Tensor) -> Tensor:
    return x + (x.round() - x).detach()


class _Layer(nn.Module):
    """Trained in units of its own integer levels, starting on those that calibration chose."""

    scales: Tensor

    def __init__(self, node: ir.Node, weights: IntegerWeights, top: int) -> None:
        super().__init__()
        scales = np.broadcast_to(weights.scales.reshape(*weights.levels.shape[:2], 1, 1), weights.levels.shape)
        leaning = (nodes.kernel(node) / scales - weights.levels).clip(-_INSIDE_LEVEL, _INSIDE_LEVEL)
        levels = torch.tensor(nodes.as_stored(node, weights.levels + leaning))
        shape = [-1 if axis == nodes.OUTPUT_AXES[nodes.op(node)] else 1 for axis in range(levels.ndim)]
        self._top = top
        self.levels = nn.Parameter(levels, requires_grad=nodes.is_layer(node))
        self.register_buffer("scales", torch.tensor(weights.scales).reshape(shape))

    def integers(self) -> Tensor:
        return _rounded(self.levels.clamp(-self._top, self._top))


class QuantizedGraph(nn.Module):
    """Takes a batch of any size, and gives the graph's outputs as a tuple."""

    def __init__(self, scheme: Scheme, batch: int | None) -> None:
        super().__init__()
        graph, placement = scheme.model.graph, scheme.placement
        self.rounds = True
        self._float_bias = scheme.recipe.float_bias
        self._one_by_one = batch is not None
        self._inputs = [nodes.name(value) for value in graph.inputs]
        self._outputs = [(nodes.name(value), placement.rounds(value, None)) for value in graph.outputs]
        self._steps = [_step(node, scheme) for node in graph]
        self._constants = {
            name: torch.tensor(value.const_value.numpy())
            for name, value in graph.initializers.items()
            if value.const_value is not None
        }

        self.layers, self.biases = nn.ModuleList(), nn.ParameterList()
        self._layer_of: dict[str, int] = {}
        self._bias_of: dict[str, int] = {}
        shared: dict[tuple[ir.Value, bytes], int] = {}
        for node in graph:
            if weights := scheme.weights.get(nodes.name(node)):
                index = shared.setdefault((nodes.operand(node, 1), weights.scales.tobytes()), len(self.layers))
                if index == len(self.layers):
                    self.layers.append(_Layer(node, weights, top_level(scheme.recipe)))
                self._layer_of[nodes.name(node)] = index
                if nodes.op(node) != "MatMul":
                    self._bias_of[nodes.name(node)] = len(self.biases)
                    self.biases.append(nn.Parameter(torch.tensor(weights.bias), requires_grad=nodes.is_layer(node)))

        self._grids = [grid_for(span, scheme.recipe) for span in scheme.ranges.values()]
        leaders = {leader: index for index, leader in enumerate(scheme.ranges)}
        self._grid_of = {name: leaders[leader] for name, leader in placement.scales.items()}
        most = np.full(len(leaders), np.inf, np.float32)
        for value in rounded_values(graph, placement):
            if bounds := nodes.clip_bounds(value.producer()):
                index = self._grid_of[nodes.name(value)]
                most[index] = min(most[index], _room(self._grids[index], bounds))
        self.stretches = nn.Parameter(torch.ones(len(leaders)))
        self._most = torch.tensor(most)
        self._first_scales = torch.tensor([grid.scale for grid in self._grids])

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        device = self.stretches.device
        for name, tensor in self._constants.items():
            if tensor.is_floating_point():
                self._constants[name] = tensor.to(device)
        if not self._one_by_one:
            return self._run(*inputs)
        # The graph's reshapes are written for a batch of one.
        outputs = torch.vmap(lambda *sample: self._run(*(tensor[None] for tensor in sample)))(*inputs)
        return tuple(output.flatten(0, 1) if output.ndim > 1 else output for output in outputs)

    def learned(self, scheme: Scheme) -> Scheme:
        """`scheme`, which this module was made from, with the present weights and ranges."""
        ranges = {}
        for (leader, span), grid, scale in zip(
            scheme.ranges.items(), self._grids, self._scales().tolist(), strict=True
        ):
            low, high = grid.steps
            low = -high if scheme.recipe.symmetric_activations else low
            ranges[leader] = replace(span, low=low * scale, high=high * scale)
        weights = {}
        for node in scheme.model.graph:
            if before := scheme.weights.get(name := nodes.name(node)):
                layer = self.layers[self._layer_of[name]]
                assert isinstance(layer, _Layer)
                levels = layer.integers().round().numpy(force=True).astype(np.int8)
                levels = np.moveaxis(levels, nodes.OUTPUT_AXES[nodes.op(node)], 0).reshape(before.levels.shape)
                bias = self.biases[self._bias_of[name]].numpy(force=True) if name in self._bias_of else before.bias
                weights[name] = IntegerWeights(levels, before.scales, bias)
        return replace(scheme, ranges=ranges, weights=weights)

    def _scales(self) -> Tensor:
        device = self.stretches.device
        return self._first_scales.to(device) * torch.minimum(self.stretches**_STRETCH_POWER, self._most.to(device))

    def _run(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        values = self._constants | dict(zip(self._inputs, inputs, strict=True))
        scales, on_grid = self._scales().unbind(), dict[str, Tensor]()

        def read(name: str, rounded: bool) -> Tensor:
            if not (rounded and self.rounds):
                return values[name]
            if name not in on_grid:
                index = self._grid_of[name]
                on_grid[name] = (
                    _rounded((values[name] / scales[index]).clamp(*self._grids[index].steps)) * scales[index]
                )
            return on_grid[name]

        for step in self._steps:
            operands = [None if each is None else read(*each) for each in step.inputs]
            if step.node in self._layer_of and self.rounds:
                layer = self.layers[self._layer_of[step.node]]
                assert isinstance(layer, _Layer)
                operands[1:] = [layer.integers() * layer.scales]
                if step.node in self._bias_of:
                    # The file's bias is a whole number of its sums' steps.
                    unit = (layer.scales.flatten() * scales[self._grid_of[_first_input(step)]]).detach()
                    bias = self.biases[self._bias_of[step.node]]
                    operands.append(bias if self._float_bias else _rounded(bias / unit) * unit)
            results = OPERATORS[step.op](*operands, **step.attributes)
            values.update(zip(step.outputs, [results] if isinstance(results, Tensor) else results, strict=False))
        return tuple(read(*output) for output in self._outputs)


def _first_input(step: _Step) -> str:
    assert step.inputs[0] is not None
    return step.inputs[0][0]


def _step(node: ir.Node, scheme: Scheme) -> _Step:
    attributes = {key: attribute.value for key, attribute in node.attributes.items()}
    if nodes.op(node) == "Split":
        attributes["num_outputs"] = len(node.outputs)
    inputs = tuple(None if v is None else (nodes.name(v), scheme.placement.rounds(v, node)) for v in node.inputs)
    return _Step(node.op_type, nodes.name(node), inputs, tuple(map(nodes.name, node.outputs)), attributes)


def _room(grid: Grid, bounds: tuple[float, float]) -> float:
    """How far a range can be stretched within a clip's bounds, since the file has the range in place of the clip."""
    shares = [bound / (steps * grid.scale) for bound, steps in zip(bounds, grid.steps, strict=True) if steps and bound]
    return max(1.0, min(shares, default=np.inf))
