"""From the graph as translated to the graph as shipped: folded, in operators that edge runtimes fuse, and named."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes
from onnxscript import optimizer

from boardfit.exporting.preparation import unprefixed
from boardfit.graphs.names import SCOPES_KEY, module_in_scopes

_WEIGHTED = {"Conv", "ConvTranspose", "Gemm"}
_OWNER_KEY = "boardfit.module"


def constant(value: ir.Value | None) -> np.ndarray | None:
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def swap(old: ir.Node, *new: ir.Node) -> None:
    """Put `new` in the place of `old`; the last of them gives its outputs."""
    for node in new:
        node.metadata_props.update(old.metadata_props)
    assert old.graph is not None
    ir.convenience.replace_nodes_and_values(old.graph, old, [old], new, old.outputs, new[-1].outputs)


def flatten_by_axis(model: ir.Model) -> None:
    """Write a reshape to [batch, everything else] as Flatten, which holds at any batch and width."""
    for node in list(model.graph.all_nodes()):
        if node.op_type == "Reshape" and node.inputs[0] is not None:
            before, after = node.inputs[0].shape, node.outputs[0].shape
            if before and after and len(before) > len(after) == 2 and before[0] == after[0]:
                swap(node, ir.node("Flatten", node.inputs[:1], {"axis": 1}))


def simplify(model: ir.Model) -> None:
    """Fold constants and BatchNorm, and write spatial means as the pooling that has INT8 and NPU kernels."""
    owners = {_weight(node): scope_of(node) for node in model.graph.all_nodes() if _weight(node)}
    optimizer.optimize_ir(model)
    for node in list(model.graph.all_nodes()):
        if _weight(node) in owners:
            node.metadata_props[_OWNER_KEY] = owners[_weight(node)]
        elif node.op_type == "ReduceMean" and _is_spatial(node):
            pool = ir.node("GlobalAveragePool", node.inputs[:1])
            kept = node.attributes.get_int("keepdims", 1)
            swap(node, *([pool] if kept else [pool, ir.node("Flatten", pool.outputs, {"axis": 1})]))
        elif node.op_type == "Reshape" and _has_no_empty_axis(node):
            node.attributes.pop("allowzero", None)  # Older TensorRT and OpenVINO refuse it.


def name_by_module(model: ir.Model, inputs: Sequence[str], outputs: Sequence[str]) -> None:
    """Name nodes and tensors after their modules, then drop the metadata, which holds the user's paths and source."""
    passes.RemoveUnusedNodesPass()(model)
    graph, taken = model.graph, set[str]()

    def unique(name: str) -> str:
        candidate, count = name, 0
        while candidate in taken:
            count += 1
            candidate = f"{name}_{count}"
        taken.add(candidate)
        return candidate

    ports = dict(zip((*graph.inputs, *graph.outputs), (*inputs, *outputs), strict=True))
    for value, name in ports.items():
        value.name = unique(name)
    stored = list(graph.initializers.values())
    graph.initializers.clear()
    for value in stored:
        value.name = unique(unprefixed(value.name or "constant"))
        graph.register_initializer(value)
    for node in graph.all_nodes():
        # A convolution that took in its BatchNorm keeps its own name, but what it gives is the BatchNorm's output.
        scope = scope_of(node)
        node.name = unique(_within(node.metadata_props.get(_OWNER_KEY, scope), node.op_type))
        for value in node.outputs:
            if value not in ports and value.name != "":
                value.name = unique(_within(scope, f"{node.op_type}_out"))
        node.doc_string = None
        node.metadata_props.clear()
    for each in model.graphs():
        each.metadata_props.clear()
        for value in (*each.inputs, *each.initializers.values(), *(made for node in each for made in node.outputs)):
            value.metadata_props.clear()
    model.metadata_props.clear()


def scope_of(node: ir.Node) -> str:
    return unprefixed(module_in_scopes(node.metadata_props.get(SCOPES_KEY, "")))


def _within(module: str, name: str) -> str:
    return f"{module}/{name}" if module else name


def _weight(node: ir.Node) -> str | None:
    weight = node.inputs[1] if node.op_type in _WEIGHTED else None
    return weight.name if weight is not None and weight.is_initializer() else None


def _is_spatial(mean: ir.Node) -> bool:
    source, axes = mean.inputs[0], constant(mean.inputs[1]) if len(mean.inputs) > 1 else None
    if source is None or source.shape is None or len(source.shape) != 4 or axes is None:
        return False
    return sorted(axes % 4) == [2, 3] and source.dtype in (ir.DataType.FLOAT, ir.DataType.FLOAT16)


def _has_no_empty_axis(reshape: ir.Node) -> bool:
    target, shape = constant(reshape.inputs[1]), reshape.outputs[0].shape
    if target is not None:
        return bool(target.all())
    return shape is not None and all(size != 0 if isinstance(size, int) else size.value == "batch" for size in shape)
