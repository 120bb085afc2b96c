"""What a .rknn file says of itself. Rockchip does not document the format; this reads the toolkit's own notes in it."""

import ast
import json
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from boardfit.graphs.files import MAX_MODEL_BYTES
from boardfit.graphs.summary import Port
from boardfit.spec.recipes import Precision
from boardfit_core.errors import InputError

_START = struct.Struct("<8sQQ")
_LENGTH = struct.Struct("<Q")
_NOTES = b"{'attrs': {"
_MAX_NOTES_BYTES = 1_000_000


@dataclass(frozen=True)
class Header:
    toolkit: str
    chips: tuple[str, ...]
    inputs: tuple[Port, ...]
    """Images are given as NCHW, whatever the source model's layout was."""
    precision: Precision
    """That of the inputs and outputs: INT8 if any of them is quantized."""


def is_rknn(path: Path) -> bool:
    return path.suffix.lower() == ".rknn"


def read_header(path: Path) -> Header:
    try:
        if path.stat().st_size > MAX_MODEL_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_MODEL_BYTES / 1e9:.0f} GB.", remedy="Check the path.")
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} could not be read.", cause=error.strerror or "", remedy="Check the path.") from error
    try:
        return _parse(content)
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, SyntaxError, RecursionError) as error:
        cause = (
            "It is cut short or damaged." if content.startswith(b"RKNN") else "It is encrypted, or of another format."
        )
        raise InputError(
            f"{path} is not a model from rknn-toolkit2.",
            cause=cause,
            remedy="Copy or convert it again, or give the ONNX file that it was made from.",
        ) from error


def _parse(content: bytes) -> Header:
    """A short header, the compiled graph, and then a description in JSON after its length."""
    if len(content) < _START.size or not content.startswith(b"RKNN"):
        raise ValueError("no header")
    _, version, graph_bytes = _START.unpack_from(content)
    start = (64 if version > 1 else _START.size) + graph_bytes + _LENGTH.size
    length = int.from_bytes(content[start - _LENGTH.size : start], "little")
    description = json.loads(content[start : start + length].rstrip(b"\0"))
    tensors = {tensor["tensor_id"]: tensor for tensor in description["norm_tensor"]}
    links = sorted((link["left_tensor_id"], link["right_tensor_id"]) for link in description["graph"] if _feeds(link))
    notes = _notes(content)
    quantized = any(tensor["dtype"].get("qnt_method") for tensor in tensors.values())
    return Header(
        toolkit=str(description["version"]),
        chips=tuple(str(chip).lower() for chip in description["target_platform"]),
        inputs=tuple(_input(tensors[index], notes.get(tensors[index]["url"], {})) for _, index in links),
        precision="int8" if quantized else "fp16",
    )


def _feeds(link: dict[str, Any]) -> bool:
    return bool(link["left"] == "input")


def _notes(content: bytes) -> dict[str, Any]:
    """Each input's layout, type and built-in normalization: a Python literal, after its length."""
    start = content.find(_NOTES)
    length = int.from_bytes(content[start - 4 : start], "little")
    if start < 4 or length > _MAX_NOTES_BYTES:
        return {}
    return ast.literal_eval(content[start : start + length].decode())["attrs"]


def _input(tensor: dict[str, Any], notes: dict[str, Any]) -> Port:
    shape = tuple(int(size) for size in tensor["size"])
    if len(shape) == 4 and notes.get("layout") == "nhwc":
        shape = (shape[0], shape[3], shape[1], shape[2])
    # A model that normalizes for itself is fed raw pixels in production, which is also its fast path.
    normalizes = any(notes.get("mean", ())) or any(scale != 1 for scale in notes.get("std", ()))
    dtype = str(notes.get("dtype", "float32"))
    # The notes give the type after conversion; the library quantizes or narrows float32 inputs by itself.
    dtype = "float32" if dtype.startswith("float") or tensor["dtype"].get("qnt_method") else dtype
    return Port(str(tensor["url"]), "uint8" if normalizes else dtype, shape)
