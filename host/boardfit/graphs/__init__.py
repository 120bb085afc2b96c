"""ONNX alone: loading, inspection, running on the host, and layer-by-layer comparison.

The names in `__init__.pyi` load on first use, so that a command imports onnx or ONNX Runtime only if it needs them.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
