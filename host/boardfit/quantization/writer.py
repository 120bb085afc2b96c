"""Writing a scheme as QuantizeLinear and DequantizeLinear nodes around the float operators."""

from collections.abc import Collection, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

from boardfit.quantization import nodes
from boardfit.quantization.arithmetic import LARGEST_BIAS
from boardfit.quantization.placement import rounded_values
from boardfit.quantization.ranges import is_bounded
from boardfit.quantization.scheme import Scheme
from boardfit.quantization.stem import fold_stems


def write_qdq(scheme: Scheme) -> ir.Model:
    """A quantized copy of the scheme's model."""
    model = scheme.model.clone()
    writer, placement = _Writer(model.graph, scheme), scheme.placement
    original = list(model.graph)
    rounded = rounded_values(model.graph, placement)
    clipped_on_purpose = {nodes.name(value) for value in rounded if is_bounded(value)}
    for node in original:
        if placement.is_integer(node) and nodes.has_weights(node):
            writer.quantize_layer(node)
    for value in rounded:
        writer.round(value)
    if placement.target.onnxruntime_cpu:
        for node in original:
            if not placement.is_integer(node):
                writer.fence(node)
            elif nodes.clip_bounds(node) and not scheme.recipe.symmetric_activations:
                writer.drop_clip(node)
    if placement.target.folds_stem:
        fold_stems(model.graph)
    passes.RemoveUnusedNodesPass()(model)
    writer.disown(scheme.rescaled | clipped_on_purpose)
    model.graph.sort()
    return model


class _Writer:
    """Its own nodes and tensors get short names: in a small model, long ones would be a tenth of the file."""

    def __init__(self, graph: ir.Graph, scheme: Scheme) -> None:
        self._graph, self._scheme = graph, scheme
        taken = {*graph.initializers, *(v.name for v in graph.inputs)}
        for node in graph.all_nodes():
            taken.update([node.name, *(value.name for value in node.outputs)])
        self._names = (name for index in count() if (name := f"q{index}") not in taken)
        self._grids: dict[str, list[ir.Value]] = {}
        self._weights: dict[tuple[str, bytes], ir.Value] = {}

    def quantize_layer(self, layer: ir.Node) -> None:
        recipe, weights = self._scheme.recipe, self._scheme.weights[nodes.name(layer)]
        # A head that is used at several levels is stored once.
        key = nodes.name(nodes.operand(layer, 1)), weights.scales.tobytes()
        if key not in self._weights:
            operands = [nodes.as_stored(layer, weights.levels), weights.scales, np.zeros(len(weights.scales), np.int8)]
            axis = nodes.OUTPUT_AXES[nodes.op(layer)]
            self._weights[key] = self._add("DequantizeLinear", [self._store(array) for array in operands], axis=axis)
        layer.replace_input_with(1, self._weights[key])
        if nodes.op(layer) == "MatMul":
            return
        if recipe.float_bias:
            bias = self._store(weights.bias.astype(np.float32))
        else:
            scales = weights.scales * np.float32(self._scheme.grid(nodes.operand(layer)).scale)
            levels = np.rint(weights.bias / scales).clip(-1.5 * LARGEST_BIAS, 1.5 * LARGEST_BIAS).astype(np.int32)
            bias = self._add("DequantizeLinear", [self._store(levels), self._store(scales)], axis=0)
        nodes.set_input(layer, 2, bias)

    def round(self, value: ir.Value) -> None:
        placement, leader = self._scheme.placement, self._scheme.placement.scales[nodes.name(value)]
        if leader not in self._grids:
            grid = self._scheme.grid(value)
            self._grids[leader] = [
                self._store(np.array(grid.scale, np.float32)),
                self._store(np.array(grid.zero_point, grid.dtype)),
            ]
        uses = [use for use in value.uses() if placement.rounds(value, use.node)]
        levels = self._add("QuantizeLinear", [value, *self._grids[leader]])
        rounded = self._add("DequantizeLinear", [levels, *self._grids[leader]])
        rounded.type, rounded.shape = value.type, value.shape
        for use in uses:
            use.node.replace_input_with(use.idx, rounded)
        if value.is_graph_output() and placement.rounds(value, None):
            value.name, rounded.name = rounded.name, value.name
            for index, output in enumerate(self._graph.outputs):
                if output is value:
                    self._graph.outputs[index] = rounded

    def drop_clip(self, clip: ir.Node) -> None:
        """A clip's output has a range within its bounds, so the rounding that follows does the clipping."""
        if nodes.op(nodes.operand(clip).producer()) != "DequantizeLinear":
            nodes.remove(clip, nodes.operand(clip))

    def disown(self, names: Collection[str]) -> None:
        """Rename the tensors that no longer hold what the float file has under their names, lest they be compared."""
        for node in self._graph:
            for value in node.outputs:
                if value.name in names and not value.is_graph_output():
                    value.name = next(self._names)

    def fence(self, layer: ir.Node) -> None:
        """Keep a float layer float.

        Between a DequantizeLinear and a QuantizeLinear, ONNX Runtime would quantize its weights itself, with one scale
        for them all. A Sum of one operand changes no value and breaks that pattern.
        """
        is_exposed = nodes.op(layer) in ("Conv", "ConvTranspose", "Gemm")
        if is_exposed and nodes.op(nodes.operand(layer).producer()) == "DequantizeLinear":
            layer.replace_input_with(0, self._add("Sum", [nodes.operand(layer)]))

    def _store(self, array: np.ndarray) -> ir.Value:
        return nodes.store(self._graph, next(self._names), array)

    def _add(self, op_type: str, inputs: Sequence[ir.Value], **attributes: Any) -> ir.Value:
        name = next(self._names)
        node = ir.node(op_type, inputs, attributes, name=name, outputs=[ir.Value(name=name)])
        self._graph.append(node)
        return node.outputs[0]
