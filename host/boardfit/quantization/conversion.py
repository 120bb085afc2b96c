"""From an FP32 file to one in the precision that a recipe asks for."""

from collections.abc import Iterable
from pathlib import Path

from boardfit.quantization import half, source
from boardfit.quantization.calibration import calibrate, named_layers
from boardfit.quantization.writer import write_qdq
from boardfit.spec.arrays import Arrays
from boardfit.spec.quantization import QuantizationPlan, QuantizationSettings
from boardfit.spec.recipes import Recipe


def convert(
    path: Path,
    dest: Path,
    recipe: Recipe,
    calibration: Iterable[Arrays] = (),
    settings: QuantizationSettings = QuantizationSettings(),
    *,
    rough: bool = False,
    validation: Iterable[Arrays] = (),
) -> QuantizationPlan:
    original = source.read(path, recipe)
    model = original.model
    if recipe.precision == "fp16":
        model = half.write_half(model, half.half_nodes(model, named_layers(original, settings.keep_float)))
    if recipe.precision == "int8":
        if rough:
            settings = settings.model_copy(
                update={"images": 1, "method": "minmax", "equalize": False, "correct_bias": False}
            )
        model = write_qdq(calibrate(original, recipe, calibration, settings).scheme())
    source.write(model, dest, recipe)
    return QuantizationPlan(recipe)
