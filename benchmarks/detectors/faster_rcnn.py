"""`fasterrcnn_resnet50_fpn` at 640 px through every stage, with a few training steps.

Only its backbone is trained, so the run is on unlabelled images and gives sizes and latencies but no mAP.

python -m benchmarks.detectors.faster_rcnn IMAGE_FOLDER
"""

import shutil

import timm
import torch
import torchvision
from torch import nn

from benchmarks.detectors import jobs
from boardfit import exporting, graphs, models
from boardfit.data.listings import images_under
from boardfit.spec.data import DataSpec
from boardfit.spec.export import ExportSettings
from boardfit.spec.model import ModelSpec

NAME = "fasterrcnn_resnet50_fpn"
IMAGES = 12
OWN = "benchmarks.detectors.faster_rcnn"


class OwnNMS(nn.Module):
    """The same boxes by another route: it filters by score first, as many deployments do."""

    def forward(self, boxes, scores, iou_threshold):
        likely = (scores > -1000).nonzero()[:, 0]
        return likely[torchvision.ops.nms(boxes[likely], scores[likely], iou_threshold)]


class OwnRoIAlign(nn.Module):
    """RoIAlign by `grid_sample`, for one image, as targets without that operator need."""

    def forward(self, features, rois, output_size, spatial_scale, sampling_ratio):
        (_, channels, height, width), samples = features.shape, output_size[0] * sampling_ratio
        starts = rois[:, 1:3] * spatial_scale
        sizes = (rois[:, 3:] * spatial_scale - starts).clamp(min=1)
        points = starts[:, None] + sizes[:, None] * ((torch.arange(samples) + 0.5) / samples)[:, None]
        inside = (points <= torch.tensor([width, height])).float()
        x, y = (2 * points / torch.tensor([width - 1, height - 1]) - 1).unbind(2)
        grid = torch.stack([x[:, None].expand(-1, samples, -1), y[:, :, None].expand(-1, -1, samples)], 3)
        # With one spare RoI, since a level may have none and GridSample refuses an empty grid.
        grid = torch.cat([grid.flatten(0, 1), grid.new_zeros(samples, samples, 2)])[None]
        sampled = nn.functional.grid_sample(features, grid, padding_mode="border", align_corners=True)
        weights = (inside[:, None, :, 0] * inside[:, :, None, 1]).flatten(0, 1)
        pooled = nn.functional.avg_pool2d(
            sampled * torch.cat([weights, weights.new_zeros(samples, samples)]), sampling_ratio
        )
        return pooled.reshape(channels, -1, *output_size).transpose(0, 1)[:-1]


def own_nms(_):
    return OwnNMS()


def own_roi_align(_):
    return OwnRoIAlign()


def original(work):
    """Saved with frozen BatchNorm, as a training from the pretrained backbone saves it."""
    weights = work / "original.pt"
    if not weights.exists():
        torch.manual_seed(0)
        network = torchvision.models.get_model(NAME, weights_backbone=None, num_classes=4)
        pretrained = timm.create_model("resnet50.a1_in1k", pretrained=True, num_classes=0)
        network.backbone.body.load_state_dict(pretrained.state_dict())
        torch.save({key: value for key, value in network.state_dict().items() if "num_batches" not in key}, weights)
    return weights


def check_exports(workload, work):
    """Against the PyTorch model, on images other than the traced one."""
    checks = list(workload.splits.train.inputs(1, limit=2))
    swapped = {"nms": f"{OWN}:own_nms", "roi_align": f"{OWN}:own_roi_align"}
    for title, replace in (("torchvision's", {}), ("the user's", swapped)):
        exported = exporting.export_onnx(
            workload.model,
            workload.example,
            work / "check.onnx",
            settings=ExportSettings(replace=replace),
            check_inputs=checks,
        )
        operators = graphs.inspect(exported.path).operators & {"RoiAlign", "GridSample", "NonMaxSuppression"}
        print(f"With {title} operators ({', '.join(sorted(operators))}): parity error {exported.parity_error:.1e}")


def main():
    parser = jobs.parser(__doc__, "faster_rcnn")
    parser.add_argument("--ratio", type=float, default=0.4)
    parser.add_argument("--only", choices=["exports", "job"])
    arguments = parser.parse_args()
    images = arguments.work / "images"
    images.mkdir(exist_ok=True)
    for path in images_under(arguments.data, required=True)[:IMAGES]:
        shutil.copy2(path, images)
    model = {"source": f"torchvision:{NAME}", "weights": original(arguments.work), "input": [3, 640, 640]}
    data = {"train": images, "held_out": 0.3}
    if arguments.only != "job":
        check_exports(models.load_workload(ModelSpec(**model), DataSpec(**data)), arguments.work)
    if arguments.only != "exports":
        job = {"model": model, "data": data, "device": "cpu", "search": {"ratio": arguments.ratio}}
        job |= {"training": {"epochs": 1}, "budget": {"accuracy_drop": 100}}
        jobs.optimize(job, arguments.work, "run")


if __name__ == "__main__":
    main()
