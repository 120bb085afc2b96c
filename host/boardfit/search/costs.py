"""Guesses at what a layer costs on the device. They rank cuts and choose what to measure; they are never reported."""

from boardfit.pruning import Work
from boardfit.spec.recipes import Precision


def time_cost(work: Work) -> float:
    """In dense multiplications. The weights are from ONNX Runtime's INT8 kernels, timed one by one on an x86 CPU."""
    moved = 20 * work.activations + 22 * work.reads + 5 * work.parameters
    return work.dense_macs + 16 * work.depthwise_macs + moved + 1_000_000 * work.layers


def size_cost(work: Work, precision: Precision) -> float:
    """In bytes."""
    return {"fp32": 4, "fp16": 2, "int8": 1}[precision] * work.parameters + 800 * work.layers
