"""Each of torchvision's detector families at a size that runs in milliseconds."""

from functools import partial

import torch
from torch import nn
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator, DefaultBoxGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.fcos import FCOSHead
from torchvision.models.detection.ssdlite import SSDLiteHead
from torchvision.ops import Conv2dNormActivation, MultiScaleRoIAlign

SIZE = 64
WIDTH = 32
SIZES = {"min_size": SIZE, "max_size": SIZE}


def backbone():
    body = nn.Sequential(*(Conv2dNormActivation(inputs, WIDTH, stride=2) for inputs in (3, WIDTH, WIDTH, WIDTH)))
    return BackboneWithFPN(body, {"2": "0", "3": "1"}, [WIDTH, WIDTH], WIDTH)


def anchors(ratios=(0.5, 1.0, 2.0)):
    return AnchorGenerator(((8,), (16,), (32,)), (ratios,) * 3)


def retinanet(num_classes=3):
    return detection.RetinaNet(backbone(), num_classes, anchor_generator=anchors(), **SIZES)


def fcos(num_classes=3):
    head = FCOSHead(WIDTH, 1, num_classes, num_convs=1)
    for tower in (head.classification_head, head.regression_head):
        tower.conv[1] = nn.GroupNorm(4, WIDTH)
    return detection.FCOS(backbone(), num_classes, anchor_generator=anchors((1.0,)), head=head, **SIZES)


def ssdlite(num_classes=3):
    boxes = DefaultBoxGenerator([[2]] * 3)
    head = SSDLiteHead([WIDTH] * 3, boxes.num_anchors_per_location(), num_classes, partial(nn.BatchNorm2d, eps=1e-3))
    return detection.ssd.SSD(backbone(), boxes, (SIZE, SIZE), num_classes, head=head)


def faster_rcnn(num_classes=3, **settings):
    return detection.FasterRCNN(
        backbone(),
        rpn_anchor_generator=anchors(),
        box_roi_pool=MultiScaleRoIAlign(["0", "1"], 3, 2, canonical_scale=20),
        box_head=TwoMLPHead(WIDTH * 9, 32),
        box_predictor=FastRCNNPredictor(32, num_classes),
        **{"rpn_pre_nms_top_n_test": 30, "rpn_post_nms_top_n_test": 40, "box_batch_size_per_image": 32} | settings,
        **SIZES,
    )


FAMILIES = [retinanet, fcos, ssdlite, faster_rcnn]


def lively(build, **settings):
    """With weights that make its outputs depend on the image, as a trained detector's do."""
    torch.manual_seed(0)
    network = build(**settings).eval()
    for name, layer in network.named_modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
            if "bbox" in name or "regression_head.module_list" in name:
                layer.weight.data *= 0.1
                if layer.bias is not None and build is fcos:
                    layer.bias.data += 1
    return network
