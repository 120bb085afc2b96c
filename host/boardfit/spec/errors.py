"""The errors that users of the Python API catch."""

from boardfit_core.errors import BoardfitError, DeviceError, InputError

__all__ = ["BoardfitError", "DeviceError", "InputError"]
