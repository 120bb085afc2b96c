"""FP16 for the body of a model. Its inputs, outputs and decoding tail stay FP32."""

from collections.abc import Collection
from functools import cache

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

from boardfit.quantization import nodes
from boardfit.quantization.placement import decoding_tail

_HALF, _FLOAT = ir.DataType.FLOAT16, ir.DataType.FLOAT
LARGEST_HALF = float(np.finfo(np.float16).max)

_NEED_RANGE = {"Exp", "Pow", "Log", "ReduceSum", "ReduceSumSquare", "ReduceL2", "ReduceProd", "CumSum", "TopK"}
_TAKE_BOXES = {"RoiAlign", "NonMaxSuppression"}


def half_nodes(model: ir.Model, keep_float: Collection[str]) -> frozenset[str]:
    """The nodes that can run in FP16: each layer, and what follows one for as long as its operators allow."""
    tail, chosen = decoding_tail(model.graph), set[ir.Node | None]()
    for node in model.graph:
        if node.name in tail or node.name in keep_float or nodes.op(node) in _NEED_RANGE | _TAKE_BOXES:
            continue
        typed = _float_inputs(node, model.opset_imports[""])
        stored = [array for index in typed if (array := nodes.constant(node, index)) is not None]
        operands = nodes.activations(node)
        follows = [value.producer() in chosen for value in operands]
        is_body = nodes.op(node) in nodes.OUTPUT_AXES or (follows and all(follows))
        if typed and is_body and all(np.abs(array).max(initial=0) <= LARGEST_HALF for array in stored):
            chosen.add(node)
    return frozenset(nodes.name(node) for node in chosen if node is not None)


def write_half(source: ir.Model, chosen: Collection[str]) -> ir.Model:
    model = source.clone()
    graph, opset = model.graph, model.opset_imports[""]
    halves: dict[ir.Value, ir.Value] = {}

    def half_of(value: ir.Value, reader: ir.Node) -> ir.Value:
        if value not in halves and value.const_value is not None:
            halves[value] = nodes.store(graph, f"{value.name}_half", value.const_value.numpy().astype(np.float16))
        elif value not in halves:
            halves[value] = nodes.insert_before(reader, "Cast", [value], f"{value.name}_to_half", to=_HALF)
        return halves[value]

    for node in [node for node in graph if node.name in chosen]:
        for index in _float_inputs(node, opset):
            node.replace_input_with(index, half_of(nodes.operand(node, index), node))
        for value in node.outputs:
            if value.dtype == _FLOAT:
                # The cast back takes over the readers and the name; it is dropped below if all of them want FP16.
                uses, name = list(value.uses()), nodes.name(value)
                cast = ir.node("Cast", [value], {"to": _FLOAT}, name=f"{name}_to_float")
                node.append(cast)
                restored = cast.outputs[0]
                restored.type, restored.shape = ir.TensorType(_FLOAT), value.shape
                value.name, value.type, restored.name = f"{name}_half", ir.TensorType(_HALF), name
                for use in uses:
                    use.node.replace_input_with(use.idx, restored)
                for index, output in enumerate(graph.outputs):
                    if output is value:
                        graph.outputs[index] = restored
                halves[restored] = value
    passes.RemoveUnusedNodesPass()(model)
    return model


def _float_inputs(node: ir.Node, opset: int) -> list[int]:
    """The inputs that share the type of the node's one float output. Empty if that type cannot be FP16."""
    used = [value for value in node.outputs if value.uses() or value.is_graph_output()]
    if not nodes.op(node) or not used or any(value.dtype != _FLOAT for value in used):
        return []
    kinds = _typed_like_output(nodes.op(node), opset)
    if not kinds or (len(used) > 1 and nodes.op(node) != "Split"):
        return []
    return [index for index, value in enumerate(node.inputs) if value is not None and kinds[min(index, len(kinds) - 1)]]


@cache
def _typed_like_output(op_type: str, opset: int) -> tuple[bool, ...]:
    schema = onnx.defs.get_schema(op_type, opset)
    kind = schema.outputs[0].type_str
    allowed = next((rule.allowed_type_strs for rule in schema.type_constraints if rule.type_param_str == kind), ())
    if "tensor(float16)" not in allowed or op_type in ("If", "Loop", "Scan"):
        return ()
    return tuple(formal.type_str == kind for formal in schema.inputs)
