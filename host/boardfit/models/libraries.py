"""Models by name, from timm and torchvision, built to match the user's checkpoint."""

import contextlib
import difflib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any
from unittest import mock

import torch
from torch import nn

from boardfit.models.checkpoints import State
from boardfit.models.networks import Network
from boardfit.models.user_code import blamed_on
from boardfit.spec.model import ModelSpec
from boardfit_core.errors import InputError

_IMAGENET_CLASSES = 1000
_SSDLITE_TAIL = "backbone.features.1.3.0.weight"
_FULL_TAIL_CHANNELS = 960


def from_timm(name: str, spec: ModelSpec, state: State | None, pretrained: bool) -> Network:
    import timm

    if ":" not in name and not timm.is_model(name):
        raise _unknown("timm", name, timm.list_models())
    arguments: dict[str, Any] = dict(spec.arguments)
    if spec.input and spec.input[0] != 3:
        arguments.setdefault("in_chans", spec.input[0])

    def build(**extra: Any) -> nn.Module:
        return timm.create_model(name, **arguments | extra)

    with torch.device("meta"):
        sketch: Any = build()
    if spec.input and sketch.pretrained_cfg.get("fixed_input_size"):
        arguments.setdefault("img_size", list(spec.input[1:]))
    if state is not None and "num_classes" not in arguments:
        arguments |= _class_count(lambda count: build(num_classes=count), state)
    module = _downloading(f"timm:{name}", lambda: build(pretrained=True)) if pretrained else build()
    return Network(module, arguments, pretrained=pretrained, **timm_configuration(module))


def timm_configuration(module: nn.Module) -> dict[str, Any]:
    configuration = getattr(module, "pretrained_cfg", None)
    if not isinstance(configuration, dict):
        return {}
    preprocessing = {key: configuration[key] for key in ("mean", "std") if key in configuration}
    return {"input": configuration.get("input_size"), "preprocessing": preprocessing}


def from_torchvision(name: str, spec: ModelSpec, state: State | None, pretrained: bool) -> Network:
    from torchvision import models

    if name not in models.list_models():
        raise _unknown("torchvision", name, models.list_models())
    published = models.get_model_weights(name).DEFAULT
    module = None
    if pretrained:
        others = {key: value for key, value in spec.arguments.items() if key != "num_classes"}
        module = _downloading(f"torchvision:{name}", lambda: models.get_model(name, weights=published, **others))
        state = module.state_dict()
    arguments: dict[str, Any] = _variant(name, state or {}) | spec.arguments
    if state is not None and "num_classes" not in arguments:
        arguments |= _class_count(lambda count: _bare(name, num_classes=count, **arguments), state)
    if module is not None and "num_classes" in spec.arguments:
        module = _with_new_head(module, _bare(name, **arguments))
    side = getattr(published.transforms(), "crop_size", [None])[0]
    return Network(module or _bare(name, **arguments), arguments, side and (3, side, side), pretrained=pretrained)


def _with_new_head(pretrained: nn.Module, fresh: nn.Module) -> nn.Module:
    """`fresh` with every pretrained tensor that does not depend on the number of classes, as timm makes it."""
    state = pretrained.state_dict()
    fresh.load_state_dict(
        {key: state[key] if state[key].shape == own.shape else own for key, own in fresh.state_dict().items()}
    )
    return fresh


def _variant(name: str, state: State) -> dict[str, Any]:
    """torchvision builds another architecture when it starts from pretrained weights, as nearly every training does."""
    from torchvision import models

    def has(part: str) -> bool:
        return any(part in key for key in state)

    if name in ("googlenet", "inception_v3"):
        return {"init_weights": False, "transform_input": True, "aux_logits": has("AuxLogits.") or has("aux1.")}
    if name.startswith(("fcn", "deeplab")):
        return {"aux_loss": has("aux_classifier.")}
    if name.startswith("ssdlite"):
        tails = [len(tensor) for key, tensor in state.items() if key.endswith(_SSDLITE_TAIL)]
        return {"reduced_tail": tails != [_FULL_TAIL_CHANNELS]}
    if name in models.list_models(models.detection) and has("running_var") and not has("num_batches_tracked"):
        return {"frozen_batch_norm": True}
    return {}


def _bare(name: str, *, frozen_batch_norm: bool = False, **arguments: Any) -> nn.Module:
    """The architecture, with nothing downloaded."""
    from torchvision import models, ops

    if name not in models.list_models(models):
        arguments["weights_backbone"] = None
    with contextlib.ExitStack() as stack:
        if name.startswith("ssdlite"):
            # Its builder has no argument for this: it goes by whether it downloads the backbone.
            tail = {"reduced_tail": arguments.pop("reduced_tail")}
            backbone = mock.patch.object(models.detection.ssdlite, "mobilenet_v3_large")
            stack.enter_context(backbone).side_effect = lambda **given: models.mobilenet_v3_large(**given | tail)
        module = models.get_model(name, **arguments)
    for path, layer in list(module.named_modules()) if frozen_batch_norm else ():
        if isinstance(layer, nn.BatchNorm2d):
            module.set_submodule(path, ops.FrozenBatchNorm2d(layer.num_features, layer.eps))
    return module


def _class_count(build: Callable[[int], nn.Module], state: State) -> dict[str, Any]:
    """How many classes the checkpoint was trained for, from the rows of a layer that has some for each."""
    with torch.device("meta"):
        two, three = build(2).state_dict(), build(3).state_dict()
    for key in (key for key in two if two[key].shape[:1] != three[key].shape[:1]):
        for name, tensor in state.items():
            if name == key or name.endswith(f".{key}"):
                return {"num_classes": max(1, 2 * len(tensor) // len(two[key]))}
    return {}


def cut_to_wordnet_ids(network: Network, classes: Sequence[str]) -> Network:
    """Folders named as ImageNet names its classes, such as n01440764, say which outputs they are."""
    if not network.pretrained or not classes:
        return network
    from timm.data import ImageNetInfo

    rows = {name: row for row, name in enumerate(ImageNetInfo().label_names())}
    layers = [m for m in network.module.modules() if isinstance(m, nn.Linear) and m.out_features == _IMAGENET_CLASSES]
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
