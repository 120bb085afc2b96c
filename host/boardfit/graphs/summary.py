"""What an ONNX file takes, gives and costs, read without running it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto

from boardfit.graphs.files import load_model, nodes_in, side_files, tensors_in
from boardfit.graphs.names import module_of
from boardfit.spec.arrays import Arrays
from boardfit.spec.recipes import Precision
from boardfit_core.errors import InputError

Shape = tuple[int | str, ...]
"""A dynamic axis is given by its name, or by "?" if it has none."""

MAX_INPUT_VALUES = 500_000_000

_INTEGER_OPS = {"DequantizeLinear", "DynamicQuantizeLinear", "ConvInteger", "MatMulInteger", "QGemm"}
_WEIGHTS_AT = {"Conv": 1, "FusedConv": 1, "ConvInteger": 1, "QLinearConv": 3}
_PRODUCTS = {"MatMul", "MatMulInteger", "QLinearMatMul", "Gemm", "QGemm", "FusedGemm"}
_LARGEST_SHAPE_TENSOR = 64


@dataclass(frozen=True)
class Port:
    name: str
    dtype: str
    """NumPy's name for it, or "" for a sequence or a map."""
    shape: Shape

    @property
    def is_dynamic(self) -> bool:
        return any(isinstance(size, str) for size in self.shape)


@dataclass(frozen=True)
class Layer:
    """One node. `macs` counts its multiplications for the file's own batch, or for one sample if that is dynamic."""

    name: str
    op: str
    module: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    output_shape: Shape | None
    macs: int


@dataclass(frozen=True)
class Summary:
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    opset: int
    ir_version: int
    precision: Precision
    operators: frozenset[str]
    side_files: tuple[Path, ...]
    size_bytes: int
    """With the side files."""
    parameters: int
    skeleton: onnx.ModelProto = field(repr=False, compare=False)
    """The graph without its weights' values."""

    @property
    def batch(self) -> int | None:
        """The one batch size that the model takes, or None if it takes any."""
        first = self.inputs[0].shape[:1] if self.inputs else ()
        return first[0] if first and isinstance(first[0], int) else None

    @property
    def has_nms(self) -> bool:
        return "NonMaxSuppression" in self.operators

    @cached_property
    def tensors(self) -> Mapping[str, Port]:
        """Every tensor whose shape can be inferred, a dynamic batch counting as 1."""
        return _inferred(self.skeleton)

    @cached_property
    def layers(self) -> tuple[Layer, ...]:
        shapes = {name: port.shape for name, port in self.tensors.items()}
        return tuple(
            Layer(
                node.name,
                node.op_type,
                module_of(node),
                tuple(node.input),
                tuple(node.output),
                shapes.get(node.output[0]),
                _macs(node, shapes),
            )
            for node in self.skeleton.graph.node
            if node.output
        )

    @property
    def macs(self) -> int:
        return sum(layer.macs for layer in self.layers)

    def random_inputs(self, *, shapes: Mapping[str, tuple[int, ...]] | None = None, seed: int = 0) -> Arrays:
        """Seeded noise for each input. A dynamic batch is 1; any other dynamic axis needs an entry in `shapes`."""
        generator = np.random.default_rng(seed)
        return tuple(noise_for(port, (shapes or {}).get(port.name), generator) for port in self.inputs)


def inspect(source: Path | str | onnx.ModelProto) -> Summary:
    if isinstance(source, onnx.ModelProto):
        model, sides, size_bytes = source, tuple[Path, ...](), source.ByteSize()
    else:
        model = load_model(source, side_weights=False)
        sides = side_files(Path(source), model)
        size_bytes = sum(file.stat().st_size for file in (Path(source), *sides))
    stored = {tensor.name for tensor in model.graph.initializer}
    operators = frozenset(node.op_type for node in nodes_in(model.graph))
    return Summary(
        inputs=tuple(_port(value) for value in model.graph.input if value.name not in stored),
        outputs=tuple(_port(value) for value in model.graph.output),
        opset=max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0),
        ir_version=model.ir_version,
        precision=_precision(model, operators),
        operators=operators,
        side_files=sides,
        size_bytes=size_bytes,
        parameters=sum(math.prod(tensor.dims) for tensor in tensors_in(model)),
        skeleton=_skeleton(model),
    )


def fix_batch(model: onnx.ModelProto) -> None:
    """Set a dynamic batch to 1, in place."""
    batches = [axis for value in model.graph.input for axis in value.type.tensor_type.shape.dim[:1]]
    symbols = {axis.dim_param for axis in batches} - {""}
    for value in (*model.graph.input, *model.graph.value_info, *model.graph.output):
        batches += [axis for axis in value.type.tensor_type.shape.dim if axis.dim_param in symbols]
    for axis in batches:
        axis.dim_value = max(axis.dim_value, 1)


