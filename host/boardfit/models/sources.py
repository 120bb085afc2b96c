"""From `model.source` to the user's network, with its weights."""

import copy
import difflib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from boardfit.models.checkpoints import State, load_state, read_state
from boardfit.models.detectors import Detector, as_detector
from boardfit.models.detectors.yolo import read_yolo
from boardfit.models.user_code import blamed_on, resolve
from boardfit.spec.model import ModelSpec, described, names_a_file
from boardfit_core.errors import InputError

IMAGENET_CLASSES = 1000


@dataclass(frozen=True)
class Network:
    """A model as its author wrote it, with what its own configuration says."""

    module: nn.Module
    arguments: dict[str, Any] = field(default_factory=dict)
    """What builds the same architecture again, without the checkpoint or the data."""

    input: tuple[int, int, int] | None = None
    preprocessing: dict[str, Any] = field(default_factory=dict)
    classes: tuple[str, ...] | None = None
    pretrained: bool = False
    """Whether the weights are the library's published ones."""

    @property
    def is_detector(self) -> bool:
        return isinstance(self.module, Detector)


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
            preprocessing=detector.preprocessing,
            classes=detector.classes,
        )
    network.module.float().cpu().eval().requires_grad_()
    return network


def _own(spec: ModelSpec) -> Network:
    source = resolve(spec.source) if isinstance(spec.source, str) else spec.source
    module = source if isinstance(source, nn.Module) else source(**spec.arguments)
    if not isinstance(module, nn.Module):
        raise InputError(
            f"{described(spec.source)} returned {type(module).__name__}, not a model.",
            remedy="Make it return the torch.nn.Module.",
        )
    while isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel) or hasattr(module, "_orig_mod"):
        module = getattr(module, "_orig_mod", None) or module.module
    if isinstance(module, torch.jit.ScriptModule):
        raise InputError("A TorchScript model cannot be pruned.", remedy="Give the function that builds the model.")
    return Network(copy.deepcopy(module), dict(spec.arguments), **_timm_configuration(module))


def _timm(name: str, spec: ModelSpec, state: State | None, pretrained: bool) -> Network:
    import timm

    if ":" not in name and not timm.is_model(name):
        raise _unknown("timm", name, timm.list_models())
    arguments = dict(spec.arguments)
    if spec.input and spec.input[0] != 3:
        arguments.setdefault("in_chans", spec.input[0])

    def build(**extra: Any) -> nn.Module:
        return timm.create_model(name, **{**arguments, **extra})

    with torch.device("meta"):
        sketch = build()
    configuration: dict[str, Any] = getattr(sketch, "pretrained_cfg", {})
    if spec.input and configuration.get("fixed_input_size"):
        arguments.setdefault("img_size", list(spec.input[1:]))
    if state is not None and "num_classes" not in arguments:
        arguments |= _class_count(sketch, state)
    if pretrained and arguments.get("num_classes", sketch.num_classes) != configuration.get("num_classes"):
        raise InputError(
            f"timm:{name} has no pretrained weights for {arguments.get('num_classes')} classes.",
            remedy="Give your trained checkpoint as `model.weights`.",
        )
    module = _downloading(f"timm:{name}", lambda: build(pretrained=True)) if pretrained else build()
    return Network(module, arguments, pretrained=pretrained, **_timm_configuration(module))


def _timm_configuration(module: nn.Module) -> dict[str, Any]:
    configuration = getattr(module, "pretrained_cfg", None)
    if not isinstance(configuration, dict):
        return {}
    preprocessing = {key: configuration[key] for key in ("mean", "std") if key in configuration}
    return {"input": configuration.get("input_size"), "preprocessing": preprocessing}


def _torchvision(name: str, spec: ModelSpec, state: State | None, pretrained: bool) -> Network:
    from torchvision import models

    if name not in models.list_models():
        raise _unknown("torchvision", name, models.list_models())
    arguments: dict[str, Any] = dict(spec.arguments)
    published = models.get_model_weights(name).DEFAULT
    is_classifier = name in models.list_models(models)
    if name in ("googlenet", "inception_v3"):
        arguments = {"init_weights": False, "transform_input": True, "aux_logits": name == "inception_v3"} | arguments
    if pretrained:
        module = _downloading(
            f"torchvision:{name}", lambda: models.get_model(name, weights=published, **spec.arguments)
        )
        if not is_classifier:
            arguments.setdefault("num_classes", len(published.meta["categories"]))
    else:
        fixed = {} if is_classifier else {"weights_backbone": None}
        if state is not None and "num_classes" not in arguments:
            with torch.device("meta"):
                sketches = [models.get_model(name, num_classes=count, **fixed, **arguments) for count in (1, 2)]
            arguments |= _class_count(sketches[1], state, sketches[0])
        module = models.get_model(name, **fixed, **arguments)
    side = getattr(published.transforms(), "crop_size", [None])[0]
    return Network(module, arguments, (3, side, side) if side else None, pretrained=pretrained)


def _ultralytics(name: str, spec: ModelSpec, state: State | None, pretrained: bool) -> Network:
    return Network(read_yolo(Path(name), trust_pickle=spec.trust_pickle))


def _class_count(sketch: nn.Module, state: State, with_one_class: nn.Module | None = None) -> dict[str, Any]:
    """How many classes the checkpoint was trained for, from the rows of its last layer that has some for each."""
    tensors = sketch.state_dict()
    if with_one_class is None:
        rows = {key: 1 for key, value in tensors.items() if value.shape[:1] == (sketch.num_classes,)}
    else:
        single = with_one_class.state_dict()
        rows = {key: len(single[key]) for key, value in tensors.items() if value.shape != single[key].shape}
    for key in reversed(rows):
        for name, tensor in state.items():
            if name == key or name.endswith(f".{key}"):
                return {"num_classes": max(1, len(tensor) // rows[key])}
    return {}


def cut_to_wordnet_ids(network: Network, classes: Sequence[str]) -> Network:
    """Folders named as ImageNet names its classes, such as n01440764, say which outputs they are."""
    if not network.pretrained or not classes:
        return network
    from timm.data import ImageNetInfo

    rows = {name: row for row, name in enumerate(ImageNetInfo().label_names())}
    layers = [m for m in network.module.modules() if isinstance(m, nn.Linear) and m.out_features == IMAGENET_CLASSES]
    if not layers or not all(name in rows for name in classes):
        return network
    kept = [rows[name] for name in classes]
    for layer in layers:
        layer.out_features = len(kept)
        for name, weight in list(layer.named_parameters()):
            setattr(layer, name, nn.Parameter(weight.detach()[kept]))
    if hasattr(network.module, "num_classes"):
        network.module.num_classes = len(kept)  # type: ignore[assignment]
    return replace(network, arguments=network.arguments | {"num_classes": len(kept)})


def _downloading(source: str, build: Callable[[], nn.Module]) -> nn.Module:
    with blamed_on(f"Fetching the pretrained weights of {source}", "Check the network, or give `model.weights`."):
        return build()


def _unknown(library: str, name: str, known: list[str]) -> InputError:
    close = difflib.get_close_matches(name.lower(), known, n=3)
    return InputError(
        f"{library} has no model called `{name}`.",
        remedy=f"Did you mean {' or '.join(close)}?" if close else f"See {library}'s list_models() for the names.",
    )


_LIBRARIES = {"timm": _timm, "torchvision": _torchvision, "ultralytics": _ultralytics}
