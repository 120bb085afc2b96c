"""Finding, for each input size and precision worth trying, the widest shape that the device says fits."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from boardfit.pruning import Shape
from boardfit.search import boundary
from boardfit.search.context import Search
from boardfit.search.cutting import Cutter
from boardfit.search.preflight import Original
from boardfit.search.probes import Probe, probe
from boardfit.search.prospects import ceiling, prospect
from boardfit.search.rungs import Rungs, rungs_for
from boardfit.search.students import Student, is_intact
from boardfit.search.trials import float_file
from boardfit.spec import events
from boardfit.spec.device import Record
from boardfit.spec.recipes import Precision
from boardfit_core.errors import DeviceError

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
    may_cut: bool = True,
) -> list[Fit]:
    """Cuts of `parent` that fit, refitted and saved; or the one nearest, not in reach.

    Given a precision, the search keeps to it and to the parent's input size. `wariness` widens the margins.
    Without `may_cut`, only the input size and the precision change.
    """
    listed = sorted(set(search.job.search.input_sizes), reverse=True)
    sizes = [None if size == search.original_size else size for size in listed]
    if precision or not sizes:
        sizes = [parent.size]

    def work() -> list[Fit]:
        cutter = Cutter(search, original, parent)
        fits: list[Fit] = []
        for size in sizes:
            if _is_outdone(search, original, size, [fit.student for fit in fits if fit.in_reach]):
                break
            fitter = _Fitter(search, original, cutter, key, size, wariness, may_cut)
            fits += fitter.fits([precision] if precision else search.precisions)
            if fits and fits[-1].in_reach and fits[-1].student.name == parent.name:
                break
        return [fit for fit in fits if fit.in_reach] or fits[-1:]

    return search.run.remember(key, list[Fit], work, lambda fits: all(is_intact(search, f.student) for f in fits))


def _is_outdone(search: Search, original: Original, size: int | None, students: Sequence[Student]) -> bool:
    if not students or ceiling(search, original, size) >= max(prospect(search, original, each) for each in students):
        return False
    side = size or search.original_size
    events.emit(events.Notice(f"At {side} px even the whole model loses too much, so the input stays larger."))
    return True


class _Cut(NamedTuple):
    cutter: Cutter
    shape: Shape | None

    @property
    def ratio(self) -> float:
        return self.cutter.ratio_of(self.shape)


class _Climb(NamedTuple):
    """The widest rung that fits in a precision, or else the nearest."""

    rungs: Rungs
    precision: Precision
    taken: int
    probe: Probe


@dataclass
class _Fitter:
    search: Search
    original: Original
    cutter: Cutter
    key: str
    size: int | None
    wariness: float
    may_cut: bool

    def fits(self, precisions: Sequence[Precision]) -> list[Fit]:
        uncut = _Cut(self.cutter, None)
        whole = {each: self._probe(uncut, each, always_time=True) for each in precisions}
        load = {each: max(self._loads(whole[each]).values(), default=0) for each in precisions}
        nearest = min(precisions, key=load.__getitem__)
        chosen = [each for each in precisions if load[each] <= 1][:1]
        searched = [p for p in precisions[: precisions.index(nearest) + 1] if load[p] <= _CONTENDER * load[nearest]]
        searched = searched if self.may_cut else []
        for each in precisions:
            then = "keep it whole" if each in chosen else "prune" if each in searched and not chosen else "set aside"
            self._log(uncut, each, whole[each], then)
        if (
            math.isinf(load[nearest])
            and self.cutter.parent.architecture is not None
            and self.search.job.search.students
        ):
            return []
        if math.isinf(load[nearest]):
            raise DeviceError(
                f"{self.search.device.profile.name} runs this model well in none of the precisions that it allows.",
                cause="\n".join(f"{each}: {whole[each].rejected}." for each in precisions),
                remedy="Add fp32 to the profile's `precisions`, or run `boardfit check` on the model for the remedy.",
            )
        if chosen:
            return [Fit(student=self._uncut, precision=chosen[0])]
        climbs = [
            self._climb(rungs_for(self.cutter, self.size, each, self._loads(whole[each])), each, {0: whole[each]})
            for each in searched
        ]
        aside = [
            each for each in precisions[: precisions.index(nearest)] if each not in searched and load[each] < math.inf
        ]
        if climbs and aside:
            other = min(aside, key=load.__getitem__)
            climbs[-1] = self._second_look(climbs[-1], other, whole[other])
        # Where none fits, the last is the one reported.
        climbs.sort(key=lambda climb: -max(1, *self._loads(climb.probe).values()))
        return [self._kept(climb) for climb in climbs]

    def _climb(self, rungs: Rungs, precision: Precision, known: Mapping[int, Probe]) -> _Climb:
        cutter, shapes, probes = rungs.cutter, rungs.shapes, dict(known)
        measured = {rung: self._loads(found) for rung, found in probes.items()}
        rung = boundary.next_rung(rungs.predicted, measured)
        while rung is not None:
            cut = _Cut(cutter, shapes[rung])
            probes[rung] = found = self._probe(cut, precision, always_time=rung == len(shapes) - 1)
            measured[rung] = self._loads(found)
            rung, widest = boundary.next_rung(rungs.predicted, measured), boundary.widest_fit(measured)
            if rung is not None:
                then = f"try ratio {cutter.ratio_of(shapes[rung]):.3f}"
            else:
                then = "nothing is narrower" if widest is None else f"take ratio {cutter.ratio_of(shapes[widest]):.3f}"
            self._log(cut, precision, found, then)
        widest = boundary.widest_fit(measured)
        taken = min(measured, key=lambda each: max(measured[each].values())) if widest is None else widest
        return _Climb(rungs, precision, taken, probes[taken])

    def _second_look(self, climb: _Climb, other: Precision, whole: Probe) -> _Climb:
        """INT8's fixed costs do not shrink with the model, so a precision that was slower whole may be faster cut."""
        loads, rungs = self._loads(climb.probe), climb.rungs
        if not climb.taken or max(loads, key=loads.__getitem__) != "time":
            return climb
        cut = _Cut(rungs.cutter, rungs.shapes[climb.taken])
        found = self._probe(cut, other, always_time=False)
        as_good = max(self._loads(found).values()) <= max(1, loads["time"]) and found.measurement is not None
        self._log(cut, other, found, f"go on in {other}" if as_good else f"stay in {climb.precision}")
        return self._climb(rungs, other, {0: whole, climb.taken: found}) if as_good else climb

    def _kept(self, climb: _Climb) -> Fit:
        # The margins choose between shapes. They do not put out of reach a budget that a shape does meet.
        in_reach = boundary.fits(climb.probe.loads(self.search.job.budget, wariness=0))
        student, name = self._uncut, f"{self.key}-{self._side}px-{climb.precision}"
        if climb.taken:
            student = climb.rungs.cutter.keep(name, climb.rungs.shapes[climb.taken], self.size, refit=in_reach)
        return Fit(student=student, precision=climb.precision, in_reach=in_reach)

    @property
    def _side(self) -> int:
        return self.size or self.search.original_size

    @property
    def _uncut(self) -> Student:
        return self.cutter.parent.model_copy(update={"size": self.size})

    def _loads(self, found: Probe) -> dict[str, float]:
        return found.loads(self.search.job.budget, self.wariness)

    def _name(self, cut: _Cut, precision: Precision) -> str:
        digest = hashlib.sha256(repr(cut.shape and (cut.ratio, cut.shape.work)).encode()).hexdigest()[:12]
        return f"{self.key}/{self._side}/{precision}/{digest}"

    def _probe(self, cut: _Cut, precision: Precision, *, always_time: bool) -> Probe:
        search, measured = self.search, self.original.measurement

        def work() -> Probe:
            if cut.shape is None and self._uncut.is_original and precision == "fp32":
                return Probe(size_bytes=measured.size_bytes, measurement=measured, speedup=1)
            with events.progress(f"Measuring ratio {cut.ratio:.3f} in {precision}"):
                if cut.shape is None:
                    exported = float_file(search, self._uncut)
                else:
                    exported = search.export(cut.cutter.cut(cut.shape).model, self.size, search.run.scratch("cut.onnx"))
                # A search that is made again has already been misled once.
                afresh = self.wariness > 1 or not search.job.search.remember
                return probe(
                    search, self.original, exported, self.size, precision, always_time=always_time, afresh=afresh
                )

        return search.run.remember(self._name(cut, precision), Probe, work)

    def _log(self, cut: _Cut, precision: Precision, found: Probe, then: str) -> None:
        when = " when last timed" if found.remembered else ""
        name = self.search.name(self.cutter.parent.architecture)
        standing = found.standing(self.search.job.budget, self.wariness)
        decision = f"{f'{name}, ' if name else ''}{standing}{when}: {then}"
        self.search.run.log(self._name(cut, precision), found.as_iteration(cut.ratio, self._side, precision, decision))
