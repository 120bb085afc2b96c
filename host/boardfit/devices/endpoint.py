"""Where an agent listens, and how reaching it fails for good."""

from dataclasses import dataclass, field

from boardfit_core.errors import DeviceError


@dataclass(frozen=True)
class Endpoint:
    address: str
    """`HOST:PORT` or `unix:PATH`."""
    token: str = field(repr=False)
    certificate: bytes | None = None


class Refused(DeviceError):
    """Trying again would not help: a wrong token, login or host key."""
