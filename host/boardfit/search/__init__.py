"""The closed loop: what the device measures chooses the next candidate."""

from boardfit.search.loop import optimize

__all__ = ["optimize"]
