"""The one training loop, and what plugs into it."""

from boardfit.training.distillation import Distillation
from boardfit.training.loop import train
from boardfit.training.schedule import Schedule
from boardfit.training.terms import Term

__all__ = ["Distillation", "Schedule", "Term", "train"]
