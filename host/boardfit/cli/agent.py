"""`boardfit agent`: the agent on a board, through SSH or as a file to copy by hand."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from boardfit.cli.options import Json, Ssh

if TYPE_CHECKING:
    from boardfit.devices.ssh import Board
    from boardfit_agent.launcher.status import Status

agent = typer.Typer(
    help="Install, start and stop the agent on a board. Other commands install and start it when they need it.",
    no_args_is_help=True,
)

Device = Annotated[str, typer.Option("--device", "-d", metavar="PROFILE", help="A shipped profile or a path.")]
Wheels = Annotated[
    Path | None, typer.Option(metavar="FOLDER", help="Take the board's wheels from this folder, and download none.")
]


def _on_board(device: str, ssh: str | None, as_json: bool, action: "Callable[[Board], Status]") -> None:
    from boardfit.cli import terminal
    from boardfit.devices import load_profile
    from boardfit.devices.ssh import logged_in

    with terminal.showing_events(), logged_in(load_profile(device, ssh=ssh)) as board:
        found = action(board)
    if as_json:
        terminal.show_json(found.to_json())
    else:
        terminal.show(f"{board.name}: {found}")


@agent.command()
def install(device: Device = "cpu", ssh: Ssh = None, wheels: Wheels = None, as_json: Json = False) -> None:
    """Install or update the agent, with the wheels that the board lacks. It needs no root."""
    _on_board(device, ssh, as_json, lambda board: board.set_up(start=False, wheel_folder=wheels))


@agent.command()
def start(device: Device = "cpu", ssh: Ssh = None, wheels: Wheels = None, as_json: Json = False) -> None:
    """Start the agent on the board's loopback, installing it first if need be."""
    _on_board(device, ssh, as_json, lambda board: board.set_up(start=True, wheel_folder=wheels))


@agent.command()
def stop(
    device: Device = "cpu",
    ssh: Ssh = None,
    force: Annotated[bool, typer.Option("--force", help="Stop it even if another command is using it.")] = False,
    as_json: Json = False,
) -> None:
    """Stop this account's agents on the board."""
    _on_board(device, ssh, as_json, lambda board: board.stop(force=force))


@agent.command()
def status(device: Device = "cpu", ssh: Ssh = None, as_json: Json = False) -> None:
    """Say what is installed and running on the board."""
    _on_board(device, ssh, as_json, lambda board: board.status())


@agent.command()
def bundle(
    device: Device = "cpu",
    ssh: Ssh = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The file to write.")] = Path("boardfit-agent.pyz"),
    python_version: Annotated[str | None, typer.Option(metavar="3.N", help="The board's `python3 -V`.")] = None,
    machine: Annotated[str | None, typer.Option(metavar="NAME", help="The board's `uname -m`.")] = None,
    glibc: Annotated[str | None, typer.Option(metavar="2.N", help="The board's `ldd --version`; 2.31 if not.")] = None,
    wheels: Wheels = None,
) -> None:
    """Write the agent and a board's wheels as one file. With --ssh, the board says which wheels it needs."""
    from boardfit.cli import terminal
    from boardfit.devices import load_profile
    from boardfit.devices.ssh import logged_in, stated_platform, write_bundle

    profile = load_profile(device, ssh=ssh)
    with terminal.showing_events():
        if profile.ssh and not (python_version or machine or glibc):
            with logged_in(profile) as board:
                found = board.status()
            platform = found.platform
            names = write_bundle(out, profile, platform, lacking=found.lacking, wheel_folder=wheels)
        else:
            platform = stated_platform(profile, python_version, machine, glibc)
            names = write_bundle(out, profile, platform, wheel_folder=wheels)
    terminal.show(f"Wrote {out} ({out.stat().st_size / 1e6:.1f} MB) for {platform}, with {names or 'no wheels'}.")
    terminal.show(f"Copy it to the board, and run `python3 {out.name} start` there.")
