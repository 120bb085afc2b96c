"""What calibration saw that the user should know: dead and saturated layers, and images unlike the validation set's."""

from collections.abc import Iterable, Iterator

import numpy as np

from boardfit.quantization import nodes, observing
from boardfit.quantization.calibration import Calibration
from boardfit.quantization.noise import result_of
from boardfit.quantization.scheme import Scheme
from boardfit.spec.arrays import Arrays
from boardfit.spec.quantization import Finding

_FEW_IMAGES = 16
_DEAD_SHARE = 0.9
_SATURATED_SHARE = 0.5
_CLIPPED_SHARE = 0.02
_COMPARED_IMAGES = 32
_LEAST_COMPARED = 8


def about_layers(calibration: Calibration, scheme: Scheme) -> Iterator[Finding]:
    if calibration.images < _FEW_IMAGES:
        text = f"Calibration saw only {calibration.images} images, so real ones may be clipped. Give 100 or so."
        yield Finding("few_images", "", text)
        return
    for layer in filter(nodes.is_layer, scheme.model.graph):
        value, name = result_of(layer), calibration.source.module(layer)
        if value.name not in scheme.placement.scales:
            continue
        histogram, channels = calibration.histograms[nodes.name(value)], calibration.channels.get(nodes.name(value))
        values, counts = histogram.bins()
        still = np.mean(channels.low == channels.high) if channels and channels.count else float(len(values) == 1)
        ceiling = (nodes.clip_bounds(value.producer()) or (0, np.inf))[1]
        at_ceiling = counts[values >= 0.98 * ceiling].sum() / max(counts.sum(), 1)
        clipped = scheme.range_of(value).clipped_share
        if ceiling == 1:
            continue  # A gate that is always open does no harm.
        if still >= _DEAD_SHARE:
            yield Finding("dead", name, f"{still:.0%} of the channels of {name} gave one value on every image.")
        elif at_ceiling >= _SATURATED_SHARE:
            yield Finding(
                "saturated", name, f"{at_ceiling:.0%} of the outputs of {name} are at its ceiling of {ceiling:g}."
            )
        elif clipped >= _CLIPPED_SHARE:
            yield Finding("saturated", name, f"{clipped:.0%} of the outputs of {name} are outside its INT8 range.")


def about_data(calibration: Calibration, used: Iterable[Arrays], validation: Iterable[Arrays]) -> Iterator[Finding]:
    """Compares each channel's mean and spread within an image, at the first, a middle and the last convolution."""
    source = calibration.source
    others = list(observing.samples(validation, source.batch, _COMPARED_IMAGES))
    layers = [node for node in source.model.graph if nodes.is_layer(node) and len(nodes.dims(nodes.operand(node))) == 4]
    if not layers or min(len(others), calibration.images // (source.batch or 1)) < _LEAST_COMPARED:
        return
    watched = {nodes.name(nodes.operand(layers[index])): layers[index] for index in (0, len(layers) // 2, -1)}
    pieces = [*others, *observing.samples(used, source.batch, min(calibration.images, _COMPARED_IMAGES))]
    rows = [
        [np.concatenate([array.mean((0, 2, 3)), array.std((0, 2, 3))]) for array in values.values()]
        for values in observing.observe(source.model, watched, pieces)
    ]
    for index, (layer, features) in enumerate(zip(watched.values(), zip(*rows, strict=True), strict=True)):
        theirs, ours = np.array(features[: len(others)]), np.array(features[len(others) :])
        variance = (theirs.var(0) + ours.var(0)) / 2
        gaps = (theirs.mean(0) - ours.mean(0)) ** 2 / (variance + 0.01 * variance.mean() + 1e-12)
        # Two samples of one population differ by about 1/n + 1/m on this measure.
        if gaps.mean() > 0.25 + 8 * (1 / len(theirs) + 1 / len(ours)):
            where = f"the input of {source.module(layer)}" if index else "the model's input"
            yield Finding(
                "unlike_data",
                "",
                f"The calibration images look unlike the validation images: at {where}, they are "
                f"{np.sqrt(gaps.mean()):.1f} standard deviations apart. Check that both are prepared alike.",
            )
            return
