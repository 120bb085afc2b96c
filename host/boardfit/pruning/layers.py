"""The layers that do a model's work, and how much each does at a given width."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from torch import Tensor

from boardfit.pruning.flow import PRODUCTS, Flow
from boardfit.pruning.wiring import Wiring, wirings


class Work(NamedTuple):
    """What a layer, or a model, does for one example. These are the terms of a latency model."""

    dense_macs: int = 0
    depthwise_macs: int = 0
    activations: int = 0
    """Values written."""
    patches: int = 0
    """Values gathered to turn dense convolutions with a kernel above 1x1 into matrix products."""
    parameters: int = 0
    layers: int = 0
    reads: int = 0
    """Values that dense layers take in, one for each tap: `patches`, with 1x1 convolutions and linear layers too."""

    @property
    def macs(self) -> int:
        return self.dense_macs + self.depthwise_macs

    def __add__(self, other: "Work") -> "Work":  # type: ignore[override]
        return Work(*(a + b for a, b in zip(self, other, strict=True)))

    def __sub__(self, other: "Work") -> "Work":
        return Work(*(a - b for a, b in zip(self, other, strict=True)))


@dataclass(frozen=True, eq=False)
class Layer:
    name: str
    weight: str
    """Empty for attention's matrix products, whose `reads` and `writes` are heads."""
    kind: Literal["dense", "transposed", "depthwise", "attention"]
    reads: np.ndarray
    """The unit of each input channel."""
    writes: np.ndarray
    positions: tuple[int, ...]
    """The places at which its kernel is applied, for each time that it runs."""
    taps: int
    """Multiplications for one output value, from one input channel."""
    groups: int = 1
    wiring: Wiring = Wiring(None)  # noqa: RUF009
    coverage: float = 1.0
    """The share of its taps that meet in one output: below 1 where a transposed convolution has a stride."""

    @property
    def mixes(self) -> bool:
        """Whether it makes new channels from its inputs, where other layers pass each one through."""
        return self.kind in ("dense", "transposed")

    def as_blocks(self, weight: Tensor) -> Tensor:
        """The weight as groups x outputs x inputs x taps."""
        weight = weight.transpose(0, 1) if self.kind == "transposed" else weight
        return weight.reshape(self.groups, len(weight) // self.groups, weight.shape[1], self.taps)

    def from_blocks(self, blocks: Tensor, like: Tensor) -> Tensor:
        return (blocks.transpose(1, 2) if self.kind == "transposed" else blocks).reshape(like.shape).to(like.dtype)

    def work(self, reads: int, writes: int) -> Work:
        positions, runs = sum(self.positions), len(self.positions)
        weights = writes * self.taps * (reads // self.groups if self.mixes else 1)
        if self.kind == "attention":
            return Work(dense_macs=weights * positions, activations=writes * positions, layers=runs)
        parameters = weights + writes * (bool(self.wiring.bias) + 2 * bool(self.wiring.norm))
        if self.kind == "depthwise":
            return Work(0, weights * positions, writes * positions, 0, parameters, runs)
        taken = reads * self.taps * positions
        return Work(weights * positions, 0, writes * positions, taken * (self.taps > 1), parameters, runs, taken)


def find_layers(flow: Flow, units: np.ndarray, batch: int) -> list[Layer]:
    wired = wirings(flow.tape)
    layers: dict[str, Layer] = {}
    for op, reads, writes in flow.layer_ops:
        weight, groups = op.args["weight"], op.args.get("groups", 1)
        transposed = "transpose" in op.name
        written = max(1, math.prod(op.outputs[0].shape) // len(writes))
        values = math.prod(op.inputs[0].shape) // len(reads) if transposed else written
        earlier = layers[weight.name].positions if weight.name in layers else ()
        layers[weight.name] = Layer(
            name=weight.name.removesuffix(".weight"),
            weight=weight.name,
            kind="transposed" if transposed else "depthwise" if 1 < groups == len(reads) else "dense",
            reads=units[reads],
            writes=units[writes],
            positions=(*earlier, max(1, values // batch)),
            taps=math.prod(weight.shape[2:]),
            groups=groups,
            wiring=wired[weight.name],
            coverage=values / written,
        )
    products = []
    for op in flow.tape.ops:
        if op.name in PRODUCTS and op.outputs[0].from_input:
            label = flow.labels.get(op.outputs[0])
            heads = units[label.ids] if label else np.array([-1])
            taps = op.inputs[0].shape[-1] if op.name in ("matmul", "bmm") else 2 * op.inputs[1].shape[-2]
            positions = math.prod(op.outputs[0].shape) // len(heads) // batch
            products.append(Layer(op.module, "", "attention", heads, heads, (positions,), taps))
    return [*layers.values(), *products]
