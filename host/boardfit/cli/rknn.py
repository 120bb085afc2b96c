"""`boardfit rknn`: Rockchip's toolkit on this machine."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from boardfit.cli.options import Data, Json, Mean, Std, parse_numbers

if TYPE_CHECKING:
    from boardfit.devices.rknn import Simulation

rknn = typer.Typer(
    help="Set up Rockchip's toolkit, and convert or simulate a model with no board.", no_args_is_help=True
)

Device = Annotated[str, typer.Option(metavar="PROFILE", help="A profile whose runtime is rknn.")]


@rknn.command()
def setup(
    version: Annotated[
        str | None,
        typer.Option(metavar="X.Y.Z", help="No newer than the board's librknnrt. The newest tested by default."),
    ] = None,
    python: Annotated[Path | None, typer.Option(help="Build the environment from this Python, not boardfit's.")] = None,
) -> None:
    """Install rknn-toolkit2, under Rockchip's own licence, in an environment of its own."""
    from boardfit.cli import terminal
    from boardfit.devices.rknn import toolkit

    with terminal.showing_events():
        found = toolkit.set_up(version or toolkit.DEFAULT_VERSION, python=python)
    terminal.show(f"rknn-toolkit2 {found.version} is ready in {found.python.parents[1]}.")


@rknn.command()
def convert(
    model: Annotated[Path, typer.Argument(metavar="MODEL.onnx", help="A QDQ model runs in INT8, any other in FP16.")],
    out: Annotated[Path | None, typer.Option(metavar="FILE.rknn", help="Beside the model by default.")] = None,
    device: Device = "rk3588",
    as_json: Json = False,
) -> None:
    """Write the file that the NPU runs, and say where its layers will run."""
    from boardfit.cli import terminal
    from boardfit.devices import load_profile
    from boardfit.devices import rknn as rockchip

    with terminal.showing_events():
        found = rockchip.convert(load_profile(device), model, out)
    if as_json:
        terminal.show_json(found.to_json())
    else:
        show_simulation(found)
        terminal.show(f"Wrote {found.rknn}.")


@rknn.command()
def simulate(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX file, or a .rknn file that boardfit made.")],
    data: Data = None,
    mean: Mean = None,
    std: Std = None,
    layers: Annotated[bool, typer.Option("--layers", help="List every layer, with its estimated cycles.")] = False,
    device: Device = "rk3588",
    as_json: Json = False,
) -> None:
    """With no board: where each layer would run, and how far the outputs are from ONNX Runtime's. Gives no latency."""
    from boardfit import devices, graphs
    from boardfit.cli import terminal
    from boardfit.devices import rknn as rockchip
    from boardfit.devices.rknn.header import is_rknn

    with terminal.showing_events():
        inputs = None
        if data and not is_rknn(model):
            means, stds = parse_numbers(mean, "--mean"), parse_numbers(std, "--std")
            inputs = devices.inputs_from(data, graphs.inspect(model).inputs, mean=means, std=stds)
        found = rockchip.simulate(devices.load_profile(device), model, inputs)
    if as_json:
        terminal.show_json(found.to_json())
    else:
        show_simulation(found, layers=layers)


def show_simulation(found: "Simulation", *, layers: bool = False) -> None:
    from boardfit.cli import terminal
    from boardfit.devices import verdict

    size = f"{found.size_bytes / 1e6:.2f} MB"
    terminal.show(
        f"{found.model}: {found.precision.upper()}, {size} as .rknn, by rknn-toolkit2 {found.toolkit}", "bold"
    )
    if layers and found.layers:
        rows = [[each.name, each.op, each.input_type, each.provider, f"{each.cost:,.0f}"] for each in found.layers]
        terminal.show_table(["Layer", "Operator", "Type", "Runs on", "Estimated cycles"], rows, text_columns=4)
    terminal.show(verdict.describe(found.fallback, "NPU"), "yellow" if found.fallback.fell_back else "")
    for node in found.fallback.nodes:
        if not node.harmless:
            terminal.show(f"  {node.name} ({node.op}) on the {node.provider}. {node.remedy}".rstrip())
    if found.fallback.int8 and found.fallback.int8.nodes:
        terminal.show(verdict.describe_int8(found.fallback.int8), "yellow")
    if outputs := found.outputs:
        by = "in shape, or by NaN" if outputs.error is None else f"by {outputs.error:.2%}"
        terminal.show(
            f"The simulator's outputs differ from ONNX Runtime's {by} ({outputs.tolerance:.0%} is allowed).",
            "" if outputs.agrees else "yellow",
        )
    terminal.show("Simulated on this machine: there is no latency without a board.")
