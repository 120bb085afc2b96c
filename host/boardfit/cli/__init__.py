"""The `boardfit` command. One file per command; each imports what it needs only when it runs."""

import sys

import typer

from boardfit.cli.agent import agent
from boardfit.cli.bench import bench
from boardfit.cli.check import check
from boardfit.cli.devices import devices
from boardfit.cli.diff import diff
from boardfit.cli.doctor import doctor
from boardfit.cli.init import init
from boardfit.cli.optimize import optimize
from boardfit.cli.quantize import quantize
from boardfit.cli.report import report
from boardfit.cli.rknn import rknn
from boardfit_core.errors import BoardfitError, DeviceError

app = typer.Typer(
    help="Fit a PyTorch vision model to a budget that is measured on the device.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(optimize)
app.command()(report)
app.command()(bench)
app.command()(check)
app.command()(quantize)
app.command()(diff)
app.command()(devices)
app.command()(doctor)
app.command()(init)
app.add_typer(agent, name="agent")
app.add_typer(rknn, name="rknn")


def exit_code(error: BoardfitError) -> int:
    return 3 if isinstance(error, DeviceError) else 2


def main() -> None:
    try:
        app()
    except BoardfitError as error:
        from boardfit.cli.terminal import show_error

        show_error(error)
        sys.exit(exit_code(error))
