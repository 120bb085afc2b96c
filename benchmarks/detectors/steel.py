"""A one-stage detector on ResNet-18, trained on NEU-DET's steel defects and then optimized.

python -m benchmarks.detectors.steel NEU_DET_FOLDER
"""

import random

import timm
import torch
import torchvision
import yaml
from torchvision.models.detection import FCOS
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.fcos import FCOSHead

from benchmarks.detectors import jobs
from boardfit.data.formats import read_parts

SIZE = 160
HELD_OUT = 500
STEPS = 1200
WIDTH = 96
AUGMENT = {"flip": "both", "shift": 0.1, "zoom": 0.15, "brightness": 0.2}


def fcos_resnet18(num_classes=6):
    layers = {"layer2": "0", "layer3": "1", "layer4": "2"}
    backbone = BackboneWithFPN(torchvision.models.resnet18(), layers, [128, 256, 512], WIDTH)
    backbone.fpn.extra_blocks = None
    anchors = AnchorGenerator(((8,), (16,), (32,)), ((1.0,),) * 3)
    head = FCOSHead(WIDTH, 1, num_classes, num_convs=2)
    return FCOS(backbone, num_classes, SIZE, SIZE, anchor_generator=anchors, head=head, score_thresh=0.05)


def resplit(data, work):
    """The published split holds out 180 images, too few to tell one point of mAP from noise."""
    listings = [read() for read in read_parts(data).values()]
    paths = sorted(str(path) for listing in listings for path in listing.paths)
    random.Random(0).shuffle(paths)
    for name, part in (("val", paths[:HELD_OUT]), ("train", paths[HELD_OUT:])):
        (work / f"{name}.txt").write_text("\n".join(part))
    (work / "data.yaml").write_text(
        yaml.safe_dump({"train": "train.txt", "val": "val.txt", "names": list(listings[0].classes)})
    )
    return {"train": work / "data.yaml", "augment": AUGMENT}


def original(data, work):
    weights = work / "original.pt"
    if not weights.exists():
        torch.manual_seed(0)
        network = fcos_resnet18()
        pretrained = timm.create_model("resnet18.tv_in1k", pretrained=True, num_classes=0)
        network.backbone.body.load_state_dict(pretrained.state_dict())
        frozen = ("backbone.body.conv1", "backbone.body.bn1", "backbone.body.layer1")
        torch.save(jobs.train_original(network, SIZE, data, STEPS, 0.02, work, frozen).state_dict(), weights)
    return weights


def main():
    parser = jobs.parser(__doc__, "steel")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--train-only", action="store_true", help="stop once the original is trained")
    parser.add_argument("--speedup", type=float, default=7)
    parser.add_argument("--smaller", type=float, default=22)
    parser.add_argument("--drop", type=float, default=1.1)
    arguments = parser.parse_args()
    data = resplit(arguments.data, arguments.work)
    weights = original(data, arguments.work)
    if arguments.train_only:
        return
    # A little under four bytes for each parameter, since the export folds BatchNorm away.
    size_mb = 3.99 * sum(parameter.numel() for parameter in fcos_resnet18().parameters()) / 1e6
    budget = {"speedup": arguments.speedup, "size_mb": round(size_mb / arguments.smaller, 3)}
    job = {
        "model": {"source": "benchmarks.detectors.steel:fcos_resnet18", "weights": weights},
        "data": data,
        "device": "cpu",
        "budget": budget | {"accuracy_drop": arguments.drop, "minutes": arguments.minutes},
    }
    jobs.optimize(job, arguments.work, f"{arguments.speedup:g}x")


if __name__ == "__main__":
    main()
