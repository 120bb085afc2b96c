"""NumPy arrays to messages and back. Only plain numbers and text cross the wire, never objects."""

from __future__ import annotations

from typing import Iterable

import numpy as np

from boardfit_core import limits, wire
from boardfit_core.errors import InputError

_NUMERIC = {"bool", "float16", "float32", "float64"} | {f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)}


def pack(arrays: Iterable[np.ndarray]) -> wire.Batch:
    arrays = [np.asarray(array) for array in arrays]
    limits.check_batch(sum(array.nbytes for array in arrays))
    return wire.Batch(tensors=map(_pack, arrays))


def unpack(batch: wire.Batch) -> tuple[np.ndarray, ...]:
    return tuple(_unpack(tensor) for tensor in batch.tensors)


def _pack(array: np.ndarray) -> wire.Tensor:
    if array.dtype.kind in "OU" and all(isinstance(value, str) for value in array.flat):
        return wire.Tensor(dtype="str", shape=array.shape, strings=[str(value) for value in array.flat])
    _require_numeric(array.dtype.name)
    data = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
    return wire.Tensor(dtype=array.dtype.name, shape=array.shape, data=data)


def _unpack(tensor: wire.Tensor) -> np.ndarray:
    try:
        if tensor.dtype == "str":
            return np.array(list(tensor.strings), dtype=object).reshape(tuple(tensor.shape))
        _require_numeric(tensor.dtype)
        values = np.frombuffer(tensor.data, np.dtype(tensor.dtype).newbyteorder("<"))
        # The copy is aligned and writable, as the arrays of a real application are.
        return values.reshape(tuple(tensor.shape)).astype(tensor.dtype)
    except ValueError as error:
        raise InputError("A tensor's data does not fit its shape.", cause=str(error)) from error


def _require_numeric(dtype: str) -> None:
    if dtype not in _NUMERIC:
        raise InputError(
            f"A tensor of type {dtype[:40]} cannot be sent to or from a device.",
            remedy="Give the model inputs and outputs that are tensors of numbers, booleans or text.",
        )
