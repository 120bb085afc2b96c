"""Finding, for each input size and precision worth trying, the widest shape that the device says fits."""

import functools
import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from boardfit.pruning import Shape, Work
from boardfit.search import boundary
from boardfit.search.context import PRECISIONS, Search
from boardfit.search.costs import size_cost, time_cost
from boardfit.search.cutting import Cutter
from boardfit.search.preflight import Original
from boardfit.search.probes import Probe, probe
from boardfit.search.students import Student, is_intact
from boardfit.spec import events
from boardfit.spec.device import Record
from boardfit.spec.recipes import Precision
from boardfit_core.errors import DeviceError

_STEP = 0.03
"""Shapes closer than this cannot be told apart on a real device."""

_SIZE_WEIGHTS = (0.0, 0.1, 0.3, 0.6, 0.85, 1.0)
_CONTENDER = 1.2
"""A more exact precision is searched too if it is at most this much further from fitting."""


class Fit(Record):
    student: Student
    precision: Precision
    in_reach: bool = True
    """False for the nearest shape, where none fits."""


def fit_budget(
    search: Search,
    original: Original,
    parent: Student,
    key: str,
    *,
    precision: Precision | None = None,
    wariness: float = 1,
) -> list[Fit]:
    """Cuts of `parent` that fit, refitted and saved; or the one nearest, not in reach.

    Given a precision, the search keeps to it and to the parent's input size. `wariness` widens the margins.
    """
    listed = sorted(set(search.job.search.input_sizes), reverse=True)
    sizes = [None if size == search.original_size else size for size in listed]
    if precision or not sizes:
        sizes = [parent.size]

    def work() -> list[Fit]:
        cutter, fits = Cutter(search, parent), []
        for size in sizes:
            fitter = _Fitter(search, original, cutter, key, size, wariness)
            fits += fitter.fits([precision] if precision else search.precisions)
            if fits[-1].in_reach and fits[-1].student.name == parent.name:
                break
        return [fit for fit in fits if fit.in_reach] or fits[-1:]

    return search.run.remember(key, list[Fit], work, lambda fits: all(is_intact(search, f.student) for f in fits))


