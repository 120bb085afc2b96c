"""Reading and writing ONNX files, with the side files that hold their weights."""

import hashlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import onnx
from google.protobuf.message import DecodeError

from boardfit.spec.files import atomic
from boardfit_core.errors import InputError

MAX_MODEL_BYTES = 2_000_000_000
"""Protobuf's limit on one message is just above this."""


def load_model(path: Path | str, *, side_weights: bool = True) -> onnx.ModelProto:
    """The model at `path`. With `side_weights` off, its side files are checked but left on disk."""
    path = Path(path)
    model = _parse(path)
    _check_size(path, sum(file.stat().st_size for file in (path, *side_files(path, model))))
    if side_weights:
        for tensor in tensors_in(model):
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                _read_in(tensor, path)
    return model


def save_model(model: onnx.ModelProto, path: Path) -> None:
    """Write `model` as one file, whole or not at all."""
    with atomic(path) as scratch:
        scratch.write_bytes(model.SerializeToString())


def side_files(path: Path, model: onnx.ModelProto | None = None) -> tuple[Path, ...]:
    """The files that hold the weights of the model at `path`. Each is `path.parent / location`, and exists."""
    ends: dict[str, int] = {}
    for tensor in tensors_in(_parse(path) if model is None else model):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            location, offset, length = _extent(tensor, path)
            ends[location] = max(ends.get(location, 0), offset + (length or 0))
    return tuple(dict.fromkeys(_side_file(path, location, end) for location, end in sorted(ends.items())))


def nodes_in(graph: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.NodeProto]:
    """Every node, with those in the branches of If and the bodies of Loop."""
    for node in graph.node:
        yield node
        for subgraph in _subgraphs(node):
            yield from nodes_in(subgraph)


def tensors_in(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Every stored tensor, wherever the format allows one."""
    nodes = [*nodes_in(model.graph), *(node for function in model.functions for node in nodes_in(function))]
    attributes = [attribute for node in nodes for attribute in node.attribute]
    attributes += [attribute for function in model.functions for attribute in function.attribute_proto]
    sparse: list[onnx.SparseTensorProto] = []
    for graph in (model.graph, *(subgraph for node in nodes for subgraph in _subgraphs(node))):
        yield from graph.initializer
        sparse += graph.sparse_initializer
    for attribute in attributes:
        if attribute.HasField("t"):
            yield attribute.t
        if attribute.HasField("sparse_tensor"):
            sparse.append(attribute.sparse_tensor)
        yield from attribute.tensors
        sparse += attribute.sparse_tensors
    for tensor in sparse:
        yield from (tensor.values, tensor.indices)


def structure_digest(path: Path) -> str:
    """The same for files that differ only in the values of their weights."""
    model = load_model(path, side_weights=False)
    stored = [(tensor.name, tensor.data_type, tuple(tensor.dims)) for tensor in model.graph.initializer]
    # Shapes, axes and the like are stored as weights are, and do decide the work.
    indices = [tensor for tensor in model.graph.initializer if tensor.data_type == onnx.TensorProto.INT64]
    digest = hashlib.sha256(repr(stored).encode())
    for part in (*model.opset_import, *model.graph.input, *model.graph.node, *model.functions, *indices):
        digest.update(part.SerializeToString())
    return digest.hexdigest()


def _subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def _parse(path: Path) -> onnx.ModelProto:
    try:
        _check_size(path, path.stat().st_size)
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} could not be read.", cause=error.strerror or "", remedy="Check the path.") from error
    try:
        model = onnx.ModelProto.FromString(content)
    except DecodeError as error:
        raise _not_onnx(path, content) from error
    if not model.graph.output or not model.opset_import:
        raise _not_onnx(path, content)
    return model


def _not_onnx(path: Path, content: bytes) -> InputError:
    if content.startswith(b"version https://git-lfs"):
        cause, remedy = "It is a Git LFS pointer.", "Run `git lfs pull`."
    elif content.startswith((b"PK\x03\x04", b"\x80\x02")):
        cause, remedy = "It looks like a PyTorch checkpoint.", "Export it with `boardfit.export_onnx` first."
    elif content.startswith(b"RKNN"):
        cause, remedy = "It is a converted RKNN model.", "Give the ONNX file that it was made from."
    else:
        cause = "It is cut short, or of another format." if content else "It is empty."
        remedy = "Copy or export it again."
    return InputError(f"{path} is not an ONNX model.", cause=cause, remedy=remedy)


def _check_size(path: Path, size_bytes: int) -> None:
    if size_bytes > MAX_MODEL_BYTES:
        raise InputError(
            f"{path} is {size_bytes / 1e9:.1f} GB with its weights, and the limit is {MAX_MODEL_BYTES / 1e9:.0f} GB.",
            remedy="Split the model, and give each part on its own.",
        )


def _extent(tensor: onnx.TensorProto, path: Path) -> tuple[str, int, int | None]:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    offset, length = entries.get("offset", "0"), entries.get("length")
    if not offset.isdecimal() or not (length is None or length.isdecimal()):
        raise InputError(f"{path} gives no valid place for the weights of {tensor.name}.", remedy="Export it again.")
    return entries.get("location", ""), int(offset), None if length is None else int(length)


def _side_file(path: Path, location: str, least_bytes: int) -> Path:
    file = path.parent / location
    written = PurePosixPath(location.replace("\\", "/"))
    # A hub's cache links the model and its side files into one other folder, which is then the model's own.
    homes = path.parent.resolve(), path.resolve().parent
    if "\0" in location or written.is_absolute() or ".." in written.parts or not _within(file, homes):
        raise InputError(
            f"{path} keeps weights in {location!r}, which is outside its folder.",
            remedy="Save the model again with its weights beside it.",
        )
    if not file.is_file():
        raise InputError(
            f"{path} keeps its weights in {location!r}, which is missing.",
            remedy=f"Copy that file into {path.parent.resolve()}, under that name.",
        )
    if file.stat().st_size < least_bytes:
        raise InputError(
            f"{file} is cut short.",
            cause=f"It has {file.stat().st_size:,} bytes, and {path.name} reads {least_bytes:,}.",
            remedy="Copy it again.",
        )
    return file


def _within(file: Path, folders: tuple[Path, ...]) -> bool:
    return any(file.resolve().is_relative_to(folder) for folder in folders)


def _read_in(tensor: onnx.TensorProto, path: Path) -> None:
    location, offset, length = _extent(tensor, path)
    with (path.parent / location).open("rb") as file:
        file.seek(offset)
        tensor.raw_data = file.read(length)
    tensor.ClearField("data_location")
    tensor.ClearField("external_data")
