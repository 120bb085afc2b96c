"""Reusing a trace for a model that differs only in its weights and widths.

Tracing is nine tenths of an export, and a search exports one architecture over and over. A width that the trace
baked in as a constant makes the refilled graph fail its parity check, and the model is then traced afresh.
"""

from contextlib import suppress
from operator import attrgetter

import onnx
import onnx_ir as ir
from torch import Tensor, nn

from boardfit.exporting.cleanup import scope_of
from boardfit.exporting.preparation import TensorsOnly
from boardfit.graphs.names import SCOPES_KEY

_WIDTHS = frozenset(
    {"in_channels", "out_channels", "groups", "in_features", "out_features", "num_features", "num_channels"}
    | {"normalized_shape", "num_parameters"}
)


def architecture(model: nn.Module) -> tuple[object, ...]:
    """All that decides a trace but the weights and the widths: the classes, their settings, and which tensors exist."""
    return tuple(
        (
            name,
            type(module),
            tuple(key for key, _ in (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False))),
            tuple((key, repr(value)) for key, value in vars(module).items() if key not in _WIDTHS and _is_plain(value)),
        )
        for name, module in model.named_modules(remove_duplicate=False)
    )


def emptied(graph: ir.Model, model: TensorsOnly) -> onnx.ModelProto:
    """`graph` without `model`'s weights, and without the shapes that follow from them."""
    weights = {
        value: value.const_value for value in graph.graph.initializers.values() if _own(model, value) is not None
    }
    for node in graph.graph.all_nodes():
        for key in node.metadata_props.keys() - {SCOPES_KEY}:
            del node.metadata_props[key]
    for value in weights:
        value.const_value = ir.tensor([], dtype=value.dtype, name=value.name)
    mould = ir.to_proto(graph)
    for value, tensor in weights.items():
        value.const_value = tensor
    mould.graph.ClearField("value_info")
    return mould


def refill(mould: onnx.ModelProto, model: TensorsOnly) -> ir.Model:
    graph = ir.serde.deserialize_model(mould)
    for value in graph.graph.initializers.values():
        if (tensor := _own(model, value)) is not None:
            value.const_value = ir.tensor(tensor.numpy(force=True), name=value.name)
            value.shape = ir.Shape(list(tensor.shape))
    modules = dict(model.model.named_modules(remove_duplicate=False))
    for node in graph.graph:
        groups = getattr(modules.get(scope_of(node)), "groups", None)
        if node.op_type in ("Conv", "ConvTranspose") and isinstance(groups, int):
            node.attributes.add(ir.AttrInt64("group", groups))
    return graph


def _own(model: nn.Module, value: ir.Value) -> Tensor | None:
    """The exporter names a weight by its path in the model."""
    with suppress(AttributeError):
        if isinstance(found := attrgetter(value.name or "")(model), Tensor):
            return found
    return None


def _is_plain(value: object) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, int | float | str) or (callable(value) and hasattr(value, "__name__"))
