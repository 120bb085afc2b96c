"""From ONNX's names back to PyTorch's modules.

boardfit writes the module into the name itself (`layer1.0.conv1/Conv`), since names are all that survives
quantization, vendors' converters and IR versions below 10. Files from torch's own two exporters are read too.
"""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import onnx

SCOPES_KEY = "pkg.torch.onnx.name_scopes"


def module_in(name: str) -> str:
    """The module that a node's or tensor's name speaks of, or "" for the model's own forward."""
    if not name.startswith("/"):
        return name.rpartition("/")[0]
    # The TorchScript exporter repeats a container before its index: /layer1/layer1.0/conv1/Conv.
    path: list[str] = []
    for step in name.split("/")[1:-1]:
        if path and step.startswith(f"{path[-1]}."):
            path.pop()
        path.append(step)
    return ".".join(path)


def module_in_scopes(scopes: str) -> str:
    """The innermost module in torch's list of scopes, which ends with the operator: `['', 'fc', 'linear']`."""
    names = re.findall(r"'([^']*)'", scopes)
    return names[-2] if len(names) > 1 else ""


def module_of(node: "onnx.NodeProto") -> str:
    """The PyTorch module that `node` came from, or "" if that is the model's own forward or is not recorded."""
    for entry in node.metadata_props:
        if entry.key == SCOPES_KEY:
            return module_in_scopes(entry.value)
    return module_in(node.name)


def spoken(module: str) -> str:
    return module or "the model's own forward"
