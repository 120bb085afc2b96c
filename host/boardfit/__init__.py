"""Fit a PyTorch vision model to a budget that is measured on the device.

Names load on first use, so that measuring and checking never pay for importing torch.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from boardfit.checking import check as check
    from boardfit.checking import check_suite as check_suite
    from boardfit.devices import measure as measure
    from boardfit.exporting import diff as diff
    from boardfit.exporting import export_onnx as export_onnx
    from boardfit.models import CustomTask as CustomTask
    from boardfit.models import Detector as Detector
    from boardfit.models.snapshots import load_snapshot as load_snapshot
    from boardfit.models.snapshots import save_snapshot as save_snapshot
    from boardfit.pruning import prune as prune
    from boardfit.search import optimize as optimize
    from boardfit.spec.events import listening as listening
    from boardfit.spec.job import Job as Job
    from boardfit.training.qat_stage import quantize as quantize
    from boardfit.training.stages import distill as distill
    from boardfit.training.stages import finetune as finetune
    from boardfit.training.stages import sparsify as sparsify
    from boardfit_core.errors import BoardfitError as BoardfitError
    from boardfit_core.errors import BudgetError as BudgetError
    from boardfit_core.errors import DeviceError as DeviceError
    from boardfit_core.errors import InputError as InputError

# ONNX Runtime's official builds report their sessions over the network unless this is set before they load.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

_HOMES = {
    "check": "boardfit.checking",
    "check_suite": "boardfit.checking",
    "load_snapshot": "boardfit.models.snapshots",
    "prune": "boardfit.pruning",
    "save_snapshot": "boardfit.models.snapshots",
    "measure": "boardfit.devices",
    "CustomTask": "boardfit.models",
    "Detector": "boardfit.models",
    "diff": "boardfit.exporting",
    "export_onnx": "boardfit.exporting",
    "optimize": "boardfit.search",
    "listening": "boardfit.spec.events",
    "Job": "boardfit.spec.job",
    "quantize": "boardfit.training.qat_stage",
    "distill": "boardfit.training.stages",
    "finetune": "boardfit.training.stages",
    "sparsify": "boardfit.training.stages",
    "BoardfitError": "boardfit_core.errors",
    "BudgetError": "boardfit_core.errors",
    "DeviceError": "boardfit_core.errors",
    "InputError": "boardfit_core.errors",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'boardfit' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
