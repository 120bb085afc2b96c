"""What a target wants of an ONNX file in one precision."""

from dataclasses import dataclass
from typing import Literal

Precision = Literal["fp32", "fp16", "int8"]


@dataclass(frozen=True)
class Recipe:
    """The fields after `max_ir_version` matter for INT8 only."""

    target: str
    precision: Precision
    max_opset: int
    max_ir_version: int
    signed_activations: bool = False
    symmetric_activations: bool = False
    weight_bits: Literal[7, 8] = 8
    float_bias: bool = False
