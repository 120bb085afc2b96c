"""A request's model, made ready for a worker: its files, its cores and its engine cache."""

from __future__ import annotations

import math
import shutil
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator

from boardfit_agent import hardware
from boardfit_agent.store import Store
from boardfit_core import wire
from boardfit_core.errors import DeviceError


@dataclass(frozen=True)
class Staged:
    """A model and its inputs, laid out in a scratch folder."""

    name: str
    folder: Path
    load: wire.Load
    sustain_path: str


@contextmanager
def staged(subject: wire.Subject, store: Store) -> Iterator[Staged]:
    target = settled(subject.target)
    device = hardware.describe()
    options = [(name, sorted(given.values.items())) for name, given in sorted(target.provider_options.items())]
    shared = [device.board, device.cpu, device.gpu, sorted(hardware.versions().items()), options, *target.providers]
    own = [[(file.path, file.sha256) for file in subject.files], sorted(target.runtime_options.items()), target.threads]
    with store.scratch() as folder:
        model = store.link(subject.files, folder / "model")[0]
        hashes = [*subject.inputs_sha256, *filter(None, [subject.sustain_sha256])]
        batches = [wire.File(path=str(index), sha256=sha256) for index, sha256 in enumerate(hashes)]
        paths = [str(path) for path in store.link(batches, folder / "inputs")]
        load = wire.Load(
            model_path=str(model),
            target=target,
            input_paths=paths[: len(subject.inputs_sha256)],
            engine_folder=str(store.engine_folder(shared, own)),
            shared_folder=str(store.engine_folder(shared)),
        )
        yield Staged(subject.name[:100] or "the model", folder, load, paths[-1] if subject.sustain_sha256 else "")


def settled(asked: wire.Target) -> wire.Target:
    """Fix the threads and cores. Left to themselves, runtimes count every core and ignore masks and quotas."""
    target = wire.Target()
    target.CopyFrom(asked)
    usable = hardware.usable_cores()
    if not set(target.cores) <= set(usable):
        raise DeviceError(
            f"The profile asks for cores {list(target.cores)}, but the agent may use only {usable}.",
            remedy="Change `cores` in the profile, or bring those cores online.",
        )
    big = hardware.big_cores(usable)
    if not target.cores and big != usable and target.threads <= len(big):
        target.cores.extend(big)
    if not target.threads:
        cores = len(set(target.cores or usable))
        target.threads = max(1, min(cores, math.floor(hardware.cpu_quota() or cores)))
    return target


@contextmanager
def building(model: Staged) -> Iterator[None]:
    """A build that fails or is cut short may leave half an engine, which the next would trust."""
    try:
        yield
    except BaseException:
        for folder in (model.load.engine_folder, model.load.shared_folder):
            shutil.rmtree(folder, ignore_errors=True)
        raise
