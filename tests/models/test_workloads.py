import numpy as np
import pytest
import torch
import torchvision
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, SubsetRandomSampler, TensorDataset
from torchvision import datasets, transforms

from boardfit import CustomTask, InputError
from boardfit.models import (
    Classification,
    TorchBatch,
    as_batches,
    build_model,
    load_workload,
    student_source,
    torch_runner,
)
from boardfit.spec import events
from boardfit.spec.data import IMAGENET_MEAN, IMAGENET_STD, DataSpec
from boardfit.spec.model import ModelSpec
from tests.data.files import save


class Brightest(nn.Module):
    """Answers with the channel that is brightest."""

    def __init__(self, order=(0, 1, 2), last=lambda logits: logits):
        super().__init__()
        self.weight = nn.Parameter(torch.eye(3)[list(order)])
        self.last = last

    def forward(self, images):
        return self.last(images.mean((2, 3)) @ self.weight.T)


@pytest.fixture(scope="module")
def colours(tmp_path_factory):
    root = tmp_path_factory.mktemp("colours")
    for split in ("train", "val"):
        for channel, name in enumerate(("0 red", "1 green", "2 blue")):
            for index in range(8 if channel else 16):
                save(
                    root / split / name / f"{index}.png",
                    np.tile(np.eye(3, dtype=np.uint8)[channel] * (200 + index), (8, 8, 1)),
                )
    return root


def workload_of(model, task=None, metric=None, shape=(3, 8, 8), **data):
    return load_workload(ModelSpec(source=model, input=shape), DataSpec(**data), task, metric)


def score(workload, model=None):
    return workload.task.scorer.score(torch_runner(model or workload.model), workload.splits.final)


def test_the_stated_preprocessing_reaches_scoring_training_and_the_manifest(colours):
    workload = workload_of(Brightest((2, 1, 0)), train=colours, colour="bgr", mean=0.5, std=0.25)
    assert score(workload).per_class == {"0 red": 100, "1 green": 100, "2 blue": 100}
    batch = next(workload.task.training_batches(workload.splits.train, 8, seed=0))
    assert torch.equal(workload.model(*batch.inputs).argmax(1), batch.targets) and batch.inputs[0].min() == -2
    assert workload.manifest()["preprocess"].items() >= {"colour": "bgr", "mean": [0.5], "height": 8}.items()


def test_balanced_accuracy_trains_on_balanced_batches(colours):
    workload = workload_of(Brightest(), metric="balanced_accuracy", train=colours)
    assert (
        next(workload.task.training_batches(workload.splits.train, 30, seed=0)).targets.bincount().tolist() == [10] * 3
    )


def test_another_size_keeps_the_split_and_the_aspect(colours):
    workload = workload_of(Brightest(), shape=(3, 8, 16), train=colours)
    smaller = workload.at_size(8)
    assert smaller.example[0].shape == (1, 3, 4, 8) and smaller.splits.record() == workload.splits.record()
    assert smaller.fingerprint != workload.fingerprint


def test_the_fingerprint_follows_the_weights(colours):
    prints = [workload_of(Brightest(order), train=colours).fingerprint for order in ((0, 1, 2), (0, 1, 2), (1, 0, 2))]
    assert prints[0] == prints[1] != prints[2]


def test_without_labels_the_score_is_agreement_and_says_so(colours):
    seen = []
    with events.listening(seen.append):
        workload = workload_of(Brightest((1, 2, 0)), calibration=colours / "train", held_out=0.9)
    assert any("agreement with the original" in getattr(event, "text", "") for event in seen)
    assert (score(workload).metric, score(workload).value, score(workload, Brightest()).value) == (
        "agreement_top1",
        100,
        0,
    )
    batch = next(workload.task.training_batches(workload.splits.train, 2, seed=0))
    assert workload.task.step(workload.model, batch)[1] is None


def test_a_model_that_ends_in_a_softmax_has_the_losses_of_its_logits(colours):
    plain, soft = (workload_of(model, train=colours) for model in (Brightest(), Brightest(last=nn.Softmax(1))))
    batch = next(plain.task.training_batches(plain.splits.train, 4, seed=0))
    torch.testing.assert_close(soft.task.step(soft.model, batch)[1], plain.task.step(plain.model, batch)[1])
    assert (plain.manifest()["scores"], soft.manifest()["scores"]) == ("logits", "probabilities")


@pytest.mark.parametrize("outputs", [1, 2])
def test_the_distillation_loss_is_the_softened_kl(outputs):
    student, teacher = torch.randn(2, 5, outputs)
    ours, theirs = (functional.pad(each, (2 - outputs, 0)) / 4 for each in (student, teacher))
    wanted = 16 * functional.kl_div(ours.log_softmax(1), theirs.softmax(1), reduction="batchmean")
    torch.testing.assert_close(Classification().distillation_loss(student, teacher, 4), wanted)


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        (Brightest((0, 1)), {}, "2 outputs, but the data has 3 classes"),
        (Brightest(), {"shape": None}, "input size is not known"),
        (Brightest(), {"shape": (8, 8, 3)}, r"\[CHANNELS, HEIGHT, WIDTH\]"),
        (
            Brightest(),
            {"shape": (1, 8, 8), "mean": 0, "std": 1},
            r"Running the model on an input of \[1, 8, 8\] failed",
        ),
        (Brightest(), {"mean": [124, 116, 104], "std": [58, 57, 57]}, "255"),
        (Brightest(), {"task": "detection"}, "not a detector"),
        (nn.Conv2d(3, 3, 1), {}, "CustomTask"),
    ],
)
def test_a_model_that_does_not_suit_its_data_is_refused(colours, model, settings, message):
    with pytest.raises(InputError, match=message):
        workload_of(model, train=colours, **settings)


