"""Reads structure off a tape: what follows each layer, the shortcut that it is added to, and the residual blocks."""

from collections import defaultdict
from dataclasses import dataclass

from torch import nn

from boardfit.pruning.flow import WEIGHTED
from boardfit.pruning.tape import Call, Op, Tape, Value


@dataclass(frozen=True)
class Shortcut:
    """The input of the module `source`, passed through the module `through` if there is one."""

    source: str
    through: str | None = None


@dataclass(frozen=True)
class Wiring:
    bias: str | None
    norm: str | None = None
    """The BatchNorm that alone reads the layer's output."""
    shortcut: Shortcut | None = None
    rectified: bool = False
    """Whether only a ReLU reads the result, after the norm and the shortcut."""
    chosen: bool = False
    """Whether the rows that it works on were picked by the data."""


def within(name: str, module: str) -> bool:
    return not module or name == module or name.startswith(f"{module}.")


def is_batch_norm(module: nn.Module) -> bool:
    """By name, since each library has a FrozenBatchNorm of its own with no base in common."""
    return any("BatchNorm" in kind.__name__ for kind in type(module).__mro__)


def wirings(tape: Tape) -> dict[str, Wiring]:
    """By the name of each layer's weight."""
    uses: dict[str, list[Op]] = defaultdict(list)
    for op in tape.ops:
        if op.name in WEIGHTED and op.args["weight"].name:
            uses[op.args["weight"].name].append(op)
    readers: dict[Value | None, list[Call]] = defaultdict(list)
    for call in tape.single_calls:
        readers[call.input].append(call)
    return {name: _wiring(ops, tape, readers) for name, ops in uses.items()}


def _wiring(ops: list[Op], tape: Tape, readers: dict[Value | None, list[Call]]) -> Wiring:
    op, value = ops[0], ops[0].outputs[0]
    bias = op.args["bias"].name if op.args["bias"] else None
    if len(ops) > 1:
        return Wiring(bias, chosen=any(op.outputs[0].chosen for op in ops))
    norm = shortcut = None
    for call in readers[value] if op.name != "linear" or len(value.shape) == 2 else ():
        if normed := _normed(call, value, tape):
            norm, value = call.module, normed
            break
    if len(value.users) == 1 and _is_sum(add := value.users[0]) and value not in tape.outputs:
        other = add.inputs[add.inputs[0] is value]
        if shortcut := _shortcut(other, op, tape, readers):
            value = add.outputs[0]
    rectified = bool(value.users) and all(map(_is_relu, value.users)) and value not in tape.outputs
    return Wiring(bias, norm, shortcut, rectified, value.chosen)


def _normed(call: Call, value: Value, tape: Tape) -> Value | None:
    """What the call makes of `value` before any activation of its own, if it is a BatchNorm, frozen or not."""
    module = tape.modules[call.module]
    if not is_batch_norm(module) or value in tape.outputs:
        return None
    if any(getattr(module, name, None) is None for name in ("weight", "bias", "running_var", "eps")):
        return None
    if any(not call.start <= user.index < call.stop for user in value.users):
        return None
    inside = tape.ops[call.start : call.stop]
    return next((op.outputs[0] for op in inside if op.name in ("batch_norm", "add") and op.outputs[0].from_input), None)


def _is_sum(op: Op) -> bool:
    shapes = [value.shape for value in op.inputs]
    return op.name == "add" and op.args.get("alpha") == 1 and len(shapes) == 2 and shapes[0] == shapes[1]


def _is_relu(op: Op) -> bool:
    return op.name in ("relu", "relu6") or (op.name == "hardtanh" and op.args["min_val"] == 0)


def _shortcut(value: Value, layer: Op, tape: Tape, readers: dict[Value | None, list[Call]]) -> Shortcut | None:
    def source(of: Value | None) -> str | None:
        return next((call.module for call in reversed(readers[of]) if call.start <= layer.index), None) if of else None

    if found := source(value):
        return Shortcut(found)
    for call in tape.single_calls:
        if call.output is value and not call.start <= layer.index < call.stop:
            layers = sum(op.name in WEIGHTED for op in tape.ops[call.start : call.stop])
            # Of two branches that meet, the deeper one mends the sum. Equal branches each keep their own aim.
            if layers == 1 and call.input is not layer.inputs[0] and (found := source(call.input)):
                return Shortcut(found, call.module)
    return None


def residual_blocks(tape: Tape) -> list[str]:
    """The innermost modules that only add to their input, and so can be left out."""
    blocks = [call.module for call in tape.single_calls if call.module and _is_block(call, tape)]
    return [block for block in blocks if not any(other != block and within(other, block) for other in blocks)]


def _is_block(call: Call, tape: Tape) -> bool:
    def carries_input(value: Value) -> bool:
        if value is call.input:
            return True
        op = value.maker
        if not op or op.index < call.start:
            return False
        return (_is_sum(op) or _is_relu(op) or op.name in ("contiguous", "clone")) and any(
            map(carries_input, op.inputs)
        )

    if not call.input or not call.output or not carries_input(call.output):
        return False
    inside = tape.ops[call.start : call.stop]
    made = [value for op in inside for value in op.outputs if value is not call.output]
    stored = [value for op in inside for value in op.inputs if value.name and within(value.name, call.module)]
    private = all(call.start <= user.index < call.stop for value in made + stored for user in value.users)
    return private and not {*made} & {*tape.outputs} and any(op.name in WEIGHTED for op in inside)
