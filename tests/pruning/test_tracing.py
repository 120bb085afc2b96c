import pytest
import torch
from torch import nn

import boardfit
from boardfit import InputError, pruning
from tests.pruning.networks import Net, Residual, head, images, ready, resnet, unit


def around(step):
    """Two layers, with `step` on the first one's channels."""
    return ready(Net(lambda n, x: n.head(n.b(step(n.a(x)))), a=unit(3, 16), b=unit(16, 16), head=head(16)))


def checked(x):
    assert x.shape[1] == 16, "sixteen channels are expected"
    return x


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        (lambda x: x.softmax(1), "`softmax` in the model's own forward"),
        (lambda x: x.roll(1, 1), "`roll`"),
        (lambda x: nn.functional.channel_shuffle(x, 2), "`channel_shuffle`"),
        (lambda x: x - x.mean(1, keepdim=True), "`mean`"),
        (lambda x: x * torch.arange(16.0).view(16, 1, 1), "`mul`"),
        (lambda x: x[:, list(reversed(range(16)))], "`index`"),
        (lambda x: x.reshape(-1, 1, 8, 8).relu().view_as(x), "folds them into the batch"),
        (checked, "sixteen channels are expected"),
        (lambda x: x * 16 / x.shape[1], "the outputs depend on how many there are"),
    ],
)
def test_what_cannot_be_cut_safely_is_listed_and_the_rest_is_cut(step, reason):
    pruned = boardfit.prune(around(step), images(1), 0.5)
    [skipped] = pruned.skipped
    assert skipped.layers == ("a.0",)
    assert reason in skipped.reason
    assert pruned.model.b[0].weight.shape == (8, 16, 1, 1)


def test_a_feature_map_that_is_also_an_output_stays_whole():
    model = ready(
        Net(
            lambda n, x: {"map": (y := n.a(x)), "score": n.b(y)}, a=unit(3, 16), b=nn.Sequential(unit(16, 16), head(16))
        )
    )
    assert [group.layers for group in pruning.trace(model, images(1)).groups] == [("b.0.0",)]


def test_a_model_in_which_nothing_can_be_cut_is_an_error_that_says_why():
    model = nn.Sequential(unit(3, 16), nn.Softmax(1), head(16))
    with pytest.raises(InputError, match=r"(?s)Nothing can be cut.*0\.0: `softmax` in `1`"):
        boardfit.prune(model, images(1), 0.4)


@pytest.mark.parametrize("pattern", ["1", "1.*", "[1].first", "1.first.1"])
def test_protected_modules_keep_their_channels_and_their_block(pattern):
    graph = pruning.trace(resnet(), images(1), protect=[pattern])
    assert any("1.first.0" in skipped.layers and pattern in skipped.reason for skipped in graph.skipped)
    assert ("2.first.0",) in [group.layers for group in graph.groups]
    assert graph.blocks == ("2",)


def test_a_pattern_that_matches_nothing_is_an_error():
    with pytest.raises(InputError, match="`layer9`, which matches no module"):
        pruning.trace(resnet(), images(1), protect=["layer9"])


def test_a_block_that_its_parent_reaches_into_is_not_offered():
    model = Net(
        lambda n, x: n.head(n.block(n.a(x))) * n.block.first[1].eps, a=unit(3, 8), block=Residual(8), head=head(8)
    )
    assert pruning.trace(ready(model), images(1)).blocks == ()


def test_work_is_counted_for_one_image():
    model = nn.Sequential(unit(3, 8, 3), unit(8, 8, 3, groups=8, stride=2), head(8))
    assert pruning.trace(model, images(2)).work == pruning.Work(
        dense_macs=64 * 27 * 8 + 8 * 5,
        depthwise_macs=16 * 9 * 8,
        activations=64 * 8 + 16 * 8 + 5,
        patches=64 * 27,
        parameters=sum(parameter.numel() for parameter in model.parameters()),
        layers=3,
        reads=64 * 27 + 8,
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"example": torch.zeros(1, 4, 8, 8)}, r"failed in `0\.0` on an example of shape \[1, 4, 8, 8\]"),
        ({"example": images(1).numpy()}, "not a tensor"),
        ({"ratio": 40}, "such as 0.4"),
        ({"criterion": "taylor"}, "criterion"),
        ({"multiple": 0}, "1 or more"),
        ({"data": []}, "no batches"),
        ({"data": [images() * torch.nan]}, "NaN"),
        ({"data": [images().byte()]}, "Running the model on the data"),
    ],
)
def test_bad_input_is_explained(arguments, message):
    with pytest.raises(InputError, match=message):
        boardfit.prune(**{"model": resnet(), "example": images(1), "ratio": 0.4} | arguments)


def test_the_users_model_is_left_as_it_was():
    model = resnet().train()
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    pruned = boardfit.prune(model, images(1), 0.5, [(images(32), torch.zeros(32).long())], blocks=True)
    for tensor in pruned.model.state_dict().values():
        tensor.zero_()
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert all(module.training and not module._forward_hooks for module in model.modules())
    assert all(p.requires_grad and p.grad is None for p in [*model.parameters(), *pruned.model.parameters()])
