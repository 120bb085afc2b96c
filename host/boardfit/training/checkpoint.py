"""A training's last sound state: in memory to go back to, and on disk to resume from."""

import copy
import io
import pickle
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from boardfit.spec import events
from boardfit.spec.files import atomic
from boardfit.training.optimizer import Optimizer
from boardfit.training.team import Team

_FORMAT = 1
_WRITE_EVERY_S = 20


class Position(NamedTuple):
    steps: int = 0
    seconds: float = 0.0
    tenths: int = 0
    divergences: int = 0


class Checkpoint:
    def __init__(self, trained: nn.Module, optimizer: Optimizer, path: Path | None) -> None:
        self._trained = trained
        self._optimizer = optimizer
        self._path = path
        self._written_s = 0.0
        self.keep(Position())

    def keep(self, position: Position) -> None:
        self.position = position
        optimizers = [part.state_dict() for part in self._optimizer.parts]
        self._state: dict[str, Any] = copy.deepcopy({"weights": self._trained.state_dict(), "optimizers": optimizers})
        if self._path and position.seconds >= self._written_s + _WRITE_EVERY_S:
            self._written_s = position.seconds
            # Writing for itself, torch would hide a full disk behind an error of its own.
            torch.save({"format": _FORMAT, "position": tuple(position), **self._state}, content := io.BytesIO())
            with atomic(self._path) as scratch:
                scratch.write_bytes(content.getbuffer())

    def restore(self) -> None:
        self._trained.load_state_dict(self._state["weights"])
        for part, state in zip(self._optimizer.parts, copy.deepcopy(self._state["optimizers"]), strict=True):
            part.load_state_dict(state)

    def resume(self, team: Team) -> Position:
        """Take up the state on the first rank's disk, if there is one."""
        if self._path and self._path.exists():
            fresh = self._state
            try:
                self._state = torch.load(self._path, map_location="cpu", weights_only=True)
                self.restore()
                self.position = Position(*self._state["position"])
                self._written_s = self.position.seconds
                events.emit(events.Notice(f"Resuming the training at step {self.position.steps}."))
            except (RuntimeError, ValueError, KeyError, EOFError, OSError, pickle.UnpicklingError):
                events.emit(events.Caution(f"{self._path} is damaged, so this training starts again."))
                self._state = fresh
                self.restore()
        if (resumed := team.share((self.position, self._state) if self.position.steps else None)) and not team.leads:
            self.position, self._state = resumed
            self.restore()
        return self.position
