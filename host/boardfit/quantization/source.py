"""The float graph that a conversion starts from, and the file that it ends in."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

from boardfit import graphs
from boardfit.quantization import nodes
from boardfit.spec.arrays import Arrays
from boardfit.spec.recipes import Recipe
from boardfit_core.errors import InputError

_PER_CHANNEL_OPSET = 13
_FOLDED_VALUES = 500_000_000


@dataclass(frozen=True)
class Source:
    """`layers` holds the module and the multiplications of each node of `model`, by the node's name."""

    model: ir.Model
    layers: Mapping[str, graphs.Layer]
    batch: int | None

    def module(self, node: ir.Node | str) -> str:
        """What the user calls `node`: its PyTorch module, or its own name where the file records none."""
        name = node if isinstance(node, str) else nodes.name(node)
        return (self.layers[name].module if name in self.layers else graphs.module_in(name)) or name

    def macs(self, node: ir.Node | str) -> int:
        name = node if isinstance(node, str) else nodes.name(node)
        return self.layers[name].macs if name in self.layers else 0


def read(path: Path, recipe: Recipe, batches: Iterable[Arrays] = ()) -> Source:
    """The model at `path`, at an opset that the recipe allows, with its constants stored and its shapes known.

    The multiplications of a model that takes any size are counted at the size of `batches`.
    """
    proto = graphs.load_model(path)
    summary = graphs.inspect(proto)
    if summary.precision != "fp32":
        raise InputError(
            f"{path} is already {summary.precision.upper()}.", remedy="Give the FP32 file it was made from."
        )
    least = _PER_CHANNEL_OPSET if recipe.precision == "int8" else 0
    if least > recipe.max_opset:
        raise InputError(
            f"A scale for each channel needs opset {least}, and the target reads {recipe.max_opset} at most.",
            remedy="Update its runtime, or leave `int8` out of the profile's `precisions`.",
        )
    model = ir.from_proto(_at_opset(proto, summary.opset, min(max(summary.opset, least), recipe.max_opset), path))
    passes.RemoveInitializersFromInputsPass()(model)
    if recipe.precision != "fp32":
        _simplify(model)
    passes.NameFixPass()(model)
    summary = graphs.inspect(ir.to_proto(model))
    if any(isinstance(size, str) for port in summary.inputs for size in port.shape[1:]):
        _fix_sizes(summary.skeleton.graph, next(iter(batches), ()))
    return Source(model, {layer.name: layer for layer in summary.layers}, summary.batch)


def write(model: ir.Model, path: Path, recipe: Recipe) -> None:
    """Save `model` within the recipe's IR version, with nothing that a runtime can work out for itself."""
    model.ir_version = min(max(model.ir_version, 7), recipe.max_ir_version)
    passes.ClearMetadataAndDocStringPass()(model)
    proto = ir.to_proto(model)
    del proto.graph.value_info[:]
    graphs.save_model(proto, path)


def _at_opset(proto: onnx.ModelProto, present: int, wanted: int, path: Path) -> onnx.ModelProto:
    if present == wanted:
        return proto
    try:
        converted = onnx.version_converter.convert_version(proto, wanted)
        onnx.checker.check_model(converted)
    except (RuntimeError, onnx.version_converter.ConvertError, onnx.checker.ValidationError) as error:
        raise InputError(
            f"{path} is at opset {present}, and could not be converted to the target's {wanted}.",
            cause=str(error).strip().splitlines()[0].rpartition("failed: ")[2],
            remedy=f"Export it again at opset {wanted}.",
        ) from error
    return converted


def _fix_sizes(graph: onnx.GraphProto, batch: Arrays) -> None:
    del graph.value_info[:]
    for value in graph.output:
        value.type.tensor_type.ClearField("shape")
    for value, array in zip(graph.input, batch, strict=False):
        for axis, size in zip(value.type.tensor_type.shape.dim[1:], array.shape[1:], strict=False):
            axis.dim_value = size


def _simplify(model: ir.Model) -> None:
    for step in (
        passes.InlinePass(),
        passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        passes.IdentityEliminationPass(),
    ):
        step(model)
    if any(map(_is_foldable, model.graph)):
        from onnxscript import optimizer  # Slow to import, and boardfit's own exports come folded.

        optimizer.fold_constants(model, input_size_limit=_FOLDED_VALUES, should_fold=_fold_unless_expanding)
        passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    passes.RemoveUnusedNodesPass()(model)
    passes.NameFixPass()(model)
    if any(value.type is None for node in model.graph for value in node.outputs):
        passes.ShapeInferencePass(check_type=False, strict_mode=False)(model)


def _is_foldable(node: ir.Node) -> bool:
    stored = all(value is None or value.const_value is not None for value in node.inputs)
    return stored and nodes.op(node) in ("Transpose", "Reshape", "Mul", "Div", "Cast", "Slice", "Unsqueeze", "Concat")


def _fold_unless_expanding(node: ir.Node) -> bool | None:
    return True if _is_foldable(node) else None
