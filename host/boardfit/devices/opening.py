"""Connecting to a profile's device, once it is shown to be the device that the profile means."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from boardfit.devices import readings
from boardfit.devices.endpoint import Refused
from boardfit.devices.link import Link
from boardfit.devices.profiles import load_profile, suits
from boardfit.spec.arrays import Arrays
from boardfit.spec.device import DeviceInfo
from boardfit.spec.measurement import Measurement, MeasureOptions
from boardfit.spec.profile import Profile
from boardfit.spec.settings import parse
from boardfit_core import archive, wire
from boardfit_core.errors import DeviceError

if TYPE_CHECKING:
    from boardfit.devices.backend import Backend
    from boardfit.devices.device import Device


class WrongHardware(Refused):
    """The agent runs on something other than what the profile expects."""


@contextmanager
def connect(profile: Profile | str | Path) -> Iterator["Device"]:
    """Reach the profile's agent, starting one if it is to run here or on a board that has none."""
    profile = profile if isinstance(profile, Profile) else load_profile(profile)
    with Link(profile) as link:
        description = link.client.describe(wire.DescribeRequest(runtimes=[profile.runtime]))
        info = readings.device_info(profile.name, description, description.runtimes[0])
        require_expected(profile, info)
        if info.runtime.problem:
            raise DeviceError(
                f"{profile.runtime} does not load on {profile.name}.",
                cause=info.runtime.problem,
                remedy="Install it for the agent's Python, or set `python` in the profile.",
            )

        from boardfit.devices.device import Device

        yield Device(profile, info, link, backend_for(profile, info))


def measure(
    path: Path | str,
    device: Profile | str | Path = "cpu",
    *,
    ssh: str | None = None,
    inputs: Arrays | None = None,
    **options: Any,
) -> Measurement:
    """Measure one model on a device. `options` are the fields of `MeasureOptions`."""
    checked = parse(MeasureOptions, options, origin="The options for measuring")
    with connect(load_profile(device, ssh)) as connected:
        return connected.measure(path, checked, inputs)


def require_expected(profile: Profile, info: DeviceInfo) -> None:
    if profile.expects and not suits(profile, info.hardware):
        where = "this machine" if profile.is_local else profile.ssh or profile.address
        raise WrongHardware(
            f"The profile {profile.name} is for {profile.expects.name}, and {where} is not one.",
            cause=f"It is: {info.hardware}. Its device tree does not name {' or '.join(profile.expects.compatible)}.",
            remedy="Say where the board is with --ssh USER@HOST, or choose a profile from `boardfit devices`."
            + "\nWith no board, `boardfit rknn simulate` gives placement and outputs." * (profile.runtime == "rknn"),
        )
    if profile.address and info.agent_build != archive.build():
        raise Refused(
            f"The agent at {profile.address} is from another version of boardfit.",
            cause=f"Its build is {info.agent_build}, and this one's is {archive.build()}.",
            remedy="Replace it with the one that `boardfit agent bundle` writes.",
        )


def backend_for(profile: Profile, info: DeviceInfo) -> "Backend":
    if profile.runtime == "rknn":
        from boardfit.devices.rknn import RknnBackend

        return RknnBackend(profile, info)
    from boardfit.devices.onnx_backend import OnnxBackend

    return OnnxBackend(profile, info)
