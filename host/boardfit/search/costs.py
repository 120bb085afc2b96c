"""Guesses at what a layer costs on the device. They rank cuts and choose what to measure; they are never reported."""

from boardfit.pruning import Work
from boardfit.spec.recipes import Precision


def time_cost(work: Work) -> float:
    """In dense multiplications. Memory traffic and depthwise layers cost far more than their arithmetic says."""
    return (
        work.dense_macs
        + 12 * work.depthwise_macs
        + 40 * work.activations
        + 6 * work.patches
        + 3 * work.parameters
        + 200_000 * work.layers
    )


def size_cost(work: Work, precision: Precision) -> float:
    """In bytes."""
    return {"fp32": 4, "fp16": 2, "int8": 1}[precision] * work.parameters + 800 * work.layers
