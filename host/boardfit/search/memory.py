"""Timings of untrained shapes, kept from run to run. They steer a search; what is delivered is always timed afresh."""

import contextlib
import functools
import hashlib
import time
from collections.abc import Callable
from pathlib import Path

from pydantic import ValidationError

from boardfit import graphs
from boardfit.search.context import Search
from boardfit.search.preflight import Original
from boardfit.spec.device import Record
from boardfit.spec.files import cache_folder, write_text
from boardfit.spec.measurement import Measurement
from boardfit_core.errors import InputError

_KEPT_S = 30 * 24 * 3600
_SAME_PACE = 0.03


class Timing(Record):
    measurement: Measurement
    speedup: float
    original_ms: float
    """As that run's preflight found it. A device that no longer gives this is not as it was."""
    remembered: bool = False


def timing_of(search: Search, original: Original, file: Path, measure: Callable[[], Timing]) -> Timing:
    """What this device, with this software, gave for a file of the same structure; or else what `measure` gives."""
    info, options = search.device.info, search.options(quick=True)
    parts = (
        graphs.structure_digest(file),
        search.original_structure,
        search.device.profile.model_dump_json(exclude={"name", "description"}),
        info.model_dump_json(exclude={"name"}),
        (options.model_dump_json(), bool(search.job.budget.speedup)),
    )
    # The memory only saves time, so a record that cannot be read or written is as good as none.
    with contextlib.suppress(OSError, ValidationError):
        known = Timing.model_validate_json(_record(parts).read_bytes())
        if abs(known.original_ms / original.measurement.latency_ms.p50 - 1) <= _SAME_PACE:
            return known.model_copy(update={"remembered": True})
    timing = measure()
    if timing.measurement.is_sound:
        with contextlib.suppress(OSError, InputError):
            write_text(_record(parts), timing.model_dump_json())
    return timing


def _record(parts: object) -> Path:
    return _swept(cache_folder("timings")) / f"{hashlib.sha256(repr(parts).encode()).hexdigest()[:32]}.json"


@functools.cache
def _swept(folder: Path) -> Path:
    for record in folder.iterdir():
        if record.stat().st_mtime < time.time() - _KEPT_S:
            record.unlink(missing_ok=True)
    return folder
