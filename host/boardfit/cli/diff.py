"""`boardfit diff`: where two ONNX models part."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from boardfit.cli.options import Data, Json, Mean, Shapes, Std, parse_numbers, parse_shapes

if TYPE_CHECKING:
    from boardfit.graphs import Divergence

_ROWS = 40


def diff(
    reference: Annotated[Path, typer.Argument(metavar="A.onnx", help="The model that is taken to be right.")],
    other: Annotated[Path, typer.Argument(metavar="B.onnx", help="Its quantized, converted or re-exported twin.")],
    data: Data = None,
    mean: Mean = None,
    std: Std = None,
    shape: Shapes = None,
    tolerance: Annotated[
        float | None,
        typer.Option(min=1e-12, max=1e3, metavar="ERROR", help="Exit with 1 if the outputs differ by more than this."),
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="List every layer of a long model.")] = False,
    as_json: Json = False,
) -> None:
    """Compare two models layer by layer: the first layer that parts, and the three that add the most error."""
    from boardfit import devices, graphs
    from boardfit.cli import terminal
    from boardfit.devices.inputs import input_sets

    with terminal.showing_events():
        ports = graphs.inspect(reference).inputs
        shapes, means, stds = parse_shapes(shape), parse_numbers(mean, "--mean"), parse_numbers(std, "--std")
        given = devices.inputs_from(data, ports, shapes=shapes, mean=means, std=stds) if data else None
        found = graphs.layer_errors(reference, other, input_sets(ports, shapes, given), tolerance=tolerance)
    if as_json:
        terminal.show_json(found.to_json() | {"inputs": "real" if data else "random"})
    else:
        _show(found, every=every, real=data is not None)
    if tolerance is not None and not found.outputs.relative <= tolerance:
        raise typer.Exit(1)


def _show(found: "Divergence", *, every: bool, real: bool) -> None:
    from boardfit.cli import terminal

    marks = {layer: f"worst {place}" for place, layer in enumerate(found.worst if found.first else (), 1)}
    if found.first:
        marks[found.first] = ", ".join(filter(None, ["first", marks.get(found.first)]))
    largest = set(sorted(found.layers, key=lambda layer: -layer.added)[:_ROWS])
    shown = [layer for layer in found.layers if every or layer in largest or layer in marks]
    terminal.show_table(
        ["Module", "Operator", "Error", "Added", "Largest", ""],
        [
            [
                e.module or e.node or e.tensor,
                e.op,
                f"{e.error:.2e}",
                f"{e.added:.2e}",
                f"{e.max_abs:.3g}",
                marks.get(e, ""),
            ]
            for e in shown
        ],
        text_columns=2,
    )
    if len(shown) < len(found.layers):
        terminal.show(f"These {len(shown)} of {len(found.layers)} layers add the most error; --all lists the rest.")
    if found.unmatched:
        terminal.show(f"Nodes of the first model with no counterpart of the same shape: {len(found.unmatched)}.")
    terminal.show(str(found))
    on = f"{found.samples} samples" if real else "noise; give --data for figures that hold on real images"
    outputs = found.outputs
    by = f"cannot be compared: {outputs.mismatch}" if outputs.mismatch else f"differ by {outputs.relative:.2g} on {on}"
    terminal.show(f"The outputs {by}.", "bold")
