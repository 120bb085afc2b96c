"""The options that several commands share."""

import re
from pathlib import Path
from typing import Annotated

import typer

from boardfit_core.errors import InputError

Devices = Annotated[
    list[str] | None,
    typer.Option("--device", "-d", metavar="PROFILE", help="A shipped profile or a path; repeats. [default: cpu]"),
]
Ssh = Annotated[str | None, typer.Option("--ssh", metavar="USER@HOST", help="Where the board is, as `ssh` takes it.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Shapes = Annotated[
    list[str] | None,
    typer.Option("--shape", metavar="[NAME=]1x3x224x224", help="The shape of a dynamic input; repeats."),
]
Data = Annotated[
    Path | None,
    typer.Option("--data", metavar="PATH", help="Real inputs: a folder of images, or a .npy or .npz file."),
]
Mean = Annotated[
    str | None, typer.Option("--mean", metavar="R,G,B", help="For images scaled to 0-1. [default: ImageNet's]")
]
Std = Annotated[str | None, typer.Option("--std", metavar="R,G,B", help="Likewise. [default: ImageNet's]")]


def parse_shapes(texts: list[str] | None) -> dict[str, tuple[int, ...]]:
    """By input name; a shape with no name goes under `""`."""
    shapes = {}
    for text in texts or ():
        name, _, sizes = text.rpartition("=")
        parts = re.split(r"\s*[x,\N{MULTIPLICATION SIGN}]\s*", sizes.strip("[]() ").lower())
        if not all(re.fullmatch(r"0*[1-9][0-9]{0,8}", part) for part in parts):
            raise InputError(f"{text!r} is not a shape.", remedy="Write it as 1x3x224x224, or as images=1x3x224x224.")
        shapes[name.strip()] = tuple(map(int, parts))
    return shapes


def parse_numbers(text: str | None, option: str) -> tuple[float, ...] | None:
    if text is None:
        return None
    try:
        return tuple(float(part) for part in text.strip("[]() ").split(","))
    except ValueError:
        raise InputError(f"{option} is {text!r}.", remedy="Write it as 0.485,0.456,0.406, or as one number.") from None
