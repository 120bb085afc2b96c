"""Snapshots: a model's tensors in a safetensors file, with the pruning plan that gives a fresh model their shapes.

Nothing is pickled, so a snapshot does not depend on the process, the folder or the version that wrote it.
"""

import hashlib
from collections.abc import Mapping, Sequence
from functools import reduce
from os import PathLike
from pathlib import Path

import safetensors.torch
import torch
from pydantic import ValidationError
from torch import Tensor, nn

from boardfit.models.surgery import apply_plan
from boardfit.models.workloads import build_model
from boardfit.spec.files import atomic
from boardfit.spec.model import ModelSpec
from boardfit.spec.pruning import PruningPlan
from boardfit_core.errors import InputError

FORMAT = "boardfit-snapshot-1"


def save_snapshot(
    path: str | PathLike[str],
    model: nn.Module,
    plans: PruningPlan | Sequence[PruningPlan] = (),
    source: ModelSpec | None = None,
) -> None:
    """`plans` led from the original to `model`, in order. `source` says how to build the original again."""
    plan = plans if isinstance(plans, PruningPlan) else reduce(PruningPlan.then, plans, PruningPlan())
    # Each is copied, since safetensors refuses tensors that share memory.
    state = {
        name: t.detach().cpu().clone(memory_format=torch.contiguous_format) for name, t in model.state_dict().items()
    }
    notes = {"format": FORMAT, "plan": plan.model_dump_json()}
    if source and isinstance(source.source, str):
        notes["source"] = source.model_dump_json(exclude={"weights", "weights_key", "trust_pickle"})
    with atomic(Path(path)) as scratch:
        scratch.write_bytes(safetensors.torch.save(state, notes | {"sha256": _digest(state, notes)}))


def load_snapshot(path: str | PathLike[str], model: nn.Module | None = None) -> nn.Module:
    """The saved model, in evaluation mode. `model` is the unpruned architecture, with any weights; it is not changed.

    Without it the architecture is built as the job built it, which runs the job's own model file if it had one.
    """
    path = Path(path)
    state, notes = _read(path)
    if model is None:
        if "source" not in notes:
            raise InputError(
                f"{path} does not say how to build its model, which was given as a Python object.",
                remedy="Pass the unpruned model too: load_snapshot(path, model).",
            )
        model = build_model(ModelSpec.model_validate_json(notes["source"]), weights=False)
    try:
        model = apply_plan(model, _plan(path, notes))
        # The model's own mapping carries its modules' versions, without which some refuse to load.
        versioned = model.state_dict()
        versioned.clear()
        versioned.update(state)
        model.load_state_dict(versioned)
    except (KeyError, AttributeError, IndexError, RuntimeError, ValueError) as error:
        raise InputError(
            f"{path} does not fit this model.",
            cause=f"{type(error).__name__}: {error!s:.400}",
            remedy="Give the architecture as it was before any pruning.",
        ) from error
    return model.eval()


def snapshot_plan(path: str | PathLike[str]) -> PruningPlan:
    return _plan(Path(path), _read(Path(path))[1])


def _plan(path: Path, notes: Mapping[str, str]) -> PruningPlan:
    try:
        return PruningPlan.model_validate_json(notes["plan"])
    except ValidationError as error:
        raise InputError(
            f"{path} holds a pruning plan that this version cannot read.", remedy="Use the boardfit that wrote it."
        ) from error


def _read(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    if not path.is_file():
        raise InputError(f"There is no snapshot at {path}.", remedy="Check the path.")
    remedy = "Copy it again, or delete it and run the job again."
    try:
        with safetensors.safe_open(path, "pt") as file:
            notes = file.metadata() or {}
            state = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, OSError) as error:
        raise InputError(f"{path} is damaged, or is not a snapshot.", cause=str(error), remedy=remedy) from error
    if notes.get("format") != FORMAT:
        raise InputError(
            f"{path} is not a snapshot that this version can read.",
            cause=f"Its format is {notes.get('format')!r:.60}, and {FORMAT!r} is needed.",
            remedy="Plain weights go in `model.weights`. For a snapshot, use the boardfit that wrote it.",
        )
    if notes.pop("sha256", None) != _digest(state, notes):
        raise InputError(f"{path} is damaged.", cause="Its contents do not match their checksum.", remedy=remedy)
    return state, notes


def _digest(state: Mapping[str, Tensor], notes: Mapping[str, str]) -> str:
    digest = hashlib.sha256(repr(sorted(notes.items())).encode())
    for name, tensor in sorted(state.items()):
        digest.update(name.encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
