"""The record of a conversion, layer by layer, under the names that the user knows."""

import math
from collections.abc import Collection, Iterable
from dataclasses import replace

import onnx_ir as ir

from boardfit.quantization import findings, nodes, observing
from boardfit.quantization.calibration import Calibration
from boardfit.quantization.noise import Simulation, in_db, result_of
from boardfit.quantization.placement import decoding_tail
from boardfit.quantization.scheme import Scheme
from boardfit.quantization.source import Source
from boardfit.spec import events
from boardfit.spec.arrays import Arrays
from boardfit.spec.quantization import LayerPlan, QuantizationPlan, TensorRange
from boardfit.spec.recipes import Recipe

_MOST_IMAGES = 16
_LEAST_IMAGES = 2
_SENSITIVITY_MACS = 6e10
"""The work allowed for sensitivities unless the settings give a count of images: a few seconds on one core."""
_SHOWN_FINDINGS = 5


def float_plan(
    source: Source, recipe: Recipe, half: Collection[str] = (), kept: Collection[str] = ()
) -> QuantizationPlan:
    tail = decoding_tail(source.model.graph) if recipe.precision == "fp16" else frozenset[str]()

    def planned(node: ir.Node) -> LayerPlan:
        reason = (
            ""
            if node.name in half or recipe.precision == "fp32"
            else _why_float(node, kept, tail, "out of FP16's range")
        )
        return replace(_layer(source, node), precision="fp16" if node.name in half else "fp32", reason=reason)

    return QuantizationPlan(recipe, tuple(map(planned, _products(source))))


def int8_plan(calibration: Calibration, scheme: Scheme, method: str) -> QuantizationPlan:
    """What the scheme says, with nothing measured."""
    source, placement = calibration.source, scheme.placement

    def range_of(value: ir.Value) -> TensorRange | None:
        return scheme.range_of(value) if value.name in placement.scales else None

    def planned(node: ir.Node) -> LayerPlan:
        if placement.is_integer(node):
            spans = range_of(nodes.operand(node)), range_of(result_of(node))
            return replace(_layer(source, node), precision="int8", input_range=spans[0], output_range=spans[1])
        if not nodes.has_weights(node):
            otherwise = "it has no stored weights" if nodes.constant(node, 1) is None else "its form has no INT8 kernel"
        else:
            otherwise = (
                "sensitive" if nodes.op(node) in placement.target.layers else "the target has no INT8 kernel for it"
            )
        return replace(_layer(source, node), reason=_why_float(node, calibration.kept_float, placement.tail, otherwise))

    return QuantizationPlan(scheme.recipe, tuple(map(planned, _products(source))), method, calibration.images)


def measured_plan(
    calibration: Calibration, scheme: Scheme, method: str, used: Iterable[Arrays], validation: Iterable[Arrays] = ()
) -> QuantizationPlan:
    """With each layer's noise and sensitivity, on the validation images if there are any, and with the findings."""
    plan, images = int8_plan(calibration, scheme, method), sensitivity_images(calibration)
    simulation = Simulation(scheme, trial_pieces(calibration, used, validation))
    errors = simulation.layer_errors()
    own = simulation.sensitivities(math.ceil(images / (calibration.source.batch or 1))) if images else {}
    total = sum(own.values()) or math.inf
    layers = [
        replace(
            layer,
            noise_db=in_db(errors[layer.node]) if layer.node in errors else None,
            sensitivity=own[layer.node] / total if layer.node in own else None,
        )
        for layer in plan.layers
    ]
    found = (*findings.about_data(calibration, used, validation), *findings.about_layers(calibration, scheme))
    return replace(plan, layers=tuple(layers), output_noise_db=in_db(simulation.output_error()), findings=found)


def announce(plan: QuantizationPlan) -> QuantizationPlan:
    for finding in plan.findings[:_SHOWN_FINDINGS]:
        events.emit(events.Caution(finding.text))
    if (more := len(plan.findings) - _SHOWN_FINDINGS) > 0:
        events.emit(events.Caution(f"The quantization plan lists {more} more such findings."))
    return plan


def sensitivity_images(calibration: Calibration) -> int:
    """Each image is run once for every layer, so a large model gets few, or none."""
    if calibration.settings.sensitivity_images is not None:
        return calibration.settings.sensitivity_images
    macs = [calibration.source.macs(node) for node in _products(calibration.source)]
    affordable = int(_SENSITIVITY_MACS * (calibration.source.batch or 1) // max(len(macs) * sum(macs), 1))
    return min(affordable, _MOST_IMAGES) if affordable >= _LEAST_IMAGES else 0


def trial_pieces(calibration: Calibration, used: Iterable[Arrays], validation: Iterable[Arrays] = ()) -> list[Arrays]:
    """The images that errors are measured on. Those that set the ranges can never be clipped, and so flatter them."""
    count = max(sensitivity_images(calibration), min(calibration.images, _MOST_IMAGES))
    size = calibration.source.batch
    return list(observing.samples(validation, size, count)) or list(observing.samples(used, size, count))


def _products(source: Source) -> list[ir.Node]:
    return [node for node in source.model.graph if nodes.op(node) in nodes.OUTPUT_AXES and not nodes.is_gate(node)]


def _layer(source: Source, node: ir.Node) -> LayerPlan:
    return LayerPlan(source.module(node), nodes.name(node), node.op_type, "fp32", source.macs(node))


def _why_float(node: ir.Node, kept: Collection[str], tail: Collection[str], otherwise: str) -> str:
    if node.name in kept:
        return "named in keep_float"
    return "part of the decoding tail" if node.name in tail else otherwise
