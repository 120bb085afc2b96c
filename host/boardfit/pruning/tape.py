"""Records one forward pass as a graph of ATen operators, with the module that each ran in.

Inference mode leaves composite operators whole, so these are the operators that `torch.export` gives. Recording takes
about as long as the pass itself, and works on models whose control flow cannot be exported.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from boardfit.models.batches import tensors_in
from boardfit.models.resizes import SizeCall, SizeCalls, Sizes
from boardfit.models.surgery import named_tensors, twin
from boardfit.models.user_code import blamed_on
from boardfit_core.errors import InputError

_CHOOSERS = {"topk", "sort", "argsort", "argmax", "argmin", "nonzero", "nonzero_numpy", "masked_select", "nms"}


@dataclass(eq=False)
class Value:
    """A tensor at one moment: an operator that works in place makes a new value."""

    shape: tuple[int, ...]
    name: str | None = None
    """Set for a floating-point parameter or buffer."""
    from_input: bool = False
    chosen: bool = False
    """Whether its rows were picked by the data, as a detector's proposals are."""
    maker: Op | None = field(default=None, repr=False)
    users: list[Op] = field(default_factory=list, repr=False)


@dataclass(eq=False)
class Op:
    index: int
    name: str
    pointwise: bool
    module: str
    args: dict[str, Any]
    """By the names in the operator's schema, with a `Value` for each tensor."""
    outputs: list[Value]

    @cached_property
    def inputs(self) -> list[Value]:
        return [leaf for leaf in tree_leaves(list(self.args.values())) if isinstance(leaf, Value)]


@dataclass(eq=False)
class Call:
    """One run of a module. `input` and `output` are None unless they are its only tensors."""

    module: str
    input: Value | None
    start: int
    stop: int = 0
    output: Value | None = None


@dataclass(frozen=True)
class Site:
    """A reshape, split or slice as the model's code wrote it. Its operators start at `start`."""

    module: str
    call: Call
    kind: Literal["reshape", "split", "slice"]
    input: Value
    written: Sizes
    start: int


@dataclass
class Tape:
    modules: dict[str, nn.Module]
    ops: list[Op] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    sites: list[Site] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)

    @cached_property
    def single_calls(self) -> list[Call]:
        """The calls of modules that ran only once, in the order that they began."""
        counts = Counter(call.module for call in self.calls)
        return [call for call in self.calls if counts[call.module] == 1]


class _Recorder(TorchDispatchMode):
    def __init__(self, model: nn.Module, example: tuple[Tensor, ...]) -> None:
        super().__init__()
        self.tape = Tape(dict(model.named_modules()))
        self.names = {module: name for name, module in self.tape.modules.items()}
        self.open: list[Call] = []
        # Holding each tensor keeps its id from being given to another.
        self.values: dict[int, tuple[Tensor, Value]] = {}
        for name, tensor in named_tensors(model).items():
            self.value(tensor).name = name if tensor.is_floating_point() else None
        for tensor in example:
            self.value(tensor).from_input = True
        for module in self.names:
            module.register_forward_pre_hook(self.enter, with_kwargs=True)
            module.register_forward_hook(self.leave)

    def value(self, tensor: Tensor) -> Value:
        if id(tensor) not in self.values:
            self.values[id(tensor)] = tensor, Value(tuple(tensor.shape))
        return self.values[id(tensor)][1]

    def enter(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        alone = args and isinstance(args[0], Tensor) and not tensors_in((args[1:], kwargs))
        self.open.append(Call(self.names[module], self.value(args[0]) if alone else None, len(self.tape.ops)))
        self.tape.calls.append(self.open[-1])

    def leave(self, module: nn.Module, args: Any, output: Any) -> None:
        call = self.open.pop()
        call.stop = len(self.tape.ops)
        call.output = self.value(output) if isinstance(output, Tensor) else None

    def note_site(self, module: nn.Module | None, call: SizeCall) -> Sizes:
        if module in self.names:
            value, start = self.value(call.tensor), len(self.tape.ops)
            self.tape.sites.append(Site(self.names[module], self.open[-1], call.kind, value, call.written, start))
        return {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        schema = func._schema
        if args and result is args[0] and not schema.is_mutable:
            return result
        named = {argument.name: argument.default_value for argument in schema.arguments}
        named |= {argument.name: given for argument, given in zip(schema.arguments, args, strict=False)} | (
            kwargs or {}
        )
        name = func.overloadpacket.__name__.rstrip("_")
        values = tree_map_only(Tensor, self.value, named)
        op = Op(len(self.tape.ops), name, torch.Tag.pointwise in func.tags, self.open[-1].module, values, [])
        for value in op.inputs:
            value.users.append(op)
        from_input = any(value.from_input for value in op.inputs)
        chooses = name in _CHOOSERS or torch.Tag.dynamic_output_shape in func.tags
        chosen = any(value.chosen for value in op.inputs) or (chooses and from_input and self._by_data(op))
        for tensor in tensors_in(result):
            op.outputs.append(Value(tuple(tensor.shape), None, from_input, chosen, op))
            self.values[id(tensor)] = tensor, op.outputs[-1]
        self.tape.ops.append(op)
        return result

    @staticmethod
    def _by_data(op: Op) -> bool:
        return op.name != "index" or any(value.from_input for value in op.inputs[1:])


def record(model: nn.Module, example: tuple[Tensor, ...]) -> Tape:
    with blamed_on("Copying the model", "Pruning works on a copy, so `copy.deepcopy(model)` must succeed."):
        model = twin(model)
    example = tuple(tensor.clone() for tensor in example)
    recorder = _Recorder(model, example)
    try:
        with torch.inference_mode(), SizeCalls(recorder.note_site), recorder:
            result = model(*example)
    except Exception as error:
        place = f" in `{recorder.open[-1].module}`" if recorder.open and recorder.open[-1].module else ""
        raise InputError(
            f"The model failed{place} on an example of shape {', '.join(str(list(t.shape)) for t in example)}.",
            cause=f"{type(error).__name__}: {error}",
            remedy="Give an example that the model accepts, with its batch axis.",
        ) from error
    if not tensors_in(result):
        raise InputError(
            f"The model returned {type(result).__name__}, so its outputs cannot be told from its inner channels.",
            remedy="Wrap it in a module that returns tensors, alone or in tuples, lists and dicts.",
        )
    recorder.tape.outputs = [recorder.value(tensor) for tensor in tensors_in(result)]
    return recorder.tape
