"""Errors as they cross the wire, keeping their kind and their wording."""

from __future__ import annotations

from boardfit_core import wire
from boardfit_core.errors import BoardfitError, DeviceError, InputError

TRAILER = "failure-bin"
# gRPC refuses trailers of over 8 kB, after encoding.
_CAUSE_BYTES = 3000
_LINE_BYTES = 600


class ModelFailed(DeviceError):
    """The device is up, but this model failed on it."""


class NotStored(DeviceError):
    """A file is not in the agent's store, or no longer."""


_KINDS = {
    wire.Failure.REQUEST: InputError,
    wire.Failure.MODEL: ModelFailed,
    wire.Failure.NOT_STORED: NotStored,
    wire.Failure.DEVICE: DeviceError,
}


def to_message(error: BoardfitError) -> wire.Failure:
    return wire.Failure(
        fact=shortened(error.fact, _LINE_BYTES),
        cause=shortened(error.cause, _CAUSE_BYTES),
        remedy=shortened(error.remedy, _LINE_BYTES),
        blame=next((blame for blame, kind in _KINDS.items() if isinstance(error, kind)), wire.Failure.DEVICE),
    )


def to_error(failure: wire.Failure) -> BoardfitError:
    return _KINDS.get(failure.blame, DeviceError)(failure.fact, cause=failure.cause, remedy=failure.remedy)


def shortened(text: str, size_bytes: int) -> str:
    """Keeps both ends: what went wrong is usually said first or last."""
    data = text.encode(errors="replace")
    if len(data) > size_bytes:
        data = data[: size_bytes // 2] + b" [...] " + data[-size_bytes // 2 :]
    return data.decode(errors="ignore")
