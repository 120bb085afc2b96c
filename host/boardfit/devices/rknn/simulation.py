"""What can be learnt of a model with no board: where its layers would run, and what it would compute. Never a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from boardfit import graphs
from boardfit.devices import verdict
from boardfit.devices.inputs import fixed_batch, input_sets, typed
from boardfit.devices.profiles import suits
from boardfit.devices.results import agreement
from boardfit.devices.rknn import conversion, toolkit
from boardfit.devices.rknn.backend import checked_header
from boardfit.devices.rknn.conversion import Conversion
from boardfit.devices.rknn.header import is_rknn, read_header
from boardfit.spec.arrays import Arrays, Runner
from boardfit.spec.device import Hardware, Record
from boardfit.spec.fallback import Evidence, Fallback, Kernel
from boardfit.spec.files import sha256
from boardfit.spec.measurement import Agreement
from boardfit.spec.profile import Profile
from boardfit.spec.recipes import Precision
from boardfit_agent import hardware
from boardfit_core.errors import InputError


class Simulation(Record):
    format: Literal[1] = 1
    simulated: Literal[True] = True
    model: str
    rknn: str
    sha256: str
    precision: Precision
    size_bytes: int
    toolkit: str
    fallback: Fallback
    layers: tuple[Kernel, ...] = ()
    """The converter's table. Its costs are estimated cycles."""
    outputs: Agreement | None = None
    """The simulator's against ONNX Runtime's. None for a .rknn file, which the simulator cannot load."""

    def to_json(self) -> dict[str, Any]:
        """With a measurement's keys for time set to null, so that no reader can take this for one."""
        return self.model_dump(mode="json") | {"latency_ms": None, "fps": None}


def lacks_board(profile: Profile) -> bool:
    """Whether `profile` is an RKNN board's that names no board, on a machine that is not one."""
    if profile.runtime != "rknn" or not profile.is_local:
        return False
    return not suits(profile, Hardware(compatible=tuple(hardware.describe().compatible)))


def simulate(profile: Profile, path: Path, inputs: Arrays | None = None) -> Simulation:
    """Convert an ONNX file and simulate it on `inputs`, or on noise. A .rknn file gives its stored placement."""
    _require_rknn(profile)
    if is_rknn(path):
        checked_header(path, profile)
        record = conversion.record_of(path)
        return _described(profile, path, path, record, conversion.source_of(path, record))
    sets = input_sets(graphs.inspect(path).inputs, {}, inputs) if inputs is not None else None
    with conversion.simulating(path, profile, toolkit.required()) as (converted, session):
        sets = sets or input_sets(read_header(converted.path).inputs, {}, None)
        simulated = list(session.simulate(sets))
    expected = graphs.host_runner(path)(sets)
    agreements = [agreement(*pair, converted.record.precision) for pair in zip(expected, simulated, strict=True)]
    worst = max(agreements, key=lambda found: (not found.agrees, found.error or 0))
    return _described(profile, path, converted.path, converted.record, path, worst)


def convert(profile: Profile, path: Path, out: Path | None = None) -> Simulation:
    """Write the ONNX file at `path` as a .rknn file, with its placement beside it."""
    _require_rknn(profile)
    out = out or path.with_suffix(".rknn")
    if not is_rknn(out):
        raise InputError(f"{out} does not end in .rknn.", remedy="Name it so: that is how commands tell it from ONNX.")
    saved = conversion.save(conversion.convert(path, profile, toolkit.required()), out)
    return _described(profile, path, saved.path, saved.record, path)


@contextmanager
def simulator(profile: Profile, path: Path) -> Iterator[Runner]:
    """Runs batches through the toolkit's simulator, as for scoring a model before there is a board."""
    _require_rknn(profile)
    with conversion.simulating(path, profile, toolkit.required()) as (converted, session):
        ports = read_header(converted.path).inputs
        yield graphs.in_batches_of(
            fixed_batch(ports), lambda batches: session.simulate(typed(ports, batch) for batch in batches)
        )


def _described(
    profile: Profile,
    given: Path,
    rknn: Path,
    record: Conversion | None,
    source: Path | None,
    outputs: Agreement | None = None,
) -> Simulation:
    header, npu, layers = read_header(rknn), profile.providers[0], record.layers if record else ()
    evidence = Evidence(npu, (npu,), (npu,), layers, "converter" if layers else "none")
    return Simulation(
        model=str(given),
        rknn=str(rknn),
        sha256=sha256(rknn),
        precision=record.precision if record else header.precision,
        size_bytes=rknn.stat().st_size,
        toolkit=header.toolkit,
        fallback=verdict.judge(evidence, source),
        layers=layers,
        outputs=outputs,
    )


def _require_rknn(profile: Profile) -> None:
    if profile.runtime != "rknn":
        raise InputError(f"The profile {profile.name} does not use RKNN.", remedy="Use `--device rk3588`.")
