"""Calibration, sensitivity, the plan and the QDQ writer."""

from boardfit.quantization.conversion import convert
from boardfit.quantization.mixing import mix_precision

__all__ = ["convert", "mix_precision"]
