"""These run where Ultralytics is installed. It is AGPL, so it is in none of the project's requirements."""

import pytest
import torch

from boardfit import InputError
from boardfit.models import load_workload, torch_runner
from boardfit.spec.data import DataSpec
from boardfit.spec.model import ModelSpec
from tests.data import files

SIZE = 64


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("YOLO_OFFLINE", "true")
        patch.setenv("YOLO_CONFIG_DIR", str(tmp_path_factory.mktemp("settings")))
        patch.setenv("OMP_NUM_THREADS", "1")
        return pytest.importorskip("ultralytics.nn.tasks")


def saved(network, path):
    """With statistics from real activations, since a new network's outputs hardly depend on its input."""
    network.names = dict(enumerate(files.CLASSES[::-1]))
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
    network.train()(torch.rand(8, 3, SIZE, SIZE))
    torch.save({"model": network.half(), "train_args": {"imgsz": SIZE}}, path)
    network.float().eval()
    return ModelSpec(source=f"ultralytics:{path}", trust_pickle=True)


@pytest.mark.parametrize("name", ["yolov8n.yaml", "yolo11n.yaml"])
def test_a_checkpoint_brings_its_classes_and_size_and_decodes_to_its_own_boxes(tasks, tmp_path, name):
    from ultralytics.utils.ops import xywh2xyxy

    torch.manual_seed(0)
    network = tasks.DetectionModel(name, nc=2, verbose=False)
    workload = load_workload(saved(network, tmp_path / "best.pt"), DataSpec(train=files.as_coco(tmp_path, count=12)))
    assert workload.splits.classes == files.CLASSES[::-1]
    assert workload.manifest()["preprocess"].items() >= {"height": SIZE, "resize": "letterbox", "std": [1]}.items()

    (images,) = workload.example
    (outputs,) = torch_runner(workload.model)([(images.numpy(),)])
    ours = workload.task.decoding.decode(tuple(output[0] for output in outputs))
    theirs = network(images)[0][0].T.detach()
    assert len(ours.scores) > 1
    for corners, score, label in zip(ours.corners, ours.scores, ours.labels, strict=True):
        rows = torch.column_stack([xywh2xyxy(theirs[:, :4]).clamp(0, SIZE), theirs[:, 4 + label]])
        assert (rows - torch.tensor([*corners, score])).abs().amax(1).min() < 1e-3

    with torch.autocast("cpu"):
        loss = workload.task.step(
            workload.model.train(), next(workload.task.training_batches(workload.splits.train, 2, 0))
        )[1]
    loss.backward()
    assert all(weight.grad.isfinite().all() for weight in workload.model.parameters())


def test_a_segmentation_checkpoint_is_refused(tasks, tmp_path):
    model = saved(tasks.SegmentationModel("yolov8n-seg.yaml", nc=2, verbose=False), tmp_path / "best.pt")
    with pytest.raises(InputError, match="Segment head"):
        load_workload(model, DataSpec(train=files.as_coco(tmp_path)))
