"""`boardfit init`."""

import re
import shlex
from pathlib import Path
from typing import Annotated

import typer


def init(
    model: Annotated[str, typer.Argument(help="FILE.py:FUNCTION, timm:NAME, torchvision:NAME or ultralytics:FILE.pt.")],
    data: Annotated[str, typer.Argument(help="Class folders, COCO JSON, Pascal VOC, a YOLO yaml or a CSV.")],
    weights: Annotated[Path | None, typer.Option(help="The trained checkpoint.")] = None,
    val: Annotated[str | None, typer.Option(help="Validation data, where DATA has no such split.")] = None,
    shape: Annotated[
        str | None, typer.Option("--input", help="SIDE, HEIGHT,WIDTH or CHANNELS,HEIGHT,WIDTH. Default: the model's.")
    ] = None,
    trust_pickle: Annotated[bool, typer.Option("--trust-pickle", help="Consent to unpickle the checkpoint.")] = False,
    device: Annotated[str, typer.Option(help="A shipped profile, or the path of your own.")] = "cpu",
    out: Annotated[Path, typer.Option(help="The job file to write.")] = Path("job.yaml"),
) -> None:
    """Look at a model and its data, and write a commented job file that runs."""
    from boardfit.cli.terminal import show, showing_events
    from boardfit.devices import load_profile
    from boardfit.models.starter import write_starter
    from boardfit.spec.data import DataSpec
    from boardfit.spec.model import ModelSpec
    from boardfit.spec.settings import parse

    load_profile(device)
    settings = {"source": model, "weights": weights, "input": _shape(shape), "trust_pickle": trust_pickle}
    with showing_events():
        model_spec = parse(ModelSpec, settings, origin="The model")
        write_starter(out, model_spec, parse(DataSpec, {"train": data, "val": val}, origin="The data"), device)
    show(f"Wrote {out}. Check its preprocessing and budget, then run: boardfit optimize {shlex.quote(str(out))}")


def _shape(text: str | None) -> list[str] | None:
    if text is None:
        return None
    sides = re.split(r"[x, ]+", text.strip("[] "))
    return {1: ["3", *sides, *sides], 2: ["3", *sides]}.get(len(sides), sides)
