"""All that decides an INT8 file. Calibration and quantization-aware training each make one, for the same writer."""

from collections.abc import Mapping
from dataclasses import dataclass

import onnx_ir as ir

from boardfit.quantization import nodes
from boardfit.quantization.arithmetic import Grid, IntegerWeights, grid_for
from boardfit.quantization.placement import Placement
from boardfit.spec.quantization import TensorRange
from boardfit.spec.recipes import Recipe


@dataclass(frozen=True)
class Scheme:
    model: ir.Model
    """In float, rewritten and equalized."""
    recipe: Recipe
    placement: Placement
    ranges: Mapping[str, TensorRange]
    """By the tensors that `placement.scales` points to."""
    weights: Mapping[str, IntegerWeights]
    """By node."""
    rescaled: frozenset[str]
    """The tensors whose channels are no longer on the scale that they have in the user's model."""

    def range_of(self, value: ir.Value) -> TensorRange:
        return self.ranges[self.placement.scales[nodes.name(value)]]

    def grid(self, value: ir.Value) -> Grid:
        return grid_for(self.range_of(value), self.recipe)
