"""Fit a PyTorch vision model to a budget that is measured on the device.

The names in `__init__.pyi` load on first use, so that measuring and checking never pay for importing torch.
"""

import os

import lazy_loader

# ONNX Runtime's official builds report their sessions over the network unless this is set before they load.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
