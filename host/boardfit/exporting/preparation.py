"""The model as it is exported: a copy on the CPU, with the job's replacements, that takes and gives tensors."""

import copy
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import Tensor, nn

from boardfit.models.batches import tensors_in
from boardfit.models.user_code import blamed_on, resolve
from boardfit.spec.export import ExportSettings
from boardfit_core.errors import InputError

PREFIX = "model"
"""What `TensorsOnly` adds to each module's name."""


class TensorsOnly(nn.Module):
    def __init__(self, model: nn.Module, forward: Callable[..., Any] | None) -> None:
        super().__init__()
        self.model = model
        self.users_forward = forward

    def structured(self, *inputs: Tensor) -> Any:
        return self.users_forward(self.model, *inputs) if self.users_forward else self.model(*inputs)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tensors_in(self.structured(*inputs))


def unprefixed(name: str) -> str:
    return "" if name == PREFIX else name.removeprefix(f"{PREFIX}.")


def as_inputs(example: Any) -> tuple[Tensor, ...]:
    parts = example if isinstance(example, tuple | list) else (example,)
    try:
        tensors = [part if isinstance(part, Tensor) else torch.tensor(part) for part in parts]
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            "The example is not a tensor or a tuple of tensors.",
            remedy="Give the model's inputs in order, each with the batch on its first axis.",
        ) from error
    # The tracer takes one tensor given twice for one input, and bakes a view's strides into the graph.
    return tuple(_plain(tensor, copy=True) for tensor in tensors)


def prepare(model: nn.Module, settings: ExportSettings, *, replace: bool = True) -> TensorsOnly:
    if any(isinstance(module, torch.jit.ScriptModule) for module in model.modules()):
        raise InputError(
            "The model is or holds TorchScript, which torch's exporter does not read.",
            remedy="Give the nn.Module that it was scripted or traced from.",
        )
    twin = _twin(model, share=not (replace and settings.replace))
    if replace:
        for pattern, reference in settings.replace.items():
            _replace(twin, pattern, resolve(reference))
    return TensorsOnly(twin, resolve(settings.forward) if settings.forward else None).eval()


def output_names(outputs: Any) -> list[str]:
    """A dict's keys or a named tuple's fields, where there are any."""

    def walk(tree: Any, path: tuple[str, ...]) -> list[tuple[str, ...]]:
        if isinstance(tree, Tensor):
            return [path]
        if hasattr(tree, "_asdict"):
            tree = tree._asdict()
        if not isinstance(tree, Mapping | tuple | list):
            return []
        items = tree.items() if isinstance(tree, Mapping) else enumerate(tree)
        return [found for key, value in items for found in walk(value, (*path, str(key)))]

    names = ["_".join(path if path and not path[0].isdigit() else ("output", *path)) for path in walk(outputs, ())]
    count = len(tensors_in(outputs))
    if names == ["output_0"]:
        return ["output"]
    return names if len(set(names)) == count else [f"output_{index}" for index in range(count)]


def _plain(tensor: Tensor, *, copy: bool) -> Tensor:
    """On the CPU, densely laid out, and in FP32 if it is a float: narrower precisions are made from the FP32 file."""
    kind = torch.float32 if tensor.is_floating_point() else tensor.dtype
    return tensor.detach().to("cpu", kind, copy=copy).contiguous()


def _twin(model: nn.Module, *, share: bool) -> nn.Module:
    """A copy to export from. With `share`, its parameters use the original's memory where that is on the CPU."""
    while isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel) or hasattr(model, "_orig_mod"):
        model = model.get_submodule("_orig_mod" if hasattr(model, "_orig_mod") else "module")
    memo: dict[int, Any] = {
        id(weight): nn.Parameter(_plain(weight, copy=not share), requires_grad=False) for weight in model.parameters()
    }
    for module in model.modules():
        for value in (*module.buffers(recurse=False), *vars(module).values()):
            if isinstance(value, Tensor):
                memo.setdefault(id(value), _plain(value, copy=True))
    try:
        return copy.deepcopy(model, memo)
    except (TypeError, RuntimeError) as error:
        raise InputError(
            "The model cannot be copied, and export never works on the original.",
            cause=str(error),
            remedy="Keep open files, locks and activations out of the modules' attributes.",
        ) from error


def _replace(model: nn.Module, pattern: str, make: Callable[..., Any]) -> None:
    replaced: list[str] = []
    for name, module in list(model.named_modules(remove_duplicate=False))[1:]:
        if any(name.startswith(f"{parent}.") for parent in replaced):
            continue
        if fnmatchcase(name, pattern) or type(module).__name__ == pattern:
            with blamed_on(f"Replacing {name} for export"):
                replacement = make(module)
            if not isinstance(replacement, nn.Module):
                raise InputError(
                    f"The function under `export.replace` returned {type(replacement).__name__} for {name}.",
                    remedy="Make it take the module and return an nn.Module.",
                )
            model.set_submodule(name, replacement)
            replaced.append(name)
    if not replaced:
        classes = sorted({type(module).__name__ for module in model.modules()})
        raise InputError(
            f"`{pattern}` under `export.replace` matches no module.",
            cause=f"The model's classes are {', '.join(classes)}.",
            remedy="Give one of those, a module's name, or a pattern such as `head.*.act`.",
        )
