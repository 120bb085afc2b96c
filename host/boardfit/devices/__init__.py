"""Profiles, the agent's client, SSH, RKNN conversion and the fallback verdict.

Names load on first use, so that reading a profile does not pay for gRPC and ONNX.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from boardfit.devices.device import Device as Device
    from boardfit.devices.inputs import inputs_from as inputs_from
    from boardfit.devices.opening import connect as connect
    from boardfit.devices.opening import measure as measure
    from boardfit.devices.profiles import load_profile as load_profile
    from boardfit_core.failures import ModelFailed as ModelFailed

_HOMES = {
    "Device": "boardfit.devices.device",
    "inputs_from": "boardfit.devices.inputs",
    "connect": "boardfit.devices.opening",
    "measure": "boardfit.devices.opening",
    "load_profile": "boardfit.devices.profiles",
    "ModelFailed": "boardfit_core.failures",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
