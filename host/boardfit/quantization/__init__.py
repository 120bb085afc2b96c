"""Calibration, sensitivity, the plan and the QDQ writer."""

from boardfit.quantization.conversion import convert

__all__ = ["convert"]
