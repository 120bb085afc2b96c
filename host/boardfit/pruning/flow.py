"""Follows channels through the recorded operators. An operator that is not known here freezes what it touches."""

from collections.abc import Sequence

import numpy as np
from torch import nn
from torch.nn.modules.conv import _ConvNd

from boardfit.pruning.axes import moved_axis, reshaped
from boardfit.pruning.identities import Identities, Label
from boardfit.pruning.tape import Op, Tape, Value

WEIGHTED = {"linear", *(f"conv{kind}{n}d" for kind in ("", "_transpose") for n in (1, 2, 3))}
PRODUCTS = {"matmul", "bmm", "scaled_dot_product_attention"}
_POINTWISE = {
    *("relu", "relu6", "hardtanh", "hardswish", "hardsigmoid", "leaky_relu", "gelu", "silu", "mish", "elu", "selu"),
    *("celu", "softplus", "log_sigmoid", "copy", "where", "masked_fill", "expand_as", "addcmul", "clip", "square"),
}
_COPIES = {
    "dropout",
    "feature_dropout",
    "to",
    "_to_copy",
    "type_as",
    "contiguous",
    "clone",
    "detach",
    "alias",
    "zeros_like",
    "ones_like",
}
_RESHAPES = {"view", "reshape", "_unsafe_view", "flatten", "unflatten", "squeeze", "unsqueeze", "view_as", "reshape_as"}
_PER_CHANNEL = {"batch_norm", "instance_norm", "group_norm", "prelu"}
_SPLITS = {"split", "split_with_sizes", "chunk"}


def _place(op: Op) -> str:
    return f"`{op.module}`" if op.module else "the model's own forward"


