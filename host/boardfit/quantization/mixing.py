"""Mixed precision: leaving in float the layers that buy back the most accuracy for each millisecond on the device."""

import math
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from boardfit.quantization import nodes, plans, source
from boardfit.quantization.calibration import Calibration, calibrate
from boardfit.quantization.conversion import DEFAULTS
from boardfit.quantization.noise import Simulation, owners
from boardfit.quantization.scheme import Scheme
from boardfit.quantization.writer import write_qdq
from boardfit.spec import events
from boardfit.spec.arrays import Arrays
from boardfit.spec.quantization import QuantizationPlan, QuantizationSettings
from boardfit.spec.recipes import Recipe

Timer = Callable[[Sequence[Path]], Sequence[float]]

_ROUNDS = 3
_MOVES_PER_ROUND = 5
_LEAST_IMAGES = 4
_LEAST_GAIN = 0.1
"""As a share of the best gain in the round. A layer below that is not worth a timing yet."""
_LEAST_COST = 0.02
"""As a share of the model's time. Smaller differences between two timings are noise."""
_WORTH_SCORING = 0.8
"""The share that the error must fall to before the file is scored again."""


def mix_precision(
    path: Path,
    dest: Path,
    recipe: Recipe,
    calibration: Iterable[Arrays],
    settings: QuantizationSettings = DEFAULTS,
    *,
    good_enough: Callable[[Path], bool],
    time_ms: Timer,
    max_slowdown: float = math.inf,
    seconds: float = math.inf,
) -> QuantizationPlan | None:
    """Add float layers to the INT8 model until its file is `good_enough`, and write that file to `dest`.

    Gives None, and writes nothing, if that would take over `max_slowdown` times the all-INT8 file's time on the device,
    or if the search runs out of layers or `seconds`.
    """
    calibrated = calibrate(source.read(path, recipe, calibration), recipe, calibration, settings)
    pieces, limits = plans.trial_pieces(calibrated, calibration), {"max_slowdown": max_slowdown, "seconds": seconds}
    scheme = mixed_scheme(calibrated, pieces, lambda file, _: good_enough(file), time_ms, **limits)
    if scheme is None:
        return None
    source.write(write_qdq(scheme), dest, recipe)
    return plans.measured_plan(calibrated, scheme, settings.method, calibration)


def mixed_scheme(
    calibration: Calibration,
    pieces: Sequence[Arrays],
    good_enough: Callable[[Path, float], bool],
    time_ms: Timer,
    *,
    max_slowdown: float = math.inf,
    seconds: float = math.inf,
) -> Scheme | None:
    """`good_enough` is given each candidate's file and its squared relative output error."""
    deadline = time.monotonic() + seconds
    scheme, kept, limit_ms = calibration.scheme(), frozenset[str](), math.inf
    simulation = Simulation(scheme, pieces)
    error = scored_error = simulation.output_error()
    sensitivities = simulation.sensitivities(max(plans.sensitivity_images(calibration), _LEAST_IMAGES))
    freeing = {layer: _with_readers(scheme, layer) for layer in sensitivities}

    with tempfile.TemporaryDirectory(prefix="boardfit-") as folder:

        def written(layers: frozenset[str], name: object) -> Path:
            file = Path(folder, f"mixed-{name}.onnx")
            source.write(write_qdq(calibration.scheme(layers)), file, calibration.recipe)
            return file

        def gain(layers: frozenset[str]) -> float:
            """The layers' errors are about independent, so they add up."""
            if (kept | layers).issuperset(sensitivities):
                return 0
            freed = [name for name, needed in freeing.items() if needed <= kept | layers and not needed <= kept]
            return sum(sensitivities[name] for name in freed)

        waiting = list(dict.fromkeys(freeing.values()))
        for _ in range(_ROUNDS):
            waiting.sort(key=gain, reverse=True)
            least_gain = _LEAST_GAIN * gain(waiting[0]) if waiting else 0
            tried = [layers for layers in waiting[:_MOVES_PER_ROUND] if gain(layers) > least_gain]
            del waiting[: len(tried)]
            if not tried or time.monotonic() > deadline:
                break
            base_ms, *times_ms = time_ms([written(kept | each, index) for index, each in enumerate([kept, *tried])])
            limit_ms = min(limit_ms, base_ms * max_slowdown)
            costs_ms = {layers: max(each_ms - base_ms, 0) for layers, each_ms in zip(tried, times_ms, strict=True)}
            spent_ms = base_ms
            for layers in sorted(tried, key=lambda each: -gain(each) / max(costs_ms[each], _LEAST_COST * base_ms)):
                if not gain(layers) or spent_ms + costs_ms[layers] > limit_ms:
                    continue
                names = ", ".join(sorted(map(calibration.source.module, layers - kept)))
                events.emit(events.Notice(f"Trying in float, for {costs_ms[layers]:.2g} ms: {names}"))
                kept, spent_ms = kept | layers, spent_ms + costs_ms[layers]
                error = Simulation(calibration.scheme(kept), pieces).output_error()
                if error < _WORTH_SCORING * scored_error:
                    scored_error = error
                    if good_enough(written(kept, "kept"), error):
                        return calibration.scheme(kept)
                if time.monotonic() > deadline:
                    break
        if error < scored_error and good_enough(written(kept, "kept"), error):
            return calibration.scheme(kept)
    return None


def _with_readers(scheme: Scheme, layer: str) -> frozenset[str]:
    """A tensor stays rounded for as long as any layer that reads it is in INT8, so those go with the layer."""
    graph, placement = scheme.model.graph, scheme.placement
    charged = owners(graph, placement)
    readers = [node for node in graph if placement.is_integer(node) and nodes.is_layer(node)]
    return frozenset({layer, *(nodes.name(r) for r in readers if charged[nodes.name(nodes.operand(r))] == layer)})
