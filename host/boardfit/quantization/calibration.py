"""Two passes over the images: one for each channel's extremes, to equalize by, and one for each tensor's histogram."""

import fnmatch
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import or_

import numpy as np
import onnx_ir as ir

from boardfit.quantization import nodes, observing, ranges
from boardfit.quantization.arithmetic import IntegerWeights, quantize_weights, weight_scales
from boardfit.quantization.equalization import equalize
from boardfit.quantization.observing import Channels, Histogram
from boardfit.quantization.placement import Placement, moves_values, place, rounded_values
from boardfit.quantization.rewrites import rewrite
from boardfit.quantization.rounding import Patches
from boardfit.quantization.scheme import Scheme
from boardfit.quantization.source import Source
from boardfit.quantization.targets import target_of
from boardfit.quantization.widening import widen_depthwise
from boardfit.spec import events
from boardfit.spec.arrays import Arrays
from boardfit.spec.quantization import QuantizationSettings, TensorRange
from boardfit.spec.recipes import Recipe
from boardfit_core.errors import InputError

_CHANNEL_IMAGES = 64


@dataclass(frozen=True)
class Calibration:
    """What the images showed. It gives a scheme for any choice of float layers, with no further pass over them."""

    source: Source
    recipe: Recipe
    settings: QuantizationSettings
    kept_float: frozenset[str]
    rescaled: frozenset[str]
    channels: Mapping[str, Channels]
    histograms: Mapping[str, Histogram]
    patches: Mapping[str, Patches]
    images: int
    _rounded: dict[str, IntegerWeights] = field(default_factory=dict)

    def scheme(self, also_float: Collection[str] = ()) -> Scheme:
        """The scheme that keeps in float the user's layers, and those whose nodes are named in `also_float`."""
        model = self.source.model
        placement = place(model.graph, target_of(self.recipe), self.kept_float.union(also_float))
        groups = defaultdict(list)
        for value in rounded_values(model.graph, placement):
            groups[placement.scales[nodes.name(value)]].append(value)
        chosen = {leader: self._range(values, placement) for leader, values in groups.items()}
        scheme = Scheme(model, self.recipe, placement, chosen, {}, self.rescaled)
        layers = [node for node in model.graph if placement.is_integer(node) and nodes.has_weights(node)]
        return replace(scheme, weights={nodes.name(layer): self._weights(layer, scheme) for layer in layers})

    def _range(self, values: list[ir.Value], placement: Placement) -> TensorRange:
        def only_moved(value: ir.Value) -> bool:
            return all(placement.is_integer(reader) and moves_values(reader) for reader in value.consumers())

        read = [value for value in values if value.is_graph_output() or not only_moved(value)] or values
        histogram = reduce(or_, (self.histograms[nodes.name(value)] for value in read))
        # A head's rare high scores are its detections, and clipping them would cost little error and much accuracy.
        method = "minmax" if any(map(placement.is_head, read)) else self.settings.method
        return ranges.choose(histogram, method, self.settings.percentiles, symmetric=self.recipe.symmetric_activations)

    def _weights(self, layer: ir.Node, scheme: Scheme) -> IntegerWeights:
        name, scales = nodes.name(layer), weight_scales(layer, scheme.grid(nodes.operand(layer)).scale, self.recipe)
        if name not in self._rounded or not np.array_equal(self._rounded[name].scales, scales):
            correct_bias, patches = self.settings.correct_bias, self.patches.get(name)
            self._rounded[name] = quantize_weights(layer, scales, self.recipe, patches, correct_bias=correct_bias)
        return self._rounded[name]


