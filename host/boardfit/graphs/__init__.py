"""ONNX alone: loading, inspection, running on the host, and layer-by-layer comparison.

Names load on first use, so that a command pays for importing onnx or ONNX Runtime only if it needs them.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from boardfit.graphs.agreement import Difference as Difference
    from boardfit.graphs.agreement import compare_outputs as compare_outputs
    from boardfit.graphs.batching import in_batches_of as in_batches_of
    from boardfit.graphs.comparison import layer_errors as layer_errors
    from boardfit.graphs.divergence import Divergence as Divergence
    from boardfit.graphs.divergence import LayerError as LayerError
    from boardfit.graphs.files import load_model as load_model
    from boardfit.graphs.files import save_model as save_model
    from boardfit.graphs.files import side_files as side_files
    from boardfit.graphs.host import host_runner as host_runner
    from boardfit.graphs.host import host_session as host_session
    from boardfit.graphs.names import module_in as module_in
    from boardfit.graphs.names import module_of as module_of
    from boardfit.graphs.summary import Layer as Layer
    from boardfit.graphs.summary import Port as Port
    from boardfit.graphs.summary import Summary as Summary
    from boardfit.graphs.summary import inspect as inspect

_HOMES = {
    "Difference": "agreement",
    "compare_outputs": "agreement",
    "in_batches_of": "batching",
    "layer_errors": "comparison",
    "Divergence": "divergence",
    "LayerError": "divergence",
    "load_model": "files",
    "save_model": "files",
    "side_files": "files",
    "host_runner": "host",
    "host_session": "host",
    "module_in": "names",
    "module_of": "names",
    "Layer": "summary",
    "Port": "summary",
    "Summary": "summary",
    "inspect": "summary",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
