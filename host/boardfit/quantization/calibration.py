"""Two passes over the images: one for each channel's extremes, to equalize by, and one for each tensor's histogram."""

import fnmatch
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from operator import or_

import numpy as np
import onnx_ir as ir

from boardfit.quantization import nodes, observing, ranges
from boardfit.quantization.equalization import equalize
from boardfit.quantization.observing import Channels, Histogram
from boardfit.quantization.placement import Placement, moves_values, place
from boardfit.quantization.rewrites import rewrite
from boardfit.quantization.source import Source
from boardfit.quantization.targets import target_of
from boardfit.spec import events
from boardfit.spec.arrays import Arrays
from boardfit.spec.quantization import QuantizationSettings, TensorRange
from boardfit.spec.recipes import Recipe
from boardfit_core.errors import InputError


@dataclass(frozen=True)
class Scheme:
    """All that decides the INT8 file: a float graph, where it is rounded, and to which ranges."""

    model: ir.Model
    recipe: Recipe
    placement: Placement
    ranges: Mapping[str, TensorRange]
    means: Mapping[str, np.ndarray]
    """The mean of each channel of the layers' inputs, where their biases are to be corrected."""

    def range_of(self, value: ir.Value) -> TensorRange:
        return self.ranges[self.placement.scales[nodes.name(value)]]


@dataclass(frozen=True)
class Calibration:
    source: Source
    recipe: Recipe
    settings: QuantizationSettings
    kept_float: frozenset[str]
    channels: Mapping[str, Channels]
    histograms: Mapping[str, Histogram]
    images: int

    def scheme(self, also_float: Collection[str] = ()) -> Scheme:
        """The scheme that keeps in float the user's layers, and those whose nodes are named in `also_float`."""
        graph = self.source.model.graph
        placement = place(graph, target_of(self.recipe), self.kept_float.union(also_float))
        groups = defaultdict(list)
        for value in _rounded(graph, placement):
            groups[placement.scales[nodes.name(value)]].append(value)
        chosen = {leader: self._range(values, placement) for leader, values in groups.items()}
        means = {name: seen.mean for name, seen in self.channels.items() if seen.count and self.settings.correct_bias}
        return Scheme(self.source.model, self.recipe, placement, chosen, means)

    def _range(self, values: list[ir.Value], placement: Placement) -> TensorRange:
        def only_moved(value: ir.Value) -> bool:
            return all(placement.is_integer(reader) and moves_values(reader) for reader in value.consumers())

        read = [value for value in values if value.is_graph_output() or not only_moved(value)] or values
        histogram = reduce(or_, (self.histograms[nodes.name(value)] for value in read))
        # A head's rare high scores are its detections, and clipping them would cost little error and much accuracy.
        is_head = any(
            value.is_graph_output() or any(reader.name in placement.tail for reader in value.consumers())
            for value in read
        )
        method = "minmax" if is_head else self.settings.method
        return ranges.choose(histogram, method, self.settings.percentiles, symmetric=self.recipe.symmetric_activations)


def calibrate(source: Source, recipe: Recipe, batches: Iterable[Arrays], settings: QuantizationSettings) -> Calibration:
    """Rewrites `source` in place. `batches` is read twice."""
    target, graph = target_of(recipe), source.model.graph
    rewrite(source.model, target)
    kept_float = named_layers(source, settings.keep_float)
    placement = place(graph, target, kept_float)
    if not placement.integer:
        raise InputError(
            "The model has no layer to put in INT8.",
            cause="All are named in `keep_float`."
            if kept_float
            else "It has no convolution or product with stored weights.",
        )

    def seen(tensors: Collection[str], title: str) -> Iterator[dict[str, np.ndarray]]:
        with events.progress(title, settings.images) as report:
            pieces = observing.samples(batches, source.batch, settings.images)
            for index, values in enumerate(observing.observe(source.model, tensors, pieces), 1):
                yield values
                report(index * (source.batch or 1))

    channels: dict[str, Channels] = {}
    if settings.equalize or settings.correct_bias:
        channels = {nodes.name(v): Channels(axis) for v in _rounded(graph, placement) if (axis := _channel_axis(v))}
        for values in seen(channels, "Measuring channels"):
            for name, array in values.items():
                channels[name].add(array)
        for name, each in channels.items():
            observing.require_finite(name, each.total)
    if settings.equalize:
        for name, by in equalize(graph, placement, channels, recipe).items():
            if name in channels:
                channels[name] = channels[name].divided(by)
        placement = place(graph, target, kept_float)

    bounds = {nodes.name(value): _broadcast_bounds(value) for value in _rounded(graph, placement)}
    histograms = {name: Histogram() for name in bounds}
    images = 0
    for values in seen(histograms, "Calibrating"):
        images += source.batch or 1
        for name, array in values.items():
            limits = bounds[name]
            histograms[name].add(array if limits is None else np.minimum(np.maximum(array, limits[0]), limits[1]))
    if not images:
        raise InputError("INT8 needs calibration images, and there are none.", remedy="Give a few dozen or more.")
    for name, histogram in histograms.items():
        observing.require_finite(name, histogram.low, histogram.high)
    return Calibration(source, recipe, settings, kept_float, channels, histograms, min(images, settings.images))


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


def _rounded(graph: ir.Graph, placement: Placement) -> list[ir.Value]:
    values = [*graph.inputs, *(value for node in graph for value in node.outputs)]
    return [value for value in values if value.name in placement.scales]


def _channel_axis(value: ir.Value) -> int:
    """0 where the tensor has no axis that all its layers take for channels."""
    shape = nodes.dims(value)
    axes = {-1 if nodes.op(r) == "MatMul" and len(shape) != 2 else 1 for r in value.consumers() if nodes.has_weights(r)}
    if not axes:
        return 1 if len(shape) > 1 and shape[1] else 0
    return axes.pop() if len(axes) == 1 else 0


def _broadcast_bounds(value: ir.Value) -> ranges.Bounds | None:
    low, high = (end.astype(np.float32) for end in ranges.useful_bounds(value))
    if np.isinf(low).all() and np.isinf(high).all():
        return None
    return (low.reshape(-1, 1, 1) if low.ndim else low), (high.reshape(-1, 1, 1) if high.ndim else high)