@dataclass
class _Fitter:
    search: Search
    original: Original
    cutter: Cutter
    key: str
    size: int | None
    wariness: float

    def fits(self, precisions: Sequence[Precision]) -> list[Fit]:
        parent = self.cutter.parent
        export = functools.cache(lambda: self._export(None))
        whole = {each: self._probe(None, each, export, always_time=True) for each in precisions}
        load = {each: max(self._loads(whole[each]).values(), default=0) for each in precisions}
        nearest = min(precisions, key=load.__getitem__)
        chosen = [each for each in precisions if load[each] <= 1][:1]
        searched = [p for p in precisions[: precisions.index(nearest) + 1] if load[p] <= _CONTENDER * load[nearest]]
        for each in precisions:
            then = "keep it whole" if each in chosen else "prune" if each in searched and not chosen else "set aside"
            self._log(None, each, whole[each], then)
        if math.isinf(load[nearest]):
            raise DeviceError(
                f"{self.search.device.profile.name} runs this model well in none of the precisions that it allows.",
                cause="\n".join(f"{each}: {whole[each].rejected}." for each in precisions),
                remedy="Add fp32 to the profile's `precisions`, or run `boardfit check` on the model for the remedy.",
            )
        if chosen:
            return [Fit(student=parent.model_copy(update={"size": self.size}), precision=chosen[0])]
        return [self._widest(each, whole[each]) for each in searched]

    def _widest(self, precision: Precision, whole: Probe) -> Fit:
        shapes, predicted = self._rungs(precision, self._loads(whole))
        probes, measured = {0: whole}, {0: self._loads(whole)}
        rung = boundary.next_rung(predicted, measured)
        while rung is not None:
            shape = shapes[rung]
            export = functools.partial(self._export, shape)
            probes[rung] = found = self._probe(shape, precision, export, always_time=rung == len(shapes) - 1)
            measured[rung] = self._loads(found)
            rung, widest = boundary.next_rung(predicted, measured), boundary.widest_fit(measured)
            if rung is not None:
                then = f"try ratio {self.cutter.ratio_of(shapes[rung]):.3f}"
            else:
                then = (
                    "nothing is narrower"
                    if widest is None
                    else f"take ratio {self.cutter.ratio_of(shapes[widest]):.3f}"
                )
            self._log(shape, precision, found, then)
        widest = boundary.widest_fit(measured)
        taken = min(measured, key=lambda each: max(measured[each].values())) if widest is None else widest
        # The margins choose between shapes. They do not put out of reach a budget that a shape does meet.
        in_reach = boundary.fits(probes[taken].loads(self.search.job.budget, wariness=0))
        name = f"{self.key}-{self._side}px-{precision}"
        student = self.cutter.keep(name, shapes[taken], self.size, refit=in_reach)
        return Fit(student=student, precision=precision, in_reach=in_reach)

    def _rungs(self, precision: Precision, loads: dict[str, float]) -> tuple[list[Shape], dict[str, np.ndarray]]:
        """The ladder that is expected to fit with the least loss, in steps that the device can tell apart.

        Time is mostly in the early layers and size in the late ones, so with limits on both, several blends are tried.
        """
        costs: dict[str, Callable[[Work], float]] = {
            "time": time_cost,
            "size": lambda work: size_cost(work, precision),
            "memory": lambda work: size_cost(work, precision),
        }
        whole = self.cutter.graph.work
        per_time, per_size = 1 / time_cost(whole), 1 / size_cost(whole, precision)
        weights = [1.0] if "time" not in loads else [0.0] if len(loads) == 1 else _SIZE_WEIGHTS
        options = []
        for weight in weights:

            def blend(work: Work, weight: float = weight) -> float:
                return (1 - weight) * per_time * time_cost(work) + weight * per_size * size_cost(work, precision)

            shapes = list(self.cutter.ladder(self.size, blend))
            predicted = {kind: np.array([costs[kind](shape.work) for shape in shapes]) for kind in loads}
            expected = boundary.corrected(predicted, {0: loads})
            loss = next((shape.loss for shape, load in zip(shapes, expected, strict=True) if load <= 1), math.inf)
            options.append((loss, shapes, predicted, expected))
        _, shapes, predicted, expected = min(options, key=lambda option: option[0])
        kept = boundary.spaced(expected, _STEP)
        return [shapes[rung] for rung in kept], {kind: curve[kept] for kind, curve in predicted.items()}

    @property
    def _side(self) -> int:
        return self.size or self.search.original_size

    def _loads(self, found: Probe) -> dict[str, float]:
        return found.loads(self.search.job.budget, self.wariness)

    def _export(self, shape: Shape | None) -> Path:
        if shape is None and self.cutter.parent.is_original and self.size is None:
            return self.search.original_file
        model = self.cutter.cut(shape).model if shape else self.cutter.model
        return self.search.export(model, self.size, self.search.run.scratch("probe.onnx"))

    def _name(self, shape: Shape | None, precision: Precision) -> str:
        digest = hashlib.sha256(repr(shape and (shape.ratio, shape.work)).encode()).hexdigest()[:12]
        return f"{self.key}/{self._side}/{precision}/{digest}"

    def _probe(
        self, shape: Shape | None, precision: Precision, export: Callable[[], Path], *, always_time: bool
    ) -> Probe:
        def work() -> Probe:
            measured = self.original.measurement
            if shape is None and self.cutter.parent.is_original and self.size is None and precision == PRECISIONS[0]:
                return Probe(size_bytes=measured.size_bytes, measurement=measured, speedup=1)
            with events.progress(f"Measuring ratio {self.cutter.ratio_of(shape):.3f} in {precision}"):
                return probe(self.search, self.original, export(), self.size, precision, always_time=always_time)

        return self.search.run.remember(self._name(shape, precision), Probe, work)

    def _log(self, shape: Shape | None, precision: Precision, found: Probe, then: str) -> None:
        decision = f"{found.standing(self.search.job.budget, self.wariness)}: {then}"
        iteration = found.as_iteration(self.cutter.ratio_of(shape), self._side, precision, decision)
        self.search.run.log(self._name(shape, precision), iteration)
