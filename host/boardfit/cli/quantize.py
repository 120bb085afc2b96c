"""`boardfit quantize`."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from boardfit.cli import options
from boardfit_core.errors import InputError

if TYPE_CHECKING:
    from boardfit.quantization.fitting import Quantized
    from boardfit.spec.arrays import Arrays
    from boardfit.spec.quantization import LayerPlan, TensorRange

_ROWS = 10

Images = Annotated[
    Path | None, typer.Option(metavar="FOLDER", help="Images like those it will see, or a .npy or .npz file.")
]
Others = Annotated[Path | None, typer.Option(metavar="FOLDER", help="Other images, to measure the error on.")]
Method = Annotated[Literal["least_error", "percentile", "minmax"] | None, typer.Option(help="[default: least_error]")]
Resize = Annotated[Literal["stretch", "crop", "letterbox"], typer.Option(help="How an image is fitted to the input.")]


def quantize(
    model: Annotated[Path, typer.Argument(metavar="MODEL.onnx", help="An FP32 file.")],
    out: Annotated[Path, typer.Option("--out", "-o", metavar="FILE")],
    calibration: Images = None,
    validation: Others = None,
    device: Annotated[
        str, typer.Option("--device", "-d", metavar="PROFILE", help="A shipped profile or a path.")
    ] = "cpu",
    ssh: options.Ssh = None,
    precision: Annotated[Literal["int8", "fp16"], typer.Option()] = "int8",
    mean: options.Mean = None,
    std: options.Std = None,
    resize: Resize = "stretch",
    colour: Annotated[Literal["rgb", "bgr"], typer.Option()] = "rgb",
    shape: options.Shapes = None,
    images: Annotated[int | None, typer.Option(help="How many to calibrate on. [default: 128]")] = None,
    method: Method = None,
    percentiles: Annotated[str | None, typer.Option(metavar="LOW,HIGH", help="[default: 0.1,99.9]")] = None,
    keep_float: Annotated[
        list[str] | None, typer.Option(metavar="LAYER", help="A module or a pattern; repeats.")
    ] = None,
    min_signal_db: Annotated[
        float | None,
        typer.Option(help="Keep layers in float until the outputs are this far above the noise. [default: 15]"),
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="List every layer.")] = False,
    as_json: options.Json = False,
) -> None:
    """Quantize an ONNX file for a device, and show what each layer lost."""
    from boardfit import devices, graphs
    from boardfit.cli import terminal
    from boardfit.devices.inputs import batches_from
    from boardfit.quantization import fitting
    from boardfit.spec.quantization import QuantizationSettings
    from boardfit.spec.settings import parse

    given = {
        "images": images,
        "method": method or (percentiles and "percentile"),
        "percentiles": options.parse_numbers(percentiles, "--percentiles"),
        "keep_float": keep_float,
        "min_signal_db": min_signal_db,
    }
    settings = parse(QuantizationSettings, {k: v for k, v in given.items() if v is not None}, origin="The options")
    if calibration is None and precision == "int8":
        raise InputError("INT8 needs images to calibrate on.", remedy="Give a folder of 100 or so as --calibration.")
    ports, shapes = graphs.inspect(model).inputs, options.parse_shapes(shape)
    scaling = {"mean": options.parse_numbers(mean, "--mean"), "std": options.parse_numbers(std, "--std")}

    def read(path: Path | None) -> Iterable["Arrays"]:
        return batches_from(path, ports, shapes, {"resize": resize, "colour": colour, **scaling}) if path else ()

    profile = devices.load_profile(device, ssh)
    with terminal.showing_events():
        used, others = read(calibration), read(validation)
        with fitting.reach(profile, shapes) as board:
            result = fitting.quantize_file(model, out, board, precision, used, settings, others)
    if as_json:
        terminal.show_json(result.to_json())
    else:
        _show(result, every=every)


def _show(result: "Quantized", *, every: bool) -> None:
    from boardfit.cli import terminal
    from boardfit.report.bench_tables import HEADER, row

    plan = result.plan
    worst = sorted(
        plan.layers, key=lambda layer: (layer.reason != "sensitive", -(layer.sensitivity or 0), layer.noise_db or 0)
    )
    shown = [layer for layer in plan.layers if every or layer in worst[:_ROWS]]
    if plan.precision == "int8":
        header = ["Layer", "Precision", "Input range", "Output range", "Signal dB", "Share of error"]
        terminal.show_table(header, list(map(_row, shown)), text_columns=2)
        if len(shown) < len(plan.layers):
            terminal.show(f"These {len(shown)} of {len(plan.layers)} layers matter most; --all lists the rest.")
    if result.before and result.after:
        rows = [row(Path(each.model).name, each) for each in (result.before, result.after)]
        terminal.show_table(HEADER, rows, text_columns=3)
    summary = f"Wrote {result.path}"
    if plan.precision == "int8":
        summary += f": {plan.int8_share:.0%} of the multiplications in INT8"
        summary += f", outputs {plan.output_noise_db:.1f} dB above the noise"
    terminal.show(f"{summary}.", "bold")


def _row(layer: "LayerPlan") -> list[str]:
    def span(found: "TensorRange | None") -> str:
        return f"{found.low:.3g} to {found.high:.3g}" if found else ""

    return [
        layer.name,
        f"{layer.precision} ({layer.reason})" if layer.reason else layer.precision,
        span(layer.input_range),
        span(layer.output_range),
        "" if layer.noise_db is None else f"{layer.noise_db:.1f}",
        "" if layer.sensitivity is None else f"{layer.sensitivity:.1%}",
    ]
