import copy
import json
import runpy
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

import boardfit
from boardfit import InputError, exporting, graphs
from boardfit.models import as_detector, load_workload, torch_runner
from boardfit.scoring.decoding import Detections
from boardfit.spec.data import DataSpec
from boardfit.spec.model import ModelSpec
from boardfit.training import features
from tests.data import files
from tests.models import detectors
from tests.models.detectors import FAMILIES, SIZE, lively

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples/deploy/predict.py"))


@pytest.fixture(scope="module")
def coco(tmp_path_factory):
    return files.as_coco(tmp_path_factory.mktemp("coco"), ids=(1, 2), count=12)


def workload_of(network, **data):
    return load_workload(ModelSpec(source=network), DataSpec(held_out=0.6, **data))


def score(workload, model=None):
    return workload.task.scorer.score(torch_runner(model or workload.model), workload.splits.selection)


def decoded(decoding, runner, inputs):
    return [decoding.decode(outputs) for outputs in zip(*next(runner([inputs])), strict=True)]


def assert_same_boxes(ours, theirs):
    """Boxes whose scores tie can come in either order."""
    rows = [np.column_stack([each.corners, 100 * each.scores, each.labels]) for each in (ours, theirs)]
    assert len(rows[0]) == len(rows[1])
    assert np.abs(rows[0][:, None] - rows[1]).max(2, initial=0).min(1, initial=np.inf).max(initial=0) < 0.02


@pytest.mark.parametrize("family", FAMILIES)
def test_decoding_gives_the_networks_own_detections(family):
    network = lively(family)
    network.topk_candidates = 10_000
    images = torch.rand(2, 3, SIZE, SIZE)
    normalised = network.transform(images)[0].tensors
    detector = as_detector(network).eval()
    with torch.no_grad():
        decoding, wanted = detector.decoding(normalised), network(list(images))
    for ours, theirs in zip(decoded(decoding, torch_runner(detector), (normalised.numpy(),)), wanted, strict=True):
        labels = theirs["labels"].numpy() - decoding.class_columns[0]
        assert len(labels) > 5
        assert_same_boxes(ours, Detections(theirs["boxes"].numpy(), theirs["scores"].numpy(), labels))


@pytest.mark.parametrize("family", FAMILIES)
def test_the_loss_is_the_networks_own(family):
    network = lively(family).train()
    images = torch.rand(2, 3, SIZE, SIZE)
    targets = [
        {"boxes": torch.tensor([[8.0, 8, 30, 26], [30, 34, 62, 60]]), "labels": torch.tensor([1, 2])},
        {"boxes": torch.zeros(0, 4), "labels": torch.zeros(0, dtype=torch.int64)},
    ]
    normalised = network.transform(images)[0].tensors
    losses = []
    for run in (
        lambda: sum(network(list(images), targets).values()),
        lambda: as_detector(network).step(normalised, targets)[1],
    ):
        network.transform.torch_choice = lambda sizes: sizes[0]
        torch.manual_seed(0)
        losses.append(run())
    torch.testing.assert_close(*losses)


@pytest.mark.parametrize("family", FAMILIES)
def test_distillation_alone_brings_a_copy_back_to_its_teacher_in_mixed_precision(family, coco):
    workload = workload_of(lively(family), train=coco)
    task, student = workload.task, copy.deepcopy(workload.model).to(memory_format=torch.channels_last)
    batch = next(task.training_batches(workload.splits.train, 2, seed=0))
    with torch.no_grad():
        wanted = task.teach(workload.model, batch)
        assert task.distillation_loss(task.teach(student, batch), wanted, 4) == pytest.approx(0, abs=1e-4)
        for weight in student.parameters():
            weight.mul_(1 + 0.3 * torch.randn_like(weight))
    optimizer, losses = torch.optim.Adam(student.parameters(), 1e-3), []
    for step in range(8):
        with torch.autocast("cpu", enabled=step == 0):
            outputs, own = task.step(student, batch)
            loss = task.distillation_loss(outputs, wanted, 4)
        assert own.dtype == torch.float32 and own.isfinite()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < 0.6 * losses[0]


@pytest.mark.parametrize("family", FAMILIES)
def test_the_deployment_example_gives_the_boxes_that_were_scored(family, coco, tmp_path):
    workload = workload_of(lively(family), train=coco)
    session = onnxruntime.InferenceSession(
        exporting.export_onnx(workload.model, workload.example, tmp_path / "m.onnx").path
    )
    manifest, final = json.loads(json.dumps(workload.manifest())), workload.splits.final
    for path, (inputs, (truth,)) in zip(final.names(), final.batches(1), strict=True):
        (scored,) = decoded(workload.task.decoding, torch_runner(workload.model), inputs)
        found = EXAMPLE["predict"](session, manifest, path)
        boxes, scores, names = (np.array([each[key] for each in found]) for key in ("box", "score", "class"))
        assert_same_boxes(
            Detections(boxes, scores, np.searchsorted(files.CLASSES, names)),
            scored.in_image(truth.placement),
        )


def test_a_two_stage_graph_is_right_with_no_one_and_many_proposals(tmp_path):
    network = lively(detectors.faster_rcnn, rpn_score_thresh=0.6)
    detector = as_detector(network).eval()
    image = torch.randn(1, 3, SIZE, SIZE)
    session = onnxruntime.InferenceSession(exporting.export_onnx(detector, (image * 0,), tmp_path / "m.onnx").path)
    network.transform.normalize = lambda each: each
    with torch.no_grad():
        logits = torch.cat([each.flatten() for each in network.rpn.head(list(network.backbone(image).values()))[0]])
        # Without biases, the logits grow in step with the image.
        just_one = torch.logit(torch.tensor(0.6)) / logits.topk(2).values.mean()
        counts = []
        for inputs in (image * 0, image * just_one, image):
            (theirs,) = network(list(inputs))
            outputs = [output[0] for output in session.run(None, {"input": inputs.numpy()})]
            wanted = Detections(theirs["boxes"].numpy(), theirs["scores"].numpy(), theirs["labels"].numpy() - 1)
            assert_same_boxes(detector.decoding(inputs).decode(outputs), wanted)
            counts.append(int(outputs[2].any(1).sum()))
    assert counts[:2] == [0, 1] and counts[2] > 10


