"""Running many checks: machines side by side, and one timing at a time on each."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextvars import copy_context
from dataclasses import replace
from functools import partial

from boardfit.checking.cases import Case, vet
from boardfit.checking.gate import check_on
from boardfit.checking.results import CheckResult
from boardfit.devices import connect
from boardfit.spec import events
from boardfit.spec.profile import Profile
from boardfit_core.errors import BoardfitError, InputError
from boardfit_core.failures import ModelFailed

Results = dict[tuple[str, str], CheckResult]


def run_cases(cases: Sequence[Case]) -> list[CheckResult]:
    """A result for every case, in order. An error on one device is in its results, and stops no other."""
    vet(cases)
    by_device: dict[str, list[Case]] = defaultdict(list)
    for case in cases:
        by_device[case.profile.name].append(case)
    results: Results = {}
    # Two aliases of one board are found out by the name that the board gives itself.
    turns: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def run_machine(groups: list[list[Case]]) -> None:
        for group in groups:
            _run_device(group, results, turns)

    machines: dict[str | None, list[list[Case]]] = defaultdict(list)
    for group in by_device.values():
        machines[_machine(group[0].profile)].append(group)
    here = machines.pop(None, [])
    _side_by_side([partial(run_machine, groups) for groups in machines.values()])
    # Last and alone, since serving the boards (converting, computing reference outputs) is work for this machine.
    run_machine(here)
    return [results[case.name, case.profile.name] for case in cases]


def _machine(profile: Profile) -> str | None:
    return profile.ssh.rpartition("@")[2] if profile.ssh else profile.address


def _run_device(cases: list[Case], results: Results, turns: dict[str, threading.Lock]) -> None:
    profile = cases[0].profile
    try:
        if profile.runtime == "rknn":
            from boardfit.checking.converter import check_converted
            from boardfit.devices.rknn import lacks_board

            if lacks_board(profile):
                _run_each(cases, check_converted, results, survives=BoardfitError)
                return
        with connect(profile) as device, turns[device.info.hardware.hostname]:
            _run_each(cases, partial(check_on, device), results, survives=(InputError, ModelFailed))
    except BoardfitError as error:
        for case in cases:
            results.setdefault((case.name, profile.name), CheckResult(case.name, profile.name, error=error))


def _run_each(
    cases: list[Case],
    check: Callable[[Case], CheckResult],
    results: Results,
    survives: type[BoardfitError] | tuple[type[BoardfitError], ...],
) -> None:
    """`survives` are the errors that are one model's own. Any other means that the device is gone."""
    for case in cases:
        start = time.monotonic()
        with events.progress(f"Checking {case.name} on {case.profile.name}"):
            try:
                result = check(case)
            except survives as error:
                result = CheckResult(case.name, case.profile.name, error=error)
        results[case.name, case.profile.name] = replace(result, seconds=time.monotonic() - start)


def _side_by_side(jobs: Sequence[Callable[[], None]]) -> None:
    """Daemon threads, so that Ctrl-C need not wait for a board that is building an engine."""
    crashes: list[BaseException] = []

    def run(job: Callable[[], None]) -> None:
        try:
            job()
        except BaseException as crash:
            crashes.append(crash)

    threads = [threading.Thread(target=copy_context().run, args=(run, job), daemon=True) for job in jobs[1:]]
    for thread in threads:
        thread.start()
    for job in jobs[:1]:
        job()
    for thread in threads:
        thread.join()
    if crashes:
        raise crashes[0]