class Flow:
    """The label of every value on a tape, and the ties between them."""

    def __init__(self, tape: Tape) -> None:
        self.tape = tape
        self.ids = Identities()
        self.labels: dict[Value, Label] = {}
        self.layer_ops: list[tuple[Op, np.ndarray, np.ndarray]] = []
        """Each convolution or linear operator on a stored weight, with the identities that it reads and writes."""
        for op in tape.ops:
            if op.inputs and not op.name.startswith("new_"):
                self._follow(op)
        feeding: set[Value] = set()
        for op in reversed(tape.ops):
            if op.name in WEIGHTED or not feeding.isdisjoint(op.outputs):
                feeding.update(op.inputs)
        self.ids.outputs = [label.ids for label in map(self.label, tape.outputs) if label]
        self.ids.outputs += [writes for op, _, writes in self.layer_ops if op.outputs[0] not in feeding]

    def label(self, value: Value) -> Label | None:
        """A stored tensor is taken to have its channels on its last long axis. A wrong guess only freezes them."""
        long = [axis for axis, size in enumerate(value.shape) if size > 1]
        if value.name and long and value not in self.labels:
            for axis in long[:-1]:
                self.ids.freeze(self.ids.of_tensor(value.name, axis, value.shape[axis]), f"`{value.name}` is shared")
            self.labels[value] = Label(long[-1], self.ids.of_tensor(value.name, long[-1], value.shape[long[-1]]))
        return self.labels.get(value)

    def _follow(self, op: Op) -> None:
        self._reason = f"`{op.name}` in {_place(op)} needs them all"
        if not op.outputs or any(0 in value.shape for value in op.outputs[:1] if op.name in _RESHAPES):
            self._freeze(op.inputs)
        elif op.name in WEIGHTED:
            self._layer(op)
        elif op.name in _COPIES:
            self._set(op.outputs[0], self.label(op.inputs[0]))
        elif op.pointwise or op.name in _POINTWISE:
            self._set(op.outputs[0], self._joined(op.inputs, len(op.outputs[0].shape)))
        elif op.name in PRODUCTS:
            self._product(op)
        elif op.name in _PER_CHANNEL or op.name in ("layer_norm", "rms_norm"):
            self._norm(op)
        elif op.name in _RESHAPES:
            self._reshape(op)
        elif op.name in ("cat", "concat", "concatenate", "stack"):
            self._concatenate(op)
        else:
            self._move(op)

    def _set(self, value: Value, label: Label | None) -> None:
        if label and len(label.ids) > 1:
            self.labels[value] = label
        elif label:
            self.ids.freeze(label.ids, "there is only one")

    def _freeze(self, values: Sequence[Value], reason: str = "") -> None:
        for label in filter(None, map(self.label, values)):
            self.ids.freeze(label.ids, reason or self._reason)

    def _along(self, value: Value, axis: int) -> np.ndarray:
        """The identities along `axis`: frozen ones, if the value has none there."""
        label = self.label(value)
        if label and label.axis == axis % len(value.shape):
            return label.ids
        self._freeze([value])
        ids = self.ids.fresh(value.shape[axis])
        self.ids.freeze(ids, self._reason)
        return ids

    def _joined(self, values: Sequence[Value], rank: int) -> Label | None:
        """Tie values that are broadcast against each other."""
        labelled = [(value, label) for value in values if (label := self.label(value))]
        if not labelled:
            return None
        leader, label = max(labelled, key=lambda pair: pair[0].from_input)
        from_end = label.axis - len(leader.shape)
        for value in values:
            if len(value.shape) >= -from_end and value.shape[from_end] > 1:
                self.ids.tie(label.ids, self._along(value, from_end))
            else:
                self._freeze([value])
        return Label(rank + from_end, label.ids)

    def _layer(self, op: Op) -> None:
        source, weight, bias, output = op.args["input"], op.args["weight"], op.args["bias"], op.outputs[0]
        groups, transposed = op.args.get("groups", 1), "transpose" in op.name
        owner = self.tape.modules.get((weight.name or "").rpartition(".")[0])
        plain_groups = groups == 1 or (isinstance(owner, _ConvNd) and not transposed)
        if not weight.name or not plain_groups or len(weight.shape) < 2:
            self._freeze(op.inputs, f"{_place(op)} does not use a stored weight in the usual way")
            return
        axis = -1 if op.name == "linear" else 1 - len(weight.shape)
        reads = self._along(source, axis)
        writes = self.ids.of_tensor(weight.name, int(transposed), output.shape[axis])
        if 1 < groups == len(reads):
            self.ids.tie(writes, reads.repeat(len(writes) // groups))
        else:
            self.ids.tie(reads, self.ids.of_tensor(weight.name, int(not transposed), len(reads)))
            if groups > 1:
                self.ids.balanced += [reads.reshape(groups, -1), writes.reshape(groups, -1)]
        if bias:
            self.ids.tie(writes, self._along(bias, 0))
        if isinstance(self.tape.modules[op.module], nn.MultiheadAttention):
            self.ids.freeze(np.concatenate([reads, writes]), f"`{op.module}` is an nn.MultiheadAttention, of one width")
        self.layer_ops.append((op, reads, writes))
        self._set(output, Label(axis % len(output.shape), writes))

    def _product(self, op: Op) -> None:
        """Heads pass through a matrix product. Its rows and columns stay whole."""
        rank = len(op.outputs[0].shape)
        for value in op.inputs:
            label = self.label(value)
            if label and label.axis >= len(value.shape) - 2:
                self._freeze(op.inputs)
                return
        self._set(op.outputs[0], self._joined(op.inputs, rank))

    def _norm(self, op: Op) -> None:
        source, *stored = op.inputs
        normalized = len(op.args.get("normalized_shape", ()))
        label = self.label(source)
        if normalized > 1 or (normalized and label and label.axis < len(source.shape) - 1):
            apart = label and label.axis < len(source.shape) - normalized
            self._freeze(stored if apart else op.inputs)
            self._set(op.outputs[0], label)
            return
        axis = len(source.shape) - 1 if normalized else min(1, len(source.shape) - 1)
        ids = self._along(source, axis)
        for value in stored:
            if value.shape[0] == len(ids):
                self.ids.tie(ids, self._along(value, 0))
        if normalized:
            self.ids.layer_normed.append(ids)
        elif op.name == "group_norm":
            self.ids.group_normed.append(ids)
            self.ids.balanced.append(ids.reshape(op.args["num_groups"], -1))
        self._set(op.outputs[0], Label(axis, ids))

    def _reshape(self, op: Op) -> None:
        """Channels spread over several axes may be cut along one of them only, so they are tied across the others."""
        source, output = op.inputs[0], op.outputs[0]
        if not (label := self.label(source)):
            return
        spread, ids = reshaped(label, source.shape, output.shape)
        varying = [place for place in range(ids.ndim) if (ids != ids.take([0], place)).any()] or [0]
        attributes = vars(self.tape.modules[op.module]).items()
        counts = {n for key, n in attributes if key.endswith(("heads", "head")) and isinstance(n, int)}
        heads = [place for place in varying[:-1] if ids.shape[place] in counts]
        free = heads[-1] if heads else max(reversed(varying), key=lambda place: ids.shape[place])
        rows = np.moveaxis(ids, free, 0).reshape(ids.shape[free], -1)
        self.ids.tie(rows, rows[:, :1])
        if spread[free] == 0 and source.from_input:
            self.ids.freeze(label.ids, f"{_place(op)} folds them into the batch")
        self._set(output, Label(spread[free], rows[:, 0]))

    def _concatenate(self, op: Op) -> None:
        output = op.outputs[0]
        axis = op.args["dim"] % len(output.shape)
        labels = [label for label in map(self.label, op.inputs) if label]
        if op.name != "stack" and any(label.axis == axis for label in labels):
            self._set(output, Label(axis, np.concatenate([self._along(value, axis) for value in op.inputs])))
        elif label := self._joined(op.inputs, len(op.inputs[0].shape)):
            self._set(output, Label(label.axis + (op.name == "stack" and axis <= label.axis), label.ids))

    def _move(self, op: Op) -> None:
        source, *others = op.inputs
        self._freeze(others)
        if not (label := self.label(source)):
            return
        if (axis := moved_axis(op, label.axis)) is not None:
            for output in op.outputs:
                self._set(output, Label(axis, label.ids))
        elif op.name in _SPLITS or (op.name == "slice" and op.args["step"] == 1):
            start = slice(op.args.get("start"), None).indices(len(label.ids))[0]
            for output in op.outputs:
                self.ids.pieces.append(label.ids[start : start + output.shape[label.axis]])
                self._set(output, Label(label.axis, self.ids.pieces[-1]))
                start += output.shape[label.axis]
        else:
            self._freeze([source])
