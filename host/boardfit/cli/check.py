"""`boardfit check`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from boardfit.cli import options
from boardfit_core.errors import InputError

if TYPE_CHECKING:
    from boardfit.checking import CheckResult

_STYLES = {"fail": "red", "warn": "yellow", "skip": "dim"}


def _file(text: str, metavar: str = "FILE") -> Any:
    return typer.Option(metavar=metavar, help=text)


def _rise(text: str, *names: str) -> Any:
    return typer.Option(*names, metavar="PERCENT", help=f"How far {text}")


def check(
    target: Annotated[Path, typer.Argument(metavar="MODEL|SUITE", help="An ONNX or .rknn file, or a suite's .yaml.")],
    device: options.Devices = None,
    ssh: options.Ssh = None,
    baseline: Annotated[Path | None, _file("Fail on what is worse than in this baseline.")] = None,
    save_baseline: Annotated[Path | None, _file("Write a baseline, accepting today's fallen nodes.")] = None,
    save_baselines: Annotated[bool, typer.Option("--save-baselines", help="Write all of a suite's baselines.")] = False,
    baseline_model: Annotated[Path | None, _file("Time in turn with the model that this replaces.", "MODEL")] = None,
    original: Annotated[Path | None, _file("Fail if slower than this FP32 original.", "MODEL")] = None,
    latency_ms: Annotated[float | None, typer.Option(help="Budget: at most this latency.")] = None,
    percentile: Annotated[int | None, typer.Option(help="For --latency-ms: 50, 90 or 99. [default: 90]")] = None,
    fps: Annotated[float | None, typer.Option(help="Budget: at least this many frames a second.")] = None,
    streams: Annotated[int | None, typer.Option(help="For --fps: inferences at once. [default: 1]")] = None,
    size_mb: Annotated[float | None, typer.Option(help="Budget: at most this size.")] = None,
    memory_mb: Annotated[float | None, typer.Option(help="Budget: at most this peak memory.")] = None,
    tolerance: Annotated[str | None, _rise("latency may rise. [default: 5]")] = None,
    memory_tolerance: Annotated[str | None, _rise("peak memory may rise. [default: 10]")] = None,
    size_tolerance: Annotated[str | None, _rise("size may rise. [default: 5]")] = None,
    shape: options.Shapes = None,
    data: options.Data = None,
    mean: options.Mean = None,
    std: options.Std = None,
    as_json: options.Json = False,
    junit: Annotated[Path | None, _file("Write JUnit XML.")] = None,
    markdown: Annotated[Path | None, _file("Write Markdown.")] = None,
    html: Annotated[Path | None, _file("Write a self-contained page.")] = None,
) -> None:
    """Fail on a fallback, wrong outputs, a missed budget or a slowdown."""
    from boardfit.checking.entry import cases_for
    from boardfit.checking.schedule import run_cases
    from boardfit.checking.suite import read_suite
    from boardfit.cli import terminal
    from boardfit.devices import load_profile
    from boardfit.report.check_files import write_reports

    budget = _given(
        latency_ms=latency_ms, percentile=percentile, fps=fps, streams=streams, size_mb=size_mb, memory_mb=memory_mb
    )
    inputs = _given(
        data=data,
        mean=options.parse_numbers(mean, "--mean"),
        std=options.parse_numbers(std, "--std"),
        shapes=options.parse_shapes(shape),
    )
    settings = _given(
        baseline=baseline,
        save_baseline=save_baseline,
        baseline_model=baseline_model,
        original=original,
        budget=budget,
        tolerance=_given(latency=tolerance, memory=memory_tolerance, size=size_tolerance),
        inputs=inputs,
    )
    is_suite = target.suffix.lower() in (".yaml", ".yml")
    if is_suite and (settings or device or ssh):
        raise InputError(
            f"{target} is a suite, which gives its own devices, inputs, budgets and baselines.",
            remedy="Put those settings in the file. To write its baselines, use `--save-baselines`.",
        )
    if save_baselines and not is_suite:
        raise InputError("`--save-baselines` is for a suite.", remedy="For one model, use `--save-baseline FILE`.")
    if is_suite:
        cases = read_suite(target, saving=save_baselines)
    else:
        cases = cases_for(target, [load_profile(name, ssh) for name in device or ["cpu"]], **settings)

    with terminal.showing_events():
        results = run_cases(cases)
    several = is_suite or len(results) > 1
    if as_json:
        terminal.show_json([result.to_json() for result in results] if several else results[0].to_json())
    elif several or not results[0].error:
        _show(results, brief=several)
    write_reports(results, junit=junit, markdown_file=markdown, html=html)
    _exit(results)


def _given(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None and value != {}}


def _show(results: list["CheckResult"], *, brief: bool) -> None:
    from boardfit.cli import terminal
    from boardfit.report import check_text

    terminal.show_table(check_text.HEADER, list(map(check_text.row, results)), text_columns=check_text.TEXT_COLUMNS)
    for result in results:
        if lines := list(check_text.lines(result, brief=brief)):
            terminal.show(check_text.title(result), "bold")
            for status, line in lines:
                terminal.show(f"  {line}", _STYLES.get(status or "", ""))
    if brief:
        terminal.show(check_text.tally(results), "bold")


def _exit(results: list["CheckResult"]) -> None:
    """A failed check outranks an error, so that a job which is retried when a board is down cannot lose one."""
    from boardfit.cli import exit_code, terminal

    errors = list(dict.fromkeys(result.error for result in results if result.error))
    for error in errors:
        terminal.show_error(error)
    codes = [1 for result in results if result.failures] + [exit_code(error) for error in errors]
    raise typer.Exit(min(codes, default=0))
