"""The host's side of a board that runs RKNN."""

import re
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from boardfit import graphs
from boardfit.devices.backend import Package
from boardfit.devices.rknn import conversion, toolkit
from boardfit.devices.rknn.fitting import MAX_IR_VERSION, MAX_OPSET
from boardfit.devices.rknn.header import Header, is_rknn, read_header
from boardfit.spec import events
from boardfit.spec.arrays import Runner
from boardfit.spec.device import DeviceInfo
from boardfit.spec.fallback import Evidence
from boardfit.spec.profile import Profile
from boardfit.spec.recipes import Precision, Recipe
from boardfit_core.errors import DeviceError, InputError


def recipe_for(precision: Precision) -> Recipe:
    """The NPU has no FP32: the toolkit makes FP16 of such a file."""
    return Recipe("rknn", precision, MAX_OPSET, MAX_IR_VERSION, signed_activations=True)


def checked_header(path: Path, profile: Profile) -> Header:
    header, chip = read_header(path), conversion.chip_of(profile)
    if chip not in header.chips:
        raise InputError(
            f"{path} was converted for {', '.join(header.chips)}, and {profile.name} is an {chip}.",
            remedy="Give the ONNX file instead, and it will be converted for this chip.",
        )
    return header


class RknnBackend:
    is_accelerator = True

    def __init__(self, profile: Profile, info: DeviceInfo) -> None:
        self._profile = profile
        self._library = info.runtime.version
        self._cautioned: set[str] = set()

    def recipe(self, precision: Precision) -> Recipe:
        """A search asks for this first, so it learns here of a toolkit that is missing or too new."""
        _ = self._toolkit
        return recipe_for(precision)

    def package(self, path: Path) -> Package:
        if not is_rknn(path):
            converted = conversion.convert(path, self._profile, self._toolkit)
            return Package(converted.path, read_header(converted.path).inputs, converted.record.precision, onnx=path)
        header, record = checked_header(path, self._profile), conversion.record_of(path)
        # The user's own file is measured as production would run it, whatever the versions.
        if _release(header.toolkit) > _release(self._library) > () and header.toolkit not in self._cautioned:
            self._cautioned.add(header.toolkit)
            text = (
                f"{path.name} is from rknn-toolkit2 {header.toolkit}, and the board has the older librknnrt "
                f"{self._library}. It may not load, or may give wrong outputs."
            )
            events.emit(events.Caution(text))
        precision = record.precision if record else header.precision
        return Package(path, header.inputs, precision, onnx=conversion.source_of(path, record))

    def deployable(self, path: Path) -> Path:
        """The .rknn, written beside the ONNX file."""
        if is_rknn(path):
            return path
        return conversion.save(conversion.convert(path, self._profile, self._toolkit), path.with_suffix(".rknn")).path

    def evidence(self, package: Package, reported: Evidence) -> Evidence:
        if reported.kernels:
            return replace(reported, source="board")
        record = conversion.record_of(package.path)
        return replace(reported, kernels=record.layers, source="converter") if record and record.layers else reported

    def reference(self, package: Package) -> Runner | None:
        """ONNX Runtime, not the simulator, so that a fault of the converter's shows too."""
        return graphs.host_runner(package.onnx) if package.onnx else None

    @cached_property
    def _toolkit(self) -> toolkit.Toolkit:
        found = toolkit.required()
        if _release(found.version) > _release(self._library) > ():
            raise DeviceError(
                f"{self._profile.name} has librknnrt {self._library}, older than this machine's rknn-toolkit2 "
                f"{found.version}.",
                cause="A library may refuse a newer toolkit's models, or run them wrongly.",
                remedy=f"Put librknnrt.so {found.version} in /usr/lib on the board, or run "
                f"`boardfit rknn setup --version {self._library}` here.",
            )
        return found


def _release(version: str) -> tuple[int, ...]:
    """Empty where the version is unknown."""
    found = re.match(r"(\d+)\.(\d+)\.(\d+)", version)
    return tuple(map(int, found.groups())) if found else ()
