"""The host's side of a runtime: which files it runs, and in which precisions."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from boardfit.graphs import Port
from boardfit.spec.arrays import Runner
from boardfit.spec.fallback import Evidence
from boardfit.spec.recipes import Precision, Recipe


@dataclass(frozen=True)
class Package:
    """A model as it goes to the device."""

    path: Path
    """The file that runs."""
    inputs: tuple[Port, ...]
    precision: Precision
    side_files: tuple[str, ...] = ()
    """Relative to the folder of `path`."""
    onnx: Path | None = None
    """The ONNX file that it is or was made from, where that is known."""
    provider_options: dict[str, dict[str, str]] = field(default_factory=dict)
    runtime_options: dict[str, str] = field(default_factory=dict)
    """What this file needs of the runtime. The profile's own options win."""
    has_nms: bool = False
    """Its outputs are detections, whose order a rounding error can change."""
    narrowed: bool = False
    """The provider computes in FP16, whatever the file says."""


class Backend(Protocol):
    """Made as `Backend(profile, info)` on connecting, where it raises if the device cannot be used."""

    is_accelerator: bool

    def recipe(self, precision: Precision) -> Recipe | None:
        """None where the device has no use for that precision."""

    def package(self, path: Path) -> Package:
        """Convert the user's file if the runtime needs that, and refuse one that the device cannot run."""

    def deployable(self, path: Path) -> Path:
        """The file to deliver for `path`: itself, or its conversion, written beside it."""

    def evidence(self, package: Package, reported: Evidence) -> Evidence:
        """What the agent reported of the placement, with whatever the host knows besides."""

    def reference(self, package: Package) -> Runner | None:
        """Runs on the host what the device should compute, or None where the host cannot."""
