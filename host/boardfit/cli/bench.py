"""`boardfit bench`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from boardfit.cli import options

if TYPE_CHECKING:
    from boardfit.spec.measurement import Measurement


def bench(
    models: Annotated[list[Path], typer.Argument(metavar="MODEL...", help="ONNX files, or .rknn for an RK3588.")],
    device: options.Devices = None,
    ssh: options.Ssh = None,
    shape: options.Shapes = None,
    data: options.Data = None,
    mean: options.Mean = None,
    std: options.Std = None,
    percentile: Annotated[int, typer.Option(help="Sample until this one is backed: 50, 90 or 99.")] = 50,
    seconds: Annotated[float | None, typer.Option(help="Sample each model for this long. [default: 2 to 10]")] = None,
    soak: Annotated[float | None, typer.Option(metavar="MINUTES", help="Run this long, and show the drift.")] = None,
    streams: Annotated[int, typer.Option(help="Measure sustained fps with this many inferences at once.")] = 1,
    batch: Annotated[int | None, typer.Option(help="Measure sustained fps at this batch size.")] = None,
    in_turn: Annotated[bool, typer.Option("--in-turn/--apart", help="Alternate the models, to cancel noise.")] = True,
    as_json: options.Json = False,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a page to send on.")] = None,
) -> None:
    """Measure latency, fps, memory and placement on a device."""
    from boardfit.cli import terminal
    from boardfit.devices import load_profile
    from boardfit.devices.benching import Bench, measure_options

    job = Bench(
        models=models,
        options=measure_options(
            seconds, soak, percentile=percentile, streams=streams, batch=batch, shapes=options.parse_shapes(shape)
        ),
        in_turn=in_turn and soak is None,
        data=data,
        mean=options.parse_numbers(mean, "--mean"),
        std=options.parse_numbers(std, "--std"),
    )
    profiles = [load_profile(name, ssh) for name in device or ["cpu"]]
    with terminal.showing_events():
        measurements, failures = job.on_each(profiles)

    if as_json and measurements:
        documents = [measurement.to_json(timings=False) for measurement in measurements]
        terminal.show_json(documents if len(models) * len(profiles) > 1 else documents[0])
    elif measurements:
        _show(measurements, soaked=soak is not None)
    if html and measurements:
        from boardfit.report.pages import write_measurements_page

        write_measurements_page(html, measurements)
    for failure in failures[:-1]:
        terminal.show_error(failure)
    if failures:
        raise failures[-1]


def _show(measurements: list["Measurement"], *, soaked: bool) -> None:
    from boardfit.cli import terminal
    from boardfit.report import bench_tables

    for line in dict.fromkeys(map(bench_tables.device_line, measurements)):
        terminal.show(line)
    names = bench_tables.names_of(measurements)
    terminal.show_table(bench_tables.HEADER, list(map(bench_tables.row, names, measurements)), text_columns=3)
    for name, measurement in zip(names, measurements, strict=True):
        terminal.show(f"{name} on {bench_tables.device_name(measurement)}", "bold")
        for line in bench_tables.details(measurement):
            terminal.show(f"  {line}")
        if soaked:
            terminal.show_table(bench_tables.SOAK_HEADER, bench_tables.soak_rows(measurement))