def test_a_users_loader_scores_as_the_files_do_and_its_sampler_is_kept_to(colours):
    steps = transforms.Compose([transforms.ToTensor(), transforms.Normalize(IMAGENET_MEAN, IMAGENET_STD)])

    def loader(split):
        sampler = SubsetRandomSampler(range(20)) if split == "train" else None
        return DataLoader(datasets.ImageFolder(colours / split, steps), batch_size=5, sampler=sampler)

    own = workload_of(Brightest((0, 2, 1)), shape=None, train=loader, val=loader)
    assert score(own).summary() | {"interval": None} == score(
        workload_of(Brightest((0, 2, 1)), train=colours)
    ).summary() | {"interval": None}
    assert next(own.task.training_batches(own.splits.train, 40, seed=0)).targets.bincount().tolist() == [32, 8]
    assert own.manifest()["preprocess"] is None
    with pytest.raises(InputError, match="loaders set it"):
        own.at_size(4)


class Stereo(nn.Module):
    def __init__(self, gain=1.0):
        super().__init__()
        self.gain = nn.Parameter(torch.tensor(gain))

    def forward(self, left, right):
        return {"unused": None, "depth": self.gain * (left - right), "pair": (left, right)}


class Depth(CustomTask):
    metric = "mae"
    higher_is_better = False

    def loss(self, outputs, targets):
        return functional.mse_loss(outputs["depth"], targets["depth"])

    def measure(self, outputs, targets):
        return (outputs["depth"] - targets["depth"]).abs().flatten(1).mean(1)

    def label(self, outputs):
        return {"depth": outputs["depth"]}


def stereo_pairs(labelled=True):
    pair = (torch.full((1, 4, 4), 3.0), torch.ones(1, 4, 4))
    return [(pair, {"depth": torch.full((1, 4, 4), 2.0)}) if labelled else (pair,)] * 6


@pytest.mark.parametrize(("labelled", "metric"), [(True, "mae"), (False, "agreement_mae")])
def test_a_users_task_takes_several_inputs_and_gets_its_outputs_in_their_own_form(labelled, metric):
    workload = workload_of(Stereo(), Depth, shape=None, train=stereo_pairs(labelled), val=stereo_pairs(labelled))
    worse = score(workload, Stereo(1.25))
    assert (worse.metric, worse.higher_is_better, worse.value, score(workload).value) == (metric, False, 0.5, 0)
    batch = next(workload.task.training_batches(workload.splits.train, 2, seed=0))
    assert workload.task.step(Stereo(1.25), batch)[1] == (0.25 if labelled else None)


def test_a_fault_in_a_users_task_gives_its_line():
    class Broken(Depth):
        def measure(self, outputs, targets):
            return outputs["disparity"]

    with pytest.raises(InputError, match=r"(?s)Broken.measure failed.*test_workloads.py, line \d+: KeyError"):
        score(workload_of(Stereo(), Broken, shape=None, train=stereo_pairs(), val=stereo_pairs()))


def test_loaders_batches_are_read_in_their_usual_forms():
    images, labels = torch.randn(2, 3, 4, 4), torch.tensor([1, 0])
    forms = [(images, labels), {"label": labels, "image": images}, TorchBatch((images,), labels)]
    for batch in [*as_batches(forms), *as_batches(DataLoader(TensorDataset(images, labels), batch_size=2))]:
        assert torch.equal(batch.inputs[0], images) and torch.equal(batch.targets, labels)
    assert [batch.targets for batch in as_batches([images, [images]])] == [None, None]
    with pytest.raises(InputError, match="3 values for a batch"):
        list(as_batches([(images, images, labels)]))


class Shade(CustomTask):
    def loss(self, outputs, targets):
        return functional.mse_loss(outputs, targets["shade"])

    def measure(self, outputs, targets):
        return torch.isclose(outputs, targets["shade"]).all(1)

    def label(self, outputs):
        return {"shade": outputs}


def test_a_users_task_runs_on_a_folder_without_labels(colours):
    first, second = (workload_of(Brightest(), Shade, calibration=colours / "val") for _ in range(2))
    assert (score(first).value, score(first, Brightest((1, 2, 0))).value) == (1, 0)
    assert first.fingerprint == second.fingerprint


def test_a_pretrained_student_gets_the_models_classes_and_keeps_its_other_weights(colours, monkeypatch):
    published = torchvision.models.squeezenet1_1().state_dict()
    monkeypatch.setattr(torchvision.models.WeightsEnum, "get_state_dict", lambda *_, **__: published)
    source = student_source(ModelSpec(source="torchvision:squeezenet1_1"), workload_of(Brightest(), train=colours))
    student = build_model(source)
    assert student(torch.rand(1, 3, 32, 32)).shape == (1, 3)
    assert torch.equal(student.features[0].weight, published["features.0.weight"])
