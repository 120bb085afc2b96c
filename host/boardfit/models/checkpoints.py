"""Checkpoints as users save them, loaded whole or not at all, and unpickled only with consent."""

import argparse
import pathlib
import pickle
import re
import warnings
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from boardfit.data.listings import some
from boardfit.models.user_code import blamed_on
from boardfit.spec.events import Notice, emit
from boardfit_core.errors import InputError

State = dict[str, Tensor]

_WRAPPERS = re.compile(r"(?:^|(?<=\.))(?:_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.")
_USUAL_KEYS = ("state_dict", "model_state_dict", "model", "model_state", "net")
_MAX_DEPTH = 3
# Plain values that training scripts store beside the weights. Building one runs none of the file's code.
_HARMLESS: list[Any] = [
    argparse.Namespace,
    pathlib.PosixPath,
    np.dtype,
    np.ndarray,
    *(type(np.dtype(kind)) for kind in ("float32", "float64", "int32", "int64", "uint32", "bool")),
    *(
        (build, f"numpy.{package}.multiarray.{build.__name__}")
        for build in (np.float64(0).__reduce__()[0], np.empty(0).__reduce__()[0])
        for package in ("core", "_core")
        if callable(build)
    ),
]


def consent_needed(path: Path, cause: str) -> InputError:
    return InputError(
        f"{path} can be opened only by unpickling it, which runs whatever code it holds.",
        cause=cause,
        remedy="If you trust where it came from, add `trust_pickle: true` under `model`.",
    )


def read_checkpoint(path: Path, *, trust_pickle: bool = False) -> Any:
    if not path.is_file():
        raise InputError(f"{path} does not exist.", remedy="Check the path. In a job file it is relative to that file.")
    remedy = "Check that it is whole, and that torch.save or safetensors wrote it."
    with blamed_on(f"Reading the checkpoint {path}", remedy), warnings.catch_warnings(action="ignore"):
        with path.open("rb") as file:
            start = file.read(32)
        if start.startswith(b"version https://git-lfs"):
            raise InputError(f"{path} is a Git LFS pointer, not the checkpoint.", remedy="Run `git lfs pull`.")
        if start[8:9] == b"{":
            return safetensors.torch.load_file(path)
        if not start.startswith((b"PK", b"\x80")):
            raise InputError(f"{path} is not a PyTorch checkpoint.", remedy=remedy)
        try:
            with torch.serialization.safe_globals(_HARMLESS):
                return torch.load(path, map_location="cpu", weights_only=not trust_pickle)
        except (pickle.UnpicklingError, RuntimeError) as error:
            if trust_pickle or "weights_only" not in str(error):
                raise
            held = re.search(r"GLOBAL ([\w.]+)", str(error))
            raise consent_needed(path, f"It holds {held[1] if held else 'objects'}, not only tensors.") from error


def read_state(path: Path, *, key: str | None = None, trust_pickle: bool = False) -> State:
    """The model's tensors, from wherever in the checkpoint they are."""
    found = dict(_states_in(read_checkpoint(path, trust_pickle=trust_pickle), ()))
    if not found:
        raise InputError(f"{path} holds no weights.", remedy="Save them with torch.save(model.state_dict(), FILE).")
    if key is None:
        most = max(map(len, found.values()))
        found = {name: state for name, state in found.items() if 2 * len(state) > most}
        key = next(iter(found)) if len(found) == 1 else next((name for name in _USUAL_KEYS if name in found), None)
        if key is not None and len(found) > 1:
            others = some([name for name in found if name != key])
            emit(Notice(f"Took `{key}` from {path.name}. It also holds {others}: `model.weights_key` chooses."))
    if key not in found:
        raise InputError(
            f"{path} holds weights under: {some([name or '(the top level)' for name in found])}.",
            remedy="Name one of those as `model.weights_key`.",
        )
    return {_WRAPPERS.sub("", name): tensor for name, tensor in found[key].items()}


def _states_in(value: Any, keys: tuple[str, ...]) -> Iterator[tuple[str, State]]:
    if isinstance(value, nn.Module):
        value = value.state_dict()
    if not isinstance(value, Mapping):
        return
    if tensors := {name: item for name, item in value.items() if isinstance(name, str) and isinstance(item, Tensor)}:
        yield ".".join(keys), tensors
    if len(keys) < _MAX_DEPTH:
        for name, item in value.items():
            if isinstance(name, str):
                yield from _states_in(item, (*keys, name))


def load_state(model: nn.Module, state: State, origin: Path) -> None:
    """Every tensor of `model` comes from `state`, and `state` has none left over under the model's prefix."""
    wanted = model.state_dict()
    state = _unprefixed(state, wanted, origin)
    misshapen = {
        name: f"{name} ({list(state[name].shape)} in the file, {list(tensor.shape)} in the model)"
        for name, tensor in wanted.items()
        if name in state and state[name].shape != tensor.shape
    }
    offered: Any = OrderedDict(state | {name: wanted[name] for name in misshapen})
    # Modules go by a stored version, which many files lack: one whose own keys are all there is of today's.
    absent = [name for name in wanted if name not in state]
    offered._metadata = {
        path: {"version": 1} if any(name.startswith(f"{path}.") for name in absent) else facts
        for path, facts in wanted._metadata.items()  # type: ignore[attr-defined]
    }
    # Not strict here, so that modules can rename the keys of their older versions. What is left is refused below.
    left = model.load_state_dict(offered, strict=False)
    # FrozenBatchNorm has no batch counter, and evaluation never reads one.
    missing, extra = ([name for name in names if not name.endswith("num_batches_tracked")] for names in left)
    problems = {"Missing from the file": missing, "Not in the model": extra, "Of another shape": [*misshapen.values()]}
    if any(problems.values()):
        raise InputError(
            f"The weights in {origin} do not fit the model.",
            cause="\n".join(f"{problem}: {some(names, 3)}." for problem, names in problems.items() if names),
            remedy="Check `model.source`, `model.arguments` and the number of classes against the training script.",
        )
    if broken := [name for name, tensor in state.items() if tensor.is_floating_point() and tensor.isnan().any()]:
        raise InputError(
            f"{origin} holds NaN in {some(broken, 3)}.", remedy="Use a checkpoint from before it diverged."
        )


def _unprefixed(state: State, wanted: State, origin: Path) -> State:
    """DataParallel, Lightning and the like save the model under a prefix, at times beside other modules."""
    first = next(iter(wanted), "")
    prefixes = [name.removesuffix(first) for name in state if name == first or name.endswith(f".{first}")]
    matches = {prefix: sum(prefix + name in state for name in wanted) for prefix in prefixes}
    best = [prefix for prefix, count in matches.items() if count == max(matches.values())]
    if not best or "" in best:
        return state
    if len(best) > 1 and "model." not in best:
        raise InputError(
            f"{origin} holds this model more than once, under {some(best)}",
            remedy="Save the one that you deploy to a file of its own.",
        )
    prefix = best[0] if len(best) == 1 else "model."
    if beside := [name for name in state if not name.startswith(prefix)]:
        emit(Notice(f"Took the weights under `{prefix}` from {origin.name}, and not {some(beside, 3)}."))
    return {name.removeprefix(prefix): tensor for name, tensor in state.items() if name.startswith(prefix)}
