"""Reaching a board through SSH: logging in, setting up its agent, and the tunnel that carries gRPC."""

from boardfit.devices.ssh.bundle import stated_platform, write_bundle
from boardfit.devices.ssh.deploy import Board, endpoint, logged_in

__all__ = ["Board", "endpoint", "logged_in", "stated_platform", "write_bundle"]
