"""From an FP32 file to one in the precision that a recipe asks for."""

from collections.abc import Iterable
from pathlib import Path

from boardfit.quantization import half, nodes, plans, source
from boardfit.quantization.calibration import calibrate, named_layers
from boardfit.quantization.writer import write_qdq
from boardfit.spec.arrays import Arrays
from boardfit.spec.quantization import QuantizationPlan, QuantizationSettings
from boardfit.spec.recipes import Recipe

DEFAULTS = QuantizationSettings()
_ROUGH_IMAGES_FOR_GATES = 8


def convert(
    path: Path,
    dest: Path,
    recipe: Recipe,
    calibration: Iterable[Arrays] = (),
    settings: QuantizationSettings = DEFAULTS,
    *,
    rough: bool = False,
    validation: Iterable[Arrays] = (),
) -> QuantizationPlan:
    """Write the model at `path` to `dest`, as `recipe` asks. Only INT8 reads `calibration`, and more than once.

    A `rough` file is for timing: it has the graph and the size of the real one, with ranges from the first image.
    `validation` never shapes the file: errors are measured on it, and the calibration images are compared with it.
    """
    original = source.read(path, recipe, calibration)
    if recipe.precision == "fp32":
        source.write(original.model, dest, recipe)
        return plans.float_plan(original, recipe)
    if recipe.precision == "fp16":
        kept = named_layers(original, settings.keep_float)
        chosen = half.half_nodes(original.model, kept)
        source.write(half.write_half(original.model, chosen), dest, recipe)
        return plans.float_plan(original, recipe, chosen, kept)

    calibrated = calibrate(original, recipe, calibration, _least_effort(settings, original) if rough else settings)
    scheme = calibrated.scheme()
    source.write(write_qdq(scheme), dest, recipe)
    if rough:
        return plans.int8_plan(calibrated, scheme, "rough")
    return plans.announce(plans.measured_plan(calibrated, scheme, settings.method, calibration, validation))


def _least_effort(settings: QuantizationSettings, original: source.Source) -> QuantizationSettings:
    # Equalizing changes the graph only where it puts a node before a sigmoid.
    gates = settings.equalize and any(nodes.op(node) == "Sigmoid" for node in original.model.graph)
    least = {"method": "minmax", "correct_bias": False, "rounding": "nearest", "equalize": gates}
    return settings.model_copy(update=least | {"images": _ROUGH_IMAGES_FOR_GATES if gates else 1})
