"""Profiles, the agent's client, SSH, RKNN conversion and the fallback verdict.

The names in `__init__.pyi` load on first use, so that reading a profile does not pay for gRPC and ONNX.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
