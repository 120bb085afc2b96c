"""From `model.source` to the user's network, with its weights."""

import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from boardfit.models.checkpoints import State, load_state, read_state
from boardfit.models.detectors import as_detector
from boardfit.models.detectors.yolo import read_yolo
from boardfit.models.libraries import from_timm, from_torchvision, timm_configuration
from boardfit.models.networks import Network
from boardfit.models.user_code import blamed_on, resolve
from boardfit.spec.model import ModelSpec, described, names_a_file
from boardfit_core.errors import InputError


def build_network(spec: ModelSpec, *, weights: bool = True) -> Network:
    """A copy of the user's network, in float32 and evaluation mode, on the CPU."""
    library, _, name = spec.source.partition(":") if isinstance(spec.source, str) else ("", "", "")
    if isinstance(spec.source, str) and names_a_file(spec.source):
        library = ""
    state = None
    if weights and spec.weights:
        if isinstance(spec.source, str) and library not in _LIBRARIES:
            resolve(spec.source)  # A pickled model finds its classes once their file is imported.
        state = read_state(spec.weights, key=spec.weights_key, trust_pickle=spec.trust_pickle)
    with blamed_on(f"Building {described(spec.source)}", "Check `model.source` and `model.arguments`."):
        network = (
            _LIBRARIES[library](name, spec, state, weights and state is None) if library in _LIBRARIES else _own(spec)
        )
    if state is not None and spec.weights:
        load_state(network.module, state, spec.weights)
    if detector := as_detector(network.module):
        network = replace(
            network,
            module=detector,
            input=detector.input,
            preprocessing=dict(detector.preprocessing),
            classes=detector.classes,
        )
    network.module.float().cpu().eval().requires_grad_()
    return network


def _own(spec: ModelSpec) -> Network:
    source = resolve(spec.source) if isinstance(spec.source, str) else spec.source
    module: Any = source if isinstance(source, nn.Module) else source(**spec.arguments)
    while isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel) or hasattr(module, "_orig_mod"):
        module = getattr(module, "_orig_mod", None) or module.module
    if not isinstance(module, nn.Module):
        raise InputError(
            f"{described(spec.source)} returned {type(module).__name__}, not a model.",
            remedy="Make it return the torch.nn.Module.",
        )
    if isinstance(module, torch.jit.ScriptModule):
        raise InputError("A TorchScript model cannot be pruned.", remedy="Give the function that builds the model.")
    return Network(copy.deepcopy(module), dict(spec.arguments), **timm_configuration(module))


def _ultralytics(name: str, spec: ModelSpec, state: State | None, pretrained: bool) -> Network:
    return Network(read_yolo(Path(name), trust_pickle=spec.trust_pickle))


_LIBRARIES = {"timm": from_timm, "torchvision": from_torchvision, "ultralytics": _ultralytics}
