"""The errors that users see. Each gives the fact, then the cause and the remedy on lines of their own."""

from __future__ import annotations


class BoardfitError(Exception):
    """A failure that the user can act on."""

    def __init__(self, fact: str, *, cause: str = "", remedy: str = "") -> None:
        super().__init__(fact)
        self.fact = fact
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        details = [f"  {line}" for part in (self.cause, self.remedy) for line in part.splitlines()]
        return "\n".join([self.fact, *details])


class InputError(BoardfitError):
    """A file, setting, model or data set cannot be used as given."""


class DeviceError(BoardfitError):
    """The device could not be reached, or could not run the model."""