def _port(value: onnx.ValueInfoProto) -> Port:
    kind = value.type.tensor_type
    shape = tuple(
        axis.dim_value if axis.HasField("dim_value") and axis.dim_value >= 0 else axis.dim_param or "?"
        for axis in kind.shape.dim
    )
    known = kind.elem_type in onnx.helper.get_all_tensor_dtypes()
    return Port(value.name, onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type).name if known else "", shape)


def _precision(model: onnx.ModelProto, operators: frozenset[str]) -> Precision:
    if any(op in _INTEGER_OPS or op.startswith("QLinear") for op in operators):
        return "int8"
    values: dict[int, int] = {TensorProto.FLOAT: 0, TensorProto.FLOAT16: 0}
    for tensor in tensors_in(model):
        if tensor.data_type in values:
            values[tensor.data_type] += math.prod(tensor.dims)
    return "fp16" if values[TensorProto.FLOAT16] > values[TensorProto.FLOAT] else "fp32"


def _skeleton(model: onnx.ModelProto) -> onnx.ModelProto:
    graph = model.graph
    initializers = [
        tensor
        if math.prod(tensor.dims) <= _LARGEST_SHAPE_TENSOR
        else TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims)
        for tensor in graph.initializer
    ]
    bare = onnx.helper.make_graph(
        graph.node, graph.name, graph.input, graph.output, initializers, None, graph.value_info
    )
    return onnx.ModelProto(
        ir_version=model.ir_version, opset_import=model.opset_import, functions=model.functions, graph=bare
    )


def _inferred(skeleton: onnx.ModelProto) -> dict[str, Port]:
    model = onnx.ModelProto()
    model.CopyFrom(skeleton)
    fix_batch(model)
    try:
        graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        graph = model.graph  # Runtimes load graphs that this inference refuses; the shapes in the file still hold.
    stored = [onnx.helper.make_tensor_value_info(t.name, t.data_type, list(t.dims)) for t in graph.initializer]
    values = (*graph.input, *graph.value_info, *graph.output, *stored)
    return {value.name: _port(value) for value in values if value.type.tensor_type.HasField("shape")}


def _macs(node: onnx.NodeProto, shapes: Mapping[str, Shape]) -> int:
    """0 where a shape is unknown."""

    def shape_of(index: int) -> Shape:
        return shapes.get(node.input[index], ()) if index < len(node.input) else ()

    if node.op_type in _WEIGHTS_AT:
        places, each = shapes.get(node.output[0], ()), shape_of(_WEIGHTS_AT[node.op_type])[1:]
    elif node.op_type == "ConvTranspose":
        places, each = shape_of(0), shape_of(1)[1:]
    elif node.op_type in _PRODUCTS:
        transposed = any(attribute.name == "transA" and attribute.i for attribute in node.attribute)
        places, each = shapes.get(node.output[0], ()), shape_of(0)[:1] if transposed else shape_of(0)[-1:]
    else:
        return 0
    return math.prod(size if isinstance(size, int) else 0 for size in (*places, *each)) if places and each else 0


def noise_for(port: Port, shape: tuple[int, ...] | None, generator: np.random.Generator) -> np.ndarray:
    if shape is None:
        if any(isinstance(size, str) for size in port.shape[1:]):
            example = "x".join(str(size) if isinstance(size, int) else "N" for size in port.shape)
            raise InputError(
                f"The input {port.name} has a dynamic shape, {list(port.shape)}.",
                remedy=f"Say which size to use, as in `--shape {port.name}={example}`.",
            )
        shape = tuple(size if isinstance(size, int) else 1 for size in port.shape)
    if math.prod(shape) > MAX_INPUT_VALUES:
        raise InputError(f"The input {port.name} of shape {list(shape)} has over {MAX_INPUT_VALUES:,} values.")
    if port.dtype.startswith("float"):
        return np.asarray(generator.standard_normal(shape, np.float32), port.dtype)
    if port.dtype.startswith(("int", "uint", "bool")):
        # Bytes are pixels. Wider integers are usually indices, for which 0 and 1 are in range.
        highest = {"uint8": 255, "int8": 127}.get(port.dtype, 1)
        return np.asarray(generator.integers(0, highest, shape, endpoint=True), port.dtype)
    if port.dtype == "object":
        return np.full(shape, "text", object)
    raise InputError(f"The input {port.name} is not a tensor.", remedy="Export a model that takes tensors.")
