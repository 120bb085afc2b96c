import copy

import pytest
import timm
import torch

import boardfit
from boardfit.models import Classification, TorchBatch
from boardfit.spec.training import DistillationSettings
from boardfit.training import Distillation, features
from boardfit.training.distillation import Adapter


def test_a_student_of_another_shape_learns_without_labels(network, teacher, batches, accuracy):
    student = network(8, 8, 16, seed=1)
    taught = boardfit.distill(student, teacher=teacher, data=[x for x, _ in batches], epochs=8, learning_rate=0.1)
    assert accuracy(student) < 60 < 90 < accuracy(taught)
    assert not any(module._forward_hooks for module in taught.modules())


def test_the_teacher_keeps_its_buffers_and_its_mode(network, teacher, batches):
    teacher = copy.deepcopy(teacher).train()
    before = copy.deepcopy(teacher.state_dict())
    boardfit.distill(network(8, 16), teacher=teacher, data=batches, epochs=1)
    torch.testing.assert_close(teacher.state_dict(), before, rtol=0, atol=0)
    assert teacher.training


def test_an_adapter_starts_as_the_identity_on_the_kept_channels():
    theirs, kept = torch.randn(16, 12, 8, 8, generator=torch.Generator().manual_seed(0)), [1, 4, 5, 9]
    adapter = Adapter(theirs[:, kept], theirs)
    torch.testing.assert_close(adapter.weight[kept], torch.eye(4), atol=5e-3, rtol=0)
    assert adapter(theirs[:, kept], theirs).item() == pytest.approx(8 / 12, abs=0.02)


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("resnet10t", {}, ["layer1", "layer2", "layer3", "layer4"]),
        ("test_vit", {"img_size": 64, "depth": 8}, ["blocks.1", "blocks.3", "blocks.5", "blocks.7"]),
    ],
)
def test_stage_boundaries_are_found_unaided(name, arguments, expected):
    model = timm.create_model(name, **arguments)
    found = features.boundaries(model, features.taps(model, (torch.zeros(2, 3, 64, 64),)))
    assert [tap.name for tap in found] == expected


def test_a_copy_of_the_teacher_has_nothing_to_learn(teacher, batches):
    term, batch = Distillation(teacher, Classification(), DistillationSettings()), TorchBatch((batches[0][0],))
    student = copy.deepcopy(teacher)
    with term.attached(student, batch):
        assert term.boundaries == [("0", "0"), ("1", "1")]
        assert term.loss(student, batch, student(*batch.inputs)).item() < 0.02 * term.feature_weight


def test_a_feature_loss_that_stalls_the_outputs_is_weighted_down(network, teacher, batches, said):
    term = Distillation(teacher, Classification(), DistillationSettings(feature_weight=64))
    student, batch = network(4, 4), TorchBatch((batches[0][0],))
    with term.attached(student, batch):
        for _ in range(80):
            term.loss(student, batch, student(*batch.inputs))
            term.review()
    assert term.feature_weight == 32
    assert any("stalling" in text for text in said)
