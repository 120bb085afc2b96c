"""ONNX to .rknn, cached by content, with the converter's placement kept beside each file."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from boardfit import graphs
from boardfit.devices.rknn.fitting import fitted
from boardfit.devices.rknn.session import Session, converting
from boardfit.devices.rknn.toolkit import Toolkit
from boardfit.spec import events
from boardfit.spec.device import Record
from boardfit.spec.fallback import Kernel
from boardfit.spec.files import atomic, cache_folder, sha256, write_text
from boardfit.spec.profile import Profile
from boardfit.spec.recipes import Precision
from boardfit_core.rknn_table import read_tables

CACHE_BYTES = 2_000_000_000

_MAX_RECORD_BYTES = 50_000_000


class Conversion(Record):
    """Stored as `NAME.rknn.json`, since the .rknn itself does not show where its layers run."""

    format: Literal[1] = 1
    sha256: str
    """Of the .rknn file, so that a record left from an earlier file is not taken for this one's."""
    onnx_sha256: str
    toolkit: str
    chip: str
    precision: Precision
    layers: tuple[Kernel, ...]


@dataclass(frozen=True)
class Converted:
    path: Path
    record: Conversion


def chip_of(profile: Profile) -> str:
    """The toolkit's name for the chip, from the device tree's that the profile expects."""
    names = profile.expects.compatible if profile.expects else ()
    return next((name.removeprefix("rockchip,") for name in names if name.startswith("rockchip,")), "rk3588")


def convert(path: Path, profile: Profile, toolkit: Toolkit) -> Converted:
    """The file in the cache. A QDQ model keeps its own ranges, and any other runs in FP16."""
    target = _cached_path(path, profile, toolkit)
    if target.exists() and (record := record_of(target)):
        os.utime(target)
        return Converted(target, record)
    with simulating(path, profile, toolkit) as (converted, _):
        return converted


@contextmanager
def simulating(path: Path, profile: Profile, toolkit: Toolkit) -> Iterator[tuple[Converted, Session]]:
    """Convert afresh, and keep the toolkit running: its simulator cannot load a .rknn file."""
    model, target = fitted(path), _cached_path(path, profile, toolkit)
    events.emit(events.Notice(f"Converting {path.name} for the {chip_of(profile).upper()}."))
    with converting(toolkit, model, chip_of(profile), profile.build_minutes * 60) as session:
        rows = next(reversed(read_tables(session.log)), [])
        record = Conversion(
            sha256=sha256(session.rknn),
            onnx_sha256=sha256(path),
            toolkit=toolkit.version,
            chip=chip_of(profile),
            precision="int8" if graphs.inspect(model).precision == "int8" else "fp16",
            layers=tuple(Kernel(r.name, r.op, r.target, r.cycles, r.dtype, r.dtype, r.output_elements) for r in rows),
        )
        _make_room(target.parent, session.rknn.stat().st_size)
        yield save(Converted(session.rknn, record), target), session


def save(converted: Converted, path: Path) -> Converted:
    with atomic(path) as scratch:
        shutil.copyfile(converted.path, scratch)
    write_text(_record_path(path), converted.record.model_dump_json(indent=1))
    return Converted(path, converted.record)


def record_of(rknn: Path) -> Conversion | None:
    """None for a file that boardfit did not convert, or that has changed since."""
    path = _record_path(rknn)
    with suppress(OSError, ValidationError):
        if path.stat().st_size <= _MAX_RECORD_BYTES:
            record = Conversion.model_validate_json(path.read_bytes())
            if record.sha256 == sha256(rknn):
                return record
    return None


def source_of(rknn: Path, record: Conversion | None) -> Path | None:
    """The ONNX file of the same name beside it, if that is what it was converted from."""
    source = rknn.with_suffix(".onnx")
    return source if record and source.is_file() and sha256(source) == record.onnx_sha256 else None


def _record_path(rknn: Path) -> Path:
    return rknn.with_name(f"{rknn.name}.json")


def _cached_path(path: Path, profile: Profile, toolkit: Toolkit) -> Path:
    # This package's own source is part of the key, since it holds the settings that the toolkit is given.
    files = (*graphs.side_files(path), path, *sorted(Path(__file__).parent.glob("*.py")))
    key = repr((toolkit.version, chip_of(profile), [sha256(file) for file in files]))
    return cache_folder("rknn/models") / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.rknn"


def _make_room(folder: Path, size_bytes: int) -> None:
    """Drop the files that were used longest ago. Another run may be doing the same."""
    with suppress(FileNotFoundError):
        for file in sorted(folder.glob("[!.]*.rknn"), key=lambda file: -file.stat().st_mtime):
            size_bytes += file.stat().st_size
            if size_bytes > CACHE_BYTES:
                file.unlink()
                _record_path(file).unlink()
