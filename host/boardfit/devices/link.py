"""The way to a profile's agent, kept open: a link that is lost is made again, with a bounded back-off."""

import re
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from typing import Self, TypeVar

from boardfit.devices import local
from boardfit.devices.client import Client, LinkLost
from boardfit.devices.endpoint import Endpoint, Refused
from boardfit.spec import events
from boardfit.spec.profile import Profile
from boardfit_core import transport, wire
from boardfit_core.errors import DeviceError, InputError
from boardfit_core.failures import NotStored

T = TypeVar("T")

# A request that brings the device down each time must not be repeated all night.
_ATTEMPTS = 4
_FIRST_PAUSE_S = 0.1
_LONGEST_PAUSE_S = 8
_STATUS_S = 10


class Link:
    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        """The first connection is not retried: an agent that is not there is most likely not coming."""
        self._open()
        self._in_use = True
        return self

    def __exit__(self, *_: object) -> None:
        self._in_use = False
        self._stack.close()

    def persist(self, work: Callable[[Client], T]) -> T:
        """Do `work`, which must be safe to repeat from its start."""
        if not self._in_use:
            raise InputError(f"{self._profile.name} was used after its `with connect(...)` block had ended.")
        for _ in range(_ATTEMPTS - 1):
            try:
                return work(self.client)
            except NotStored:
                continue
            except LinkLost as error:
                self._reopen(error)
        return work(self.client)

    def _open(self) -> None:
        with ExitStack() as stack:
            endpoint = stack.enter_context(_endpoint(self._profile))
            self.client = Client(endpoint, self._profile.name, self._profile.stall_seconds)
            stack.callback(self.client.close)
            self._stack = stack.pop_all()

    def _reopen(self, loss: DeviceError) -> None:
        name, allowed_s = self._profile.name, self._profile.reconnect_seconds
        events.emit(events.Caution(f"The link to {name} was lost. Trying again for up to {allowed_s:g} s."))
        deadline, pause_s, latest = time.monotonic() + allowed_s, _FIRST_PAUSE_S, loss
        while (left_s := deadline - time.monotonic()) > 0:
            self._stack.close()
            time.sleep(min(pause_s, left_s))
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
            try:
                self._open()
                self.client.send([])
            except Refused:
                raise
            except DeviceError as error:
                latest = error
            else:
                return
        raise DeviceError(
            f"The link to {name} was lost, and did not come back in {allowed_s:g} s.",
            cause=latest.cause or latest.fact,
            remedy="Check the device's power and network, then run the same command again.",
        ) from latest


def describe(endpoint: Endpoint) -> wire.Description:
    """What an agent says of itself and its hardware, without importing a runtime or waiting for a turn."""
    client = Client(endpoint, "the device", _STATUS_S)
    try:
        return client.describe(wire.DescribeRequest())
    finally:
        client.close()


def _endpoint(profile: Profile) -> AbstractContextManager[Endpoint]:
    if profile.ssh:
        from boardfit.devices import ssh

        return ssh.endpoint(profile)
    return nullcontext(_running(profile)) if profile.address else local.endpoint(profile)


def _running(profile: Profile) -> Endpoint:
    assert profile.address and profile.token_file
    if not re.fullmatch(r"(\[[0-9a-fA-F:.]+\]|[\w.-]+):\d{1,5}", profile.address):
        raise InputError(f"`address` is {profile.address!r}.", remedy="Write it as HOST:PORT, such as orin-1:7443.")
    if profile.certificate is None and not transport.is_loopback(profile.address):
        raise InputError(
            f"The profile {profile.name} would send its token and models to {profile.address} in the clear.",
            remedy="Add `certificate`, the one that the agent was started with, or use `ssh` in place of `address`.",
        )
    token = _read(profile.token_file).decode("utf-8-sig", errors="replace").strip()
    if not transport.TOKEN.fullmatch(token):
        raise InputError(
            f"{profile.token_file} does not hold a token.", remedy="Copy the file `token` from the agent's home folder."
        )
    return Endpoint(profile.address, token, _read(profile.certificate) if profile.certificate else None)


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} could not be read.", cause=error.strerror or "", remedy="Check the path.") from error
