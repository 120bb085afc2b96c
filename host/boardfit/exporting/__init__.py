"""PyTorch to ONNX, with its parity check."""

from boardfit.exporting.export import Exported, export_onnx

__all__ = ["Exported", "export_onnx"]
