"""Pretrained ImageNet models with their classifiers cut to Imagenette's ten classes.

Each function without arguments can be a job's model: `source: imagenette.py:resnet18`, with `input: [3, 160, 160]`.
Imagenette is fast.ai's subset (Jeremy Howard) of ImageNet (Deng et al., 2009), for non-commercial research.
"""

from pathlib import Path

import timm
from torch import nn

SIZE = 160
MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)
ROWS = [0, 217, 482, 491, 497, 566, 569, 571, 574, 701]
"""ImageNet's index of each class folder, in sorted order."""


def pretrained(name: str, **options: object) -> nn.Module:
    model = timm.create_model(name, pretrained=True, **options)
    whole = model.get_classifier()
    model.reset_classifier(len(ROWS))
    model.get_classifier().load_state_dict({key: value[ROWS] for key, value in whole.state_dict().items()})
    return model.eval()


def resnet18() -> nn.Module:
    return pretrained("resnet18.tv_in1k")


def resnet50() -> nn.Module:
    return pretrained("resnet50.a1_in1k")


def mobilenet_v2() -> nn.Module:
    return pretrained("mobilenetv2_100.ra_in1k")


def mobilenet_v3_large() -> nn.Module:
    return pretrained("mobilenetv3_large_100.ra_in1k")


def mobilenet_v3_small() -> nn.Module:
    return pretrained("mobilenetv3_small_100.lamb_in1k")


def efficientnet_b0() -> nn.Module:
    return pretrained("efficientnet_b0.ra_in1k")


def deit_tiny() -> nn.Module:
    return pretrained("deit_tiny_patch16_224.fb_in1k", img_size=SIZE)


def job_sections(model: str, images: Path) -> dict:
    """`model` and `data` of a job for one of the functions above."""
    return {
        "model": {"source": f"{__file__}:{model}", "input": [3, SIZE, SIZE]},
        "data": {"train": str(images / "train"), "val": str(images / "val"), "mean": [*MEAN], "std": [*STD]},
    }