def calibrate(source: Source, recipe: Recipe, batches: Iterable[Arrays], settings: QuantizationSettings) -> Calibration:
    """Rewrites `source` in place."""
    if isinstance(batches, Iterator):
        raise InputError(
            "The calibration images are read more than once, and a generator can be read only once.",
            remedy="Give a list or a DataLoader.",
        )
    target, graph = target_of(recipe), source.model.graph
    rescaled = rewrite(source.model, target)
    if target.widens_depthwise:
        widen_depthwise(graph)
    kept_float = named_layers(source, settings.keep_float)
    placement = place(graph, target, kept_float)
    if not placement.integer:
        cause = "All are named in `keep_float`." if kept_float else "It has no convolution or product with weights."
        raise InputError("The model has no layer to put in INT8.", cause=cause)

    channels: dict[str, Channels] = {}
    if settings.equalize:
        channels = {
            nodes.name(v): Channels(axis) for v in rounded_values(graph, placement) if (axis := _channel_axis(v))
        }
        for values in _observed(source, channels, batches, min(settings.images, _CHANNEL_IMAGES), "Measuring channels"):
            for name, array in values.items():
                channels[name].add(array)
        for name, each in channels.items():
            observing.require_finite(name, each.squares)
        rescaled |= equalize(graph, placement, channels, recipe)
        placement = place(graph, target, kept_float)

    bounds = {nodes.name(value): _broadcast_bounds(value) for value in rounded_values(graph, placement)}
    histograms = {name: Histogram() for name in bounds}
    patches, images = _patches(graph, placement, settings), 0
    for values in _observed(source, histograms, batches, settings.images, "Calibrating"):
        images = min(images + (source.batch or 1), settings.images)
        for layer, sampled in patches.items():
            sampled.add(values[nodes.name(nodes.operand(layer))])
        for name, array in values.items():
            limits = bounds[name]
            histograms[name].add(array if limits is None else np.minimum(np.maximum(array, limits[0]), limits[1]))
    if not images:
        raise InputError("INT8 needs calibration images, and there are none.", remedy="Give 100 or so.")
    for name, histogram in histograms.items():
        observing.require_finite(name, histogram.low, histogram.high)
    by_name = {nodes.name(layer): sampled for layer, sampled in patches.items()}
    return Calibration(source, recipe, settings, kept_float, frozenset(rescaled), channels, histograms, by_name, images)


def _observed(
    source: Source, tensors: Collection[str], batches: Iterable[Arrays], limit: int, title: str
) -> Iterator[dict[str, np.ndarray]]:
    with events.progress(title, limit) as report:
        pieces = observing.samples(batches, source.batch, limit)
        for index, values in enumerate(observing.observe(source.model, tensors, pieces), 1):
            yield values
            report(index * (source.batch or 1))


def _patches(graph: ir.Graph, placement: Placement, settings: QuantizationSettings) -> dict[ir.Node, Patches]:
    learned = settings.rounding == "learned"
    return {
        # Weights that several layers share must round alike, or the file would hold them once for each.
        layer: Patches(layer, covariance=learned and nodes.sole_reader(nodes.operand(layer, 1)) is layer)
        for layer in graph
        if (learned or settings.correct_bias) and placement.is_integer(layer)
        if nodes.is_layer(layer) and Patches.can_sample(layer)
    }


def named_layers(source: Source, patterns: Collection[str]) -> frozenset[str]:
    """The nodes of the layers that `patterns` name. A module's name stands for all the layers inside it."""
    layers = [node for node in source.model.graph if nodes.op(node) in nodes.OUTPUT_AXES and not nodes.is_gate(node)]
    found: set[str] = set()
    for pattern in patterns:
        matches = {
            nodes.name(node)
            for node in layers
            for name in (source.module(node), nodes.name(node))
            if name == pattern or fnmatch.fnmatchcase(name, pattern) or fnmatch.fnmatchcase(name, f"{pattern}.*")
        }
        if not matches:
            known = list(dict.fromkeys(map(source.module, layers)))
            raise InputError(
                f"`keep_float` names {pattern!r}, which matches no layer.",
                remedy=f"The layers have names such as {', '.join(known[:: max(len(known) // 4, 1)])}.",
            )
        found |= matches
    return frozenset(found)


def _channel_axis(value: ir.Value) -> int:
    """0 where the tensor has no axis that all its layers take for channels."""
    shape = nodes.dims(value)
    axes = {-1 if nodes.op(r) == "MatMul" and len(shape) != 2 else 1 for r in value.consumers() if nodes.has_weights(r)}
    if not axes:
        return 1 if len(shape) > 1 and shape[1] else 0
    return axes.pop() if len(axes) == 1 else 0


def _broadcast_bounds(value: ir.Value) -> ranges.Bounds | None:
    if not ranges.is_bounded(value):
        return None
    low, high = (end.astype(np.float32) for end in ranges.useful_bounds(value))
    return (low.reshape(-1, 1, 1) if low.ndim else low), (high.reshape(-1, 1, 1) if high.ndim else high)
