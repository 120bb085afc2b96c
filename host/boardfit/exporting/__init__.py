"""PyTorch to ONNX, with its parity check."""

from boardfit.exporting.diffing import diff
from boardfit.exporting.export import Exported, export_onnx
from boardfit.exporting.parity import ParityError

__all__ = ["Exported", "ParityError", "diff", "export_onnx"]
