"""Rewriting a graph for a runtime older than torch's translations.

ONNX's own converter has no way down for several operators that nearly every CNN holds, and torch then keeps the
higher opset with only a log line. Here each node is held against the operator's schema at the wanted opset.
"""

from collections.abc import Callable

import numpy as np
import onnx
import onnx_ir as ir

from boardfit.exporting.cleanup import constant, scope_of, swap
from boardfit.graphs.names import spoken
from boardfit_core.errors import InputError


def lower(model: ir.Model, opset: int) -> None:
    native = model.opset_imports[""]
    if opset >= native:
        return
    for node in list(model.graph.all_nodes()):
        since, rewrite = _REWRITES.get(node.op_type, (0, None))
        if rewrite and opset < since:
            rewrite(node)
    for node in model.graph.all_nodes():
        node.version = None
        if node.domain == "":
            _fit_schema(node, native, opset)
    for graph in model.graphs():
        graph.opset_imports[""] = opset


def _fit_schema(node: ir.Node, native: int, opset: int) -> None:
    """Turn constant inputs back into the attributes they once were, and drop newer attributes left at their default."""
    new = onnx.defs.get_schema(node.op_type, native)
    if not onnx.defs.has(node.op_type, opset):
        raise _too_new(node, opset, "That opset does not have it.")
    old = onnx.defs.get_schema(node.op_type, opset)
    if old.since_version == new.since_version:
        return
    for name in [name for name in node.attributes if name not in old.attributes]:
        default = new.attributes[name].default_value
        if not default.type or node.attributes[name].value != ir.serde.deserialize_attribute(default).value:
            raise _too_new(node, opset, f"Its `{name}` came later.")
        del node.attributes[name]
    if len(node.inputs) > old.max_input:
        for formal, value in list(zip(new.inputs, node.inputs, strict=False))[old.max_input :]:
            if value is not None:
                if formal.name not in old.attributes or (values := constant(value)) is None:
                    raise _too_new(node, opset, f"Its input `{formal.name}` came later.")
                node.attributes.add(ir.AttrInt64s(formal.name, values.ravel().tolist()))
        node.resize_inputs(old.max_input)


def _too_new(node: ir.Node, opset: int, cause: str) -> InputError:
    return InputError(
        f"{node.op_type}, in {spoken(scope_of(node))}, cannot be written at opset {opset}.",
        cause=cause,
        remedy="Raise `export.opset` or update the device's runtime, or name another module under `export.replace`.",
    )


def _stored(beside: ir.Node, role: str, values: np.ndarray) -> ir.Value:
    assert beside.graph is not None
    name = f"{beside.outputs[0].name}_{role}"
    value = ir.val(name, const_value=ir.tensor(values, name=name))
    beside.graph.register_initializer(value)
    return value


def _split(node: ir.Node) -> None:
    """Before opset 18, a split without sizes must be even."""
    source = node.inputs[0]
    if node.attributes.pop("num_outputs", None) is None or source is None or source.shape is None:
        return
    length, parts = source.shape[node.attributes.get_int("axis", 0)], len(node.outputs)
    if isinstance(length, int):
        each = -(-length // parts)
        node.resize_inputs(2)
        node.replace_input_with(
            1, _stored(node, "sizes", np.array([each] * (parts - 1) + [length - each * (parts - 1)]))
        )


def _layer_norm(node: ir.Node) -> None:
    """The pattern that runtimes of that age fuse back into one kernel."""
    source, scale, bias = (*node.inputs, None)[:3]
    assert scale is not None and scale.dtype is not None and scale.shape is not None
    axes = {"axes": list(range(-len(scale.shape), 0))}
    kind, steps = scale.dtype.numpy(), list[ir.Node]()

    def step(op: str, *inputs: ir.Value | None, **attributes: list[int]) -> ir.Value:
        steps.append(ir.node(op, inputs, attributes))
        return steps[-1].outputs[0]

    centred = step("Sub", source, step("ReduceMean", source, **axes))
    variance = step("ReduceMean", step("Pow", centred, _stored(node, "two", np.array(2, kind))), **axes)
    epsilon = _stored(node, "epsilon", np.array(node.attributes.get_float("epsilon", 1e-5), kind))
    scaled = step("Mul", step("Div", centred, step("Sqrt", step("Add", variance, epsilon))), scale)
    if bias is not None:
        step("Add", scaled, bias)
    node.resize_outputs(1)
    swap(node, *steps)


def _hard_swish(node: ir.Node) -> None:
    gate = ir.node("HardSigmoid", node.inputs, {"alpha": 1 / 6, "beta": 0.5})
    swap(node, gate, ir.node("Mul", [node.inputs[0], gate.outputs[0]]))


def _mish(node: ir.Node) -> None:
    soft = ir.node("Softplus", node.inputs)
    gate = ir.node("Tanh", soft.outputs)
    swap(node, soft, gate, ir.node("Mul", [node.inputs[0], gate.outputs[0]]))


def _shape(node: ir.Node) -> None:
    start, end = node.attributes.get_int("start", 0), node.attributes.get_int("end", np.iinfo(np.int64).max)
    whole = ir.node("Shape", node.inputs)
    bounds = _stored(node, "start", np.array([start])), _stored(node, "end", np.array([end]))
    swap(node, whole, ir.node("Slice", [whole.outputs[0], *bounds]))


def _reshape(node: ir.Node) -> None:
    """`allowzero` matters only where a size is 0; the parity check catches a model in which one is."""
    node.attributes.pop("allowzero", None)


def _roi_align(node: ir.Node) -> None:
    """Before opset 16 there was one mode, and it is not the later default."""
    if node.attributes.get_string("coordinate_transformation_mode", "half_pixel") != "output_half_pixel":
        raise _too_new(node, 15, "`aligned=True` came with opset 16.")
    del node.attributes["coordinate_transformation_mode"]


_REWRITES: dict[str, tuple[int, Callable[[ir.Node], None]]] = {
    "Split": (18, _split),
    "Mish": (18, _mish),
    "LayerNormalization": (17, _layer_norm),
    "RoiAlign": (16, _roi_align),
    "Shape": (15, _shape),
    "HardSwish": (14, _hard_swish),
    "Reshape": (14, _reshape),
}
"""For each operator, the opset below which it needs more than `_fit_schema`."""
