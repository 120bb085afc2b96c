"""Precision fallback: layers that the file marks as INT8 and the runtime computed in float."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from boardfit.devices.verdict.remedies import float_remedy
from boardfit.devices.verdict.roles import INTEGER_LAYERS, Role, Roles
from boardfit.spec.fallback import FallenNode, IntegerUse, Kernel

# ONNX Runtime puts its marks before the operator (FusedConv), and RKNN after it (ConvRelu, exMatMul).
_LAYER = re.compile(r"(Nhwc|Fused|ex)*(Conv|Gemm|MatMul)([A-Z]\w*)?")
# Providers that compile a subgraph name its operator after themselves, with a hash or a counter at the end.
_COMPILED = re.compile(r".*(ExecutionProvider|subgraph|TRTKernel|EPContext|_\d+$)")


def integer_use(kernels: Sequence[Kernel], roles: Roles, share: Callable[[float], float | None]) -> IntegerUse | None:
    if not roles.int8_layers:
        return None
    layers = [kernel for kernel in kernels if _is_layer(kernel.op)]
    integer_kernels = sum(map(_is_integer, layers))
    in_float = [(kernel, _layer_behind(kernel, roles)) for kernel in layers if not _is_integer(kernel)]
    fallen = [replace(kernel, name=role.name, op=role.op) for kernel, role in in_float if role and role.int8]
    unseen = max(roles.int8_layers - integer_kernels - len(fallen), 0)

    compiled = any(_COMPILED.match(kernel.op) for kernel in kernels)
    if not compiled:
        # Nameless or renamed kernels cannot be traced to their nodes, but the count says how many are at fault.
        fallen += [kernel for kernel, role in in_float if role is None][:unseen]

    nodes = tuple(
        FallenNode(
            kernel.name, kernel.op, kernel.provider, share(kernel.cost), remedy=float_remedy(kernel.op, kernel.provider)
        )
        for kernel in fallen
    )
    time_share = share(sum(kernel.cost for kernel in fallen))
    return IntegerUse(roles.int8_layers, integer_kernels, nodes, time_share, hidden=unseen if compiled else 0)


def _layer_behind(kernel: Kernel, roles: Roles) -> Role | None:
    """A kernel may be named after the activation fused into it, which says nothing of the layer."""
    role = roles.of(kernel.name)
    return role if role and _is_layer(role.op) else None


def _is_layer(op: str) -> bool:
    return op in INTEGER_LAYERS or bool(_LAYER.fullmatch(op))


def _is_integer(kernel: Kernel) -> bool:
    return kernel.op in INTEGER_LAYERS or kernel.input_type in ("int8", "uint8")
