"""From the exporter's pages of traceback to the module, the line and the remedy."""

import re
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import FrameType

import torch
from torch import nn

from boardfit.exporting.preparation import unprefixed
from boardfit.graphs.names import spoken
from boardfit_core.errors import InputError

_NOT_THE_MODEL = (str(Path(torch.__file__).parent) + "/", str(Path(__file__).parent), "<")
_REPLACE = "Name a module that exports in its place under `export.replace`, or a forward under `export.forward`."


def explain(error: BaseException, model: nn.Module, *, dynamic_batch: bool) -> InputError:
    chain = list(_chain(error))
    frames = [place for link in chain for place in traceback.walk_tb(link.__traceback__)]
    said = " ".join(str(link) for link in chain)
    root = f"{type(chain[-1]).__name__}: {next(iter(str(chain[-1]).strip().splitlines()), ''):.300}"

    if node := _node_being_translated(frames):
        stack = list(node.meta.get("nn_module_stack", {}).values())
        where = _described(unprefixed(stack[-1][0]) if stack else "", model)
        lines = re.findall(r'File "(.+?)", line (\d+), in .*\n\s*(.*)', node.meta.get("stack_trace") or "")
        line = next((_line(*place) for place in reversed(lines) if _is_the_models(place[0])), "")
        if "No ONNX function found" in said:
            return InputError(f"{node.target}, in {where}, has no ONNX operator.", cause=line, remedy=_REPLACE)
        return InputError(
            f"{node.target}, in {where}, could not be written in ONNX.",
            cause=f"{line}\n{root}".strip(),
            remedy=_REPLACE,
        )

    where, line = _being_traced(frames, model)
    if re.search(r"data-dependent|DataDependent", said):
        return InputError(
            f"Python code in {where} depends on a tensor's values, which a graph cannot follow.",
            cause=line or root,
            remedy=f"Use `torch.where` or `torch.cond`, or move that step out of the model.\n{_REPLACE}",
        )
    if dynamic_batch and re.search(r"Constraints violated|inferred a static shape", said):
        return fixed_batch()
    return InputError(f"torch could not trace {where}.", cause=f"{line}\n{root}".strip(), remedy=_REPLACE)


def fixed_batch() -> InputError:
    return InputError(
        "The model cannot be exported with a dynamic batch.",
        cause="Its code needs the batch size as a Python number: a loop over samples, `len(x)`, a fixed reshape.",
        remedy="Use `x.shape[0]` or -1 and whole-batch operators, or turn `export.dynamic_batch` off.",
    )


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _node_being_translated(frames: list[tuple[FrameType, int]]) -> torch.fx.Node | None:
    nodes = (frame.f_locals.get("node") for frame, _ in reversed(frames))
    return next((node for node in nodes if isinstance(node, torch.fx.Node) and node.op == "call_function"), None)


def _being_traced(frames: list[tuple[FrameType, int]], model: nn.Module) -> tuple[str, str]:
    names = {id(module): unprefixed(name) for name, module in model.named_modules()}
    name, line = "", ""
    for frame, number in frames:
        if id(frame.f_locals.get("self")) in names:
            name = names[id(frame.f_locals["self"])]
            if _is_the_models(file := frame.f_code.co_filename):
                line = _line(file, number, traceback.FrameSummary(file, number, "").line or "")
        elif _is_the_models(file := frame.f_code.co_filename) and not file.startswith((sys.prefix, sys.base_prefix)):
            line = _line(file, number, traceback.FrameSummary(file, number, "").line or "")
    return _described(name, model), line


def _is_the_models(file: str) -> bool:
    return not file.startswith(_NOT_THE_MODEL)


def _line(file: str, number: int | str, code: str) -> str:
    return f"{file}, line {number}: {code}"


def _described(name: str, model: nn.Module) -> str:
    classes = {unprefixed(path): type(module).__name__ for path, module in model.named_modules(remove_duplicate=False)}
    return f"{name} ({classes[name]})" if name and name in classes else spoken(name)
