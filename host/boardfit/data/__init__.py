"""Readers and preprocessing."""

from boardfit.data.datasets import Batch, Dataset, Repeatable

__all__ = ["Batch", "Dataset", "Repeatable"]
