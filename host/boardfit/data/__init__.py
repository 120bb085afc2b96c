"""Readers and preprocessing."""

from boardfit.data.boxes import Boxes
from boardfit.data.datasets import Batch, Dataset, Repeatable
from boardfit.data.images import ImageSet, image_folder
from boardfit.data.splits import Splits

__all__ = ["Batch", "Boxes", "Dataset", "ImageSet", "Repeatable", "Splits", "image_folder"]
