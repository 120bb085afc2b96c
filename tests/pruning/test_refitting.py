import copy
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torchvision.models.resnet import BasicBlock

from boardfit import pruning
from boardfit.models import TorchBatch
from boardfit.pruning import refitting
from boardfit.pruning.passes import LayerCalls, as_rows
from boardfit.pruning.regression import fit, patches
from boardfit.spec.pruning import PruningPlan
from tests.pruning.networks import Net, Residual, batches, error, images, ready, resnet, unit


def halved(model, after=None):
    ranking = pruning.rank(model, pruning.trace(model, images(1)), batches())
    shape = next(shape for shape in pruning.ladder(ranking, multiple=4) if shape.ratio >= 0.5)
    return pruning.cut(model, ranking, shape, after=after)


def disturbed(model, *names):
    """The same shape with some weights wrong, which a refit can mend entirely."""
    other = copy.deepcopy(model)
    for name in names:
        weight = other.get_submodule(name).weight.data
        weight += torch.randn_like(weight) * weight.std()
    return pruning.Pruned(other, PruningPlan(), (), {})


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Conv2d(3, 4, (3, 2), stride=(2, 1), padding=(1, 2), dilation=(1, 2)), (2, 3, 7, 6)),
        (nn.Conv2d(3, 4, 4, padding="same"), (2, 3, 5, 5)),
        (nn.Conv2d(3, 4, 3, padding=1, padding_mode="reflect"), (2, 3, 5, 5)),
        (nn.Conv1d(3, 4, 3, stride=2), (2, 3, 9)),
        (nn.Conv3d(3, 4, 2, padding=1), (2, 3, 3, 3, 3)),
    ],
)
def test_patches_times_the_weight_give_the_convolution(layer, shape):
    calls = []
    with LayerCalls({"weight": layer.weight}, lambda call: calls.append(call) or call.run(call.input)):
        output = layer(torch.randn(shape))
    wanted = as_rows(output, 1)
    found = patches(calls[0], torch.arange(len(wanted)), output.shape[2:])
    torch.testing.assert_close(F.linear(found.mT.flatten(1), layer.weight.flatten(1), layer.bias), wanted)


def test_errors_that_a_relu_hides_are_not_fitted():
    inputs = torch.randn(1, 2000, 4)
    above = inputs[..., :1] + inputs[..., 1:2]
    wanted = torch.where(above > 0, above, 4 * above)

    def error_after_relu(floor):
        found = fit(inputs.clone(), wanted, torch.zeros(1, 4, 1), torch.zeros(1, 1, 1), floor)
        return ((inputs @ found.weight + found.bias).relu() - wanted.relu()).square().mean()

    assert error_after_relu(torch.zeros_like(wanted)) < error_after_relu(None) / 3


def test_the_refit_brings_a_cut_model_nearer_the_original_and_leaves_its_arguments_alone(monkeypatch):
    monkeypatch.setattr(refitting, "CHUNK_VALUES", images(50).numel())
    model = resnet()
    pruned = halved(model)
    before = error(model, pruned.model)
    assert error(model, pruning.refit(pruned, model, batches(256)).model) < before / 2
    assert error(model, pruned.model) == before


@pytest.mark.parametrize(
    "layer",
    [
        lambda: unit(8, 8, 3, groups=2),
        lambda: nn.Conv2d(8, 8, 1, bias=False),
        lambda: nn.Sequential(nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8), nn.SiLU()),
    ],
)
def test_each_kind_of_layer_is_mended(layer):
    model = ready(nn.Sequential(unit(3, 8, 3), layer()))
    wrong = disturbed(model, "1" if isinstance(model[1], nn.Conv2d) else "1.0")
    assert error(model, pruning.refit(wrong, model, batches()).model) < error(model, wrong.model) / 5


@pytest.mark.parametrize("projected", [False, True])
def test_only_a_blocks_last_layer_aims_at_its_sum(projected):
    block = BasicBlock(8, 8, downsample=unit(8, 8)[:2]) if projected else BasicBlock(8, 8)
    model = ready(nn.Sequential(unit(3, 8, 3), block))
    wiring = {layer.name: layer.wiring for layer in pruning.trace(model, images(1)).layers}
    assert wiring["1.conv2"].shortcut.through == ("1.downsample" if projected else None)
    assert [name for name in wiring if wiring[name].shortcut] == ["1.conv2"]


def test_the_next_block_takes_over_from_one_that_was_removed():
    model = ready(nn.Sequential(unit(3, 8, 3), Residual(8), Residual(8, 32)))
    ranking = pruning.rank(model, pruning.trace(model, images(1)), batches())
    pruned = pruning.cut(model, ranking, replace(pruning.ladder(ranking)[0], removed_blocks=("1",)))
    assert error(model, pruning.refit(pruned, model, batches()).model) < error(model, pruned.model) / 3


def test_batch_norm_does_the_same_in_training_after_the_refit():
    model = resnet()
    data = images(128, seed=1)
    refitted = pruning.refit(halved(model), model, [TorchBatch((data,))]).model
    assert error(refitted, copy.deepcopy(refitted).train(), data) < 0.02


def test_a_second_cut_is_refitted_to_the_first_original():
    model = resnet()
    first = pruning.refit(halved(model), model, batches())
    second = halved(first.model, after=first)
    assert set(second.channels["3"]) <= set(first.channels["3"])
    assert second.channels["3"] == second.plan.kept["3.0.weight"][0]
    assert error(model, pruning.refit(second, model, batches()).model) < error(model, second.model)


def test_a_head_shared_by_two_levels_is_fitted_to_both():
    model = ready(
        Net(
            lambda n, x: [n.out(y := n.stem(x)), n.out(-F.avg_pool2d(y, 2))], stem=unit(3, 8, 3), out=nn.Conv2d(8, 4, 1)
        )
    )
    wrong = disturbed(model, "out")
    refitted = pruning.refit(wrong, model, batches()).model
    assert error(lambda x: model(x)[1], lambda x: refitted(x)[1]) < 0.1


def test_rows_that_the_data_chose_are_not_refitted():
    def join(net, x):
        rows = net.stem(x).flatten(2).mT
        return net.out(rows.gather(1, rows[..., :1].topk(4, 1).indices.expand(-1, -1, rows.shape[2])))

    model = ready(Net(join, stem=unit(3, 8), out=nn.Linear(8, 4)))
    wrong = disturbed(model, "stem.0", "out")
    refitted = pruning.refit(wrong, model, batches()).model
    assert torch.equal(refitted.out.weight, wrong.model.out.weight)
    assert not torch.equal(refitted.stem[0].weight, wrong.model.stem[0].weight)


def test_memory_bounds_the_images_read_from_endless_data(monkeypatch):
    model, read = resnet(), []
    pruned = halved(model)

    def endless():
        while True:
            read.append(4)
            yield TorchBatch((images(4, seed=len(read)),))

    monkeypatch.setattr(refitting, "MEMORY_BYTES", 1_000_000)
    pruning.refit(pruned, model, endless(), images=100_000)
    assert 16 <= sum(read) <= 256


def test_a_model_that_needs_contiguous_tensors_is_ranked_and_refitted():
    stem = nn.Sequential(unit(3, 64, 3), unit(64, 320, 3), nn.AvgPool2d(4))
    model = ready(Net(lambda n, x: n.out(n.stem(x).view(-1, 1280)), stem=stem, out=nn.Linear(1280, 5)))
    pruned = halved(model)
    assert error(model, pruning.refit(pruned, model, batches()).model) < error(model, pruned.model)
