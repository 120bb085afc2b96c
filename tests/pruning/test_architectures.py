"""A quick part of `benchmarks.coverage`, and the detectors."""

import pytest
import torch

import boardfit
from benchmarks import coverage
from boardfit import devices, models
from tests.models import detectors


@pytest.fixture(scope="module")
def device():
    with devices.connect(devices.load_profile("cpu")) as connected:
        yield connected


@pytest.mark.parametrize("name", ["shufflenet_v2_x1_0"])
def test_a_stock_model_is_pruned_saved_loaded_exported_quantized_and_measured(name, device, tmp_path):
    outcome = coverage.ours(*coverage.build(name), device, tmp_path)
    assert outcome.value == "right"
    assert outcome.removed >= 0.3
    assert outcome.size_share < 0.3


@pytest.mark.parametrize("name", ["ghostnet_100", "convnext_atto", "deit_tiny_distilled_patch16_224", "unet"])
def test_a_stock_model_is_cut_right_by_value(name):
    model, images = coverage.build(name)
    pruned = boardfit.prune(model, images[:1], 0.4)
    assert coverage.plan_by_value(model, pruned.plan, images) == "right"
    assert coverage.macs(pruned.model, images[:1]) <= 0.7 * coverage.macs(model, images[:1])


@pytest.mark.parametrize("family", detectors.FAMILIES)
def test_a_detector_is_cut_from_its_backbone_to_its_head(family):
    model = models.as_detector(detectors.lively(family)).eval()
    images = torch.randn(8, 3, detectors.SIZE, detectors.SIZE)
    pruned = boardfit.prune(model, images[:1], 0.5, [images])
    # Proposals pass no gradient back, so only the task's own loss can rank the layer that makes them.
    assert all(name.startswith("rpn.head") for skipped in pruned.skipped for name in skipped.layers)
    assert {name: t.shape for name, t in pruned.model(images).items()} == {n: t.shape for n, t in model(images).items()}
    assert sum(p.numel() for p in pruned.model.parameters()) < 0.6 * sum(p.numel() for p in model.parameters())
