"""Rounding weights so that their errors cancel on real inputs, where rounding to the nearest would let them add up.

The weights of an output are rounded one by one, and those not yet rounded make up for each error as far as their
inputs are correlated with its input. After Frantar et al., "GPTQ" (2023), in blocks so that its cost stays linear.
"""

import math

import numpy as np
import onnx_ir as ir

from boardfit.quantization import nodes

_BLOCK = 144
_PATCHES_PER_BATCH = 48
_PATCHES_PER_UPDATE = 384
_DAMPING = 0.01


class Patches:
    """The mean and covariance of the inputs that one output of a layer is made from, at positions drawn at random."""

    def __init__(self, layer: ir.Node, *, covariance: bool) -> None:
        self._layer, self._random = layer, np.random.default_rng(0)
        groups, _, channels, taps = nodes.kernel(layer).shape
        self._length = channels * taps
        blocks = math.ceil(self._length / _BLOCK)
        width = taps * math.ceil(channels / blocks) if taps <= _BLOCK else _BLOCK
        self._shape = groups, math.ceil(self._length / width), width
        self._count, self._total = 0, np.zeros(self._shape)
        self._products = np.zeros((*self._shape, width), np.float32) if covariance else None
        self._waiting: list[np.ndarray] = []

    @staticmethod
    def can_sample(layer: ir.Node) -> bool:
        if nodes.op(layer) == "Conv":
            return (
                len(nodes.dims(nodes.operand(layer, 1))) == 4
                and nodes.attribute(layer, "auto_pad", "NOTSET") == "NOTSET"
            )
        return nodes.op(layer) in ("Gemm", "MatMul")

    def add(self, array: np.ndarray) -> None:
        if not array.size:
            return
        if nodes.op(self._layer) == "Conv":
            self._waiting.append(self._windows(array))
        else:
            rows = array.reshape(-1, self._length)
            self._waiting.append(rows[self._drawn(len(rows))])
        if sum(map(len, self._waiting)) >= _PATCHES_PER_UPDATE:
            self._update()

    def mean(self) -> np.ndarray:
        """As [groups, inputs times taps]."""
        self._update()
        return (self._total / max(self._count, 1)).reshape(self._shape[0], -1)[:, : self._length].astype(np.float32)

    def round(self, exact: np.ndarray, top: int, *, centred: bool) -> np.ndarray:
        """`exact` is [groups, outputs, inputs times taps]. With `centred`, the bias takes up the mean error."""
        self._update()
        if self._products is None or not self._count:
            return np.rint(exact)
        mean = self._total / self._count if centred else np.zeros(self._shape)
        moments = self._products / self._count - mean[..., None] * mean[..., None, :]
        width = self._shape[2]
        # With few patches for each weight, the covariance is mostly chance.
        damping = (_DAMPING + width / self._count / 4) * np.einsum(
            "...ii", self._products
        ) / self._count / width + 1e-30
        moments += damping[..., None, None] * np.eye(width)
        # With moments = U U' and U upper triangular, column j of U is what weight j takes over from those before it.
        factor = np.linalg.cholesky(moments[..., ::-1, ::-1])[..., ::-1, ::-1]
        shares = (
            (factor / np.einsum("...ii->...i", factor)[..., None, :]).swapaxes(-1, -2).astype(np.float32, order="C")
        )

        wanted = np.ascontiguousarray(self._in_blocks(exact).transpose(0, 2, 3, 1))
        errors = np.zeros_like(wanted)
        for index in range(width):
            taken_over = (shares[:, :, index, None, :index] @ errors[:, :, :index])[:, :, 0]
            errors[:, :, index] = wanted[:, :, index] - np.rint(wanted[:, :, index] + taken_over).clip(-top, top)
        levels = np.rint(wanted - errors).reshape(len(exact), -1, exact.shape[1])
        return levels[:, : self._length].transpose(0, 2, 1)

    def _in_blocks(self, rows: np.ndarray) -> np.ndarray:
        _, blocks, width = self._shape
        if spare := blocks * width - self._length:
            rows = np.pad(rows, ((0, 0), (0, 0), (0, spare)))
        return rows.reshape(*rows.shape[:2], blocks, width)

    def _update(self) -> None:
        if self._waiting:
            rows = self._in_blocks(np.concatenate(self._waiting).reshape(-1, self._shape[0], self._length))
            self._waiting.clear()
            self._count += len(rows)
            self._total += rows.sum(0)
            if self._products is not None:
                columns = np.ascontiguousarray(rows.transpose(1, 2, 3, 0))
                self._products += columns @ columns.swapaxes(-1, -2)

    def _drawn(self, count: int) -> np.ndarray:
        return (
            np.arange(count) if count <= _PATCHES_PER_BATCH else self._random.integers(count, size=_PATCHES_PER_BATCH)
        )

    def _windows(self, array: np.ndarray) -> np.ndarray:
        layer, sides = self._layer, array.shape[2:]
        pads = nodes.attribute(layer, "pads", (0, 0, 0, 0))
        strides, dilations = (nodes.attribute(layer, key, (1, 1)) for key in ("strides", "dilations"))
        taps = [
            np.arange(size or 0) * step
            for size, step in zip(nodes.dims(nodes.operand(layer, 1))[2:], dilations, strict=True)
        ]
        counts = [
            (sides[axis] + pads[axis] + pads[axis + 2] - taps[axis][-1] - 1) // strides[axis] + 1 for axis in (0, 1)
        ]
        images, *corners = np.unravel_index(self._drawn(len(array) * counts[0] * counts[1]), (len(array), *counts))
        rows, columns = (corners[axis][:, None] * strides[axis] - pads[axis] + taps[axis] for axis in (0, 1))
        inside = ((rows >= 0) & (rows < sides[0]))[:, :, None] & ((columns >= 0) & (columns < sides[1]))[:, None]
        windows = array[images[:, None, None], :, (rows % sides[0])[:, :, None], (columns % sides[1])[:, None]]
        return (windows * inside[..., None]).transpose(0, 3, 1, 2).reshape(len(images), -1)