@cache
def patch_finder():
    """An FCOS trained for a moment on the scenes, enough to score well above nothing."""
    scenes = list(files.scenes())[:-1]
    images = [torch.tensor(scene.pixels).permute(2, 0, 1) / 255 for scene in scenes]
    boxes = [torch.tensor(scene.boxes) for scene in scenes]
    targets = [{"boxes": each[:, :4].float(), "labels": each[:, 4]} for each in boxes]
    torch.manual_seed(0)
    network = detectors.fcos(2)
    optimizer = torch.optim.Adam(network.parameters(), 5e-3)
    network.transform.fixed_size = (SIZE, SIZE)
    for _ in range(40):
        optimizer.zero_grad()
        sum(network(images, targets).values()).backward()
        optimizer.step()
    return network.eval()


def test_the_same_boxes_score_the_same_in_every_format_and_from_a_loader(tmp_path):
    samples = [
        (torch.tensor(scene.pixels).permute(2, 0, 1) / 255, {"boxes": table[:, :4].float(), "labels": table[:, 4]})
        for scene in files.scenes()
        for table in [torch.tensor(scene.boxes, dtype=torch.int64).view(-1, 5)]
    ]
    train = files.as_coco(tmp_path / "train")
    sources = [write(tmp_path / write.__name__) for write in (files.as_coco, files.as_voc, files.as_yolo, files.as_csv)]
    sources[1] /= "ImageSets/Main/train.txt"
    sources[2] = sources[2].parent / "train"
    scores = [
        score(workload_of(patch_finder(), train=train, val=val, test=files.as_coco(tmp_path / "test")))
        for val in sources
    ]
    scores.append(score(workload_of(patch_finder(), train=samples, val=samples, test=samples, classes=files.CLASSES)))
    assert scores[0].value > 20 and scores[0].decode_ms > 0
    for other in scores[1:]:
        assert (other.per_class, other.others) == (pytest.approx(scores[0].per_class), pytest.approx(scores[0].others))


@pytest.mark.parametrize(
    ("family", "outputs", "ids", "columns"),
    [
        (detectors.faster_rcnn, 3, (3, 7), (1, 2)),
        (detectors.faster_rcnn, 8, (3, 7), (3, 7)),
        (detectors.ssdlite, 3, (0, 1), (1, 2)),
        (detectors.retinanet, 3, (1, 2), (1, 2)),
        (detectors.retinanet, 2, (1, 2), (0, 1)),
    ],
)
def test_classes_find_their_columns_for_training_and_in_the_manifest(tmp_path, family, outputs, ids, columns):
    workload = workload_of(family(outputs), train=files.as_coco(tmp_path, ids, count=12))
    assert workload.manifest()["decoding"]["class_columns"] == columns
    (batch,) = workload.task.batches(workload.splits.train, 12)
    assert set(torch.cat([target["labels"] for target in batch.targets]).tolist()) == set(columns)


def test_a_detector_with_other_classes_or_an_odd_size_is_refused(coco):
    with pytest.raises(InputError, match="5 class outputs, the first for background, but the data has 2"):
        workload_of(detectors.faster_rcnn(5), train=coco)
    with pytest.raises(InputError, match="multiples of 32"):
        workload_of(detectors.fcos(), train=coco).at_size(48)


def test_unlabelled_images_score_agreement_at_any_size(coco):
    workload = workload_of(lively(detectors.fcos), train=coco.parent / "images")
    assert (score(workload).metric, score(workload).value) == ("agreement_map50", pytest.approx(100))
    larger = workload.at_size(96)
    assert larger.task.decoding.levels[0].rows == 12 and score(larger).metric == "agreement_map50"
    blind = copy.deepcopy(workload.model)
    nn.init.constant_(blind.head.classification_head.cls_logits.bias, -500)
    assert score(workload, blind).value == 0


def test_a_detector_goes_through_the_whole_loop_and_is_scored_on_the_delivered_file(coco, tmp_path):
    job = {
        "model": {"source": patch_finder()},
        "data": {"train": coco, "val": files.as_coco(tmp_path / "val")},
        "device": "cpu",
        "budget": {"accuracy_drop": 100},
        "search": {"ratio": 0.25},
        "training": {"epochs": 2, "batch_size": 6},
    }
    result = boardfit.optimize(job, out=tmp_path / "run")
    workload = workload_of(patch_finder(), **job["data"])
    delivered = workload.task.scorer.score(graphs.host_runner(tmp_path / "run/model.onnx"), workload.splits.final)
    assert result.met and result.compression > 1.2
    assert result.best.metric == pytest.approx(delivered.value) and delivered.value > 10
    assert json.loads((tmp_path / "run/manifest.json").read_text())["decoding"]["scores"] == "centred"
    assert "Average precision by class" in (tmp_path / "run/report.html").read_text()


@pytest.mark.parametrize("family", FAMILIES)
def test_features_are_distilled_before_the_head(family):
    model = as_detector(family()).eval()
    names = [tap.name for tap in features.boundaries(model, features.taps(model, (torch.rand(1, 3, SIZE, SIZE),)))]
    assert len(names) > 1 and all(name.startswith("backbone.") for name in names)
