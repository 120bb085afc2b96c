"""Give some channels zero output, and exactly those must go, with the model's outputs unchanged."""

import copy
import io

import pytest
import timm
import torch
import torch.nn.functional as F
from torch import nn
from torchvision.ops import FrozenBatchNorm2d

import boardfit
from boardfit import pruning
from tests.pruning.networks import (
    C2f,
    Excite,
    Net,
    Residual,
    assert_same,
    head,
    images,
    ready,
    removed,
    shuffle,
    silence,
    unit,
    without_dead_channels,
)


def check(model, dead, widths):
    silence(ready(model), dead)
    pruned = without_dead_channels(model)
    assert {name: removed(pruned, name, width) for name, width in widths.items()} == {n: list(dead[n]) for n in widths}
    assert_same(model, pruned.model)
    return pruned


def test_a_residual_stream_is_cut_in_every_layer_that_adds_to_it():
    model = nn.Sequential(unit(3, 12), Residual(12), head(12))
    pruned = check(model, {"0": [1, 7], "1.second": [1, 7], "1.first": [0, 3, 11]}, {"0": 12, "1.first": 12})
    assert pruned.model[1].second[0].weight.shape == (10, 9, 3, 3)
    assert pruned.model[2][2].in_features == 10


@pytest.mark.parametrize("dead", [{"0.enter": [0, 2, 3, 5]}, {"0.enter": [9, 10, 15], "0.block.second": [1, 2, 7]}])
def test_a_chunk_becomes_uneven_when_the_weak_channels_are_all_in_one_half(dead):
    pruned = check(nn.Sequential(C2f(3, 8, 8), head(8)), dead, {"0.enter": 16})
    assert type(pruned.model[0]) is C2f


def test_corrected_sizes_survive_copying_pickling_training_and_other_batches():
    model = silence(ready(nn.Sequential(C2f(3, 8, 8), head(8))), {"0.enter": [0, 2, 3]})
    pruned = without_dead_channels(model).model
    stored = io.BytesIO()
    torch.save(pruned, stored)
    for other in (copy.deepcopy(pruned), torch.load(io.BytesIO(stored.getvalue()), weights_only=False)):
        assert_same(model, other, images(5, size=12))
    pruned.train()(images()).square().sum().backward()
    assert all(parameter.grad is not None for parameter in pruned.parameters())


def test_a_forward_that_fails_leaves_no_correction_in_force():
    pruned = without_dead_channels(silence(ready(nn.Sequential(C2f(3, 8, 8), head(8))), {"0.enter": [0]}))
    with pytest.raises(RuntimeError):
        pruned.model(torch.zeros(1, 4, 8, 8))
    assert not torch.overrides._get_current_function_mode_stack()


@pytest.mark.parametrize(
    "take",
    [
        lambda x: x.split([4, 8], dim=1),
        lambda x: (torch.split(x, 4, 1)[0], torch.cat(torch.split(x, 4, 1)[1:], 1)),
        lambda x: (x[:, :4], x[:, 4:]),
        lambda x: (x[..., :-8, :, :], x[:, -8:]),
    ],
)
def test_ranges_written_into_the_forward_follow_the_cut(take):
    def join(net, x):
        left, right = take(net.stem(x))
        return net.left(left) + net.right(right)

    check(Net(join, stem=unit(3, 12), left=head(4), right=head(8)), {"stem": [1, 4, 5, 11]}, {"stem": 12})


def test_a_concatenation_with_the_input_keeps_its_offsets():
    model = Net(lambda n, x: n.head(torch.cat([n.a(x), x, n.b(x)], 1)), a=unit(3, 6), b=unit(3, 8), head=head(17))
    check(model, {"a": [5], "b": [0, 4]}, {"a": 6, "b": 8})


def test_each_group_of_a_grouped_convolution_loses_its_own_channels():
    model = nn.Sequential(unit(3, 12), unit(12, 16, 3, groups=2), head(16))
    pruned = check(model, {"0": [0, 1, 8, 11], "1": [3, 9]}, {"0": 12, "1": 16})
    assert pruned.model[1][0].weight.shape == (14, 4, 3, 3)


def test_groups_keep_equal_counts_even_when_the_weak_channels_are_all_in_one():
    model = silence(ready(nn.Sequential(unit(3, 16), unit(16, 16, groups=2), head(16))), {"0": range(4)})
    kept = boardfit.prune(model, images(1), 0.25, protect=["1"]).channels["0"]
    assert [sum(channel < 8 for channel in kept), sum(channel >= 8 for channel in kept)] == [6, 6]
    assert sum(channel < 4 for channel in kept) == 2


@pytest.mark.parametrize("multiplier", [1, 3])
def test_a_depthwise_convolution_follows_its_input(multiplier):
    model = nn.Sequential(unit(3, 8), unit(8, 8 * multiplier, 3, groups=8), head(8 * multiplier))
    outputs = [channel * multiplier + offset for channel in (2, 5) for offset in range(multiplier)]
    pruned = check(model, {"0": [2, 5], "1": outputs}, {"0": 8, "1": 8 * multiplier})
    assert pruned.model[1][0].groups == 6


def test_both_sides_of_a_squeeze_and_excite_product_are_cut_alike():
    model = nn.Sequential(unit(3, 12), Excite(12), head(12))
    pruned = check(model, {"0": [0, 9], "1.squeeze": [4]}, {"0": 12, "1.squeeze": 8})
    assert removed(pruned, "1.excite", 12) == [0, 9]


def test_channels_are_followed_through_a_shuffle():
    model = Net(lambda n, x: n.head(shuffle(n.stem(x))), stem=unit(3, 12), head=head(12))
    check(model, {"stem": [1, 4, 7, 10]}, {"stem": 12})


@pytest.mark.parametrize(
    "flatten", [lambda x: x.flatten(1), lambda x: x.view(-1, 6 * 64), lambda x: x.view(len(x), -1)]
)
def test_a_flattened_channel_takes_its_block_of_columns(flatten):
    model = Net(lambda n, x: n.out(flatten(n.stem(x))), stem=unit(3, 6), out=nn.Linear(6 * 64, 5))
    assert check(model, {"stem": [1, 4]}, {"stem": 6}).model.out.weight.shape == (5, 4 * 64)


def test_a_transposed_convolution_is_cut_on_both_sides():
    model = ready(nn.Sequential(unit(3, 8), nn.ConvTranspose2d(8, 6, 2, 2), nn.ReLU(), head(6)))
    model[1].weight.data[:, 2], model[1].bias.data[2] = 0, 0
    pruned = without_dead_channels(silence(model, {"0": [3, 4]}))
    assert pruned.model[1].weight.shape == (6, 5, 2, 2)
    assert_same(model, pruned.model)


def test_frozen_batch_norm_and_prelu_are_cut():
    model = nn.Sequential(unit(3, 8, norm=FrozenBatchNorm2d), nn.PReLU(8), head(8))
    model[0][1].running_mean.normal_()
    assert check(model, {"0": [2, 6]}, {"0": 8}).model[0][1].running_mean.shape == (6,)


def pyramid():
    def join(net, x):
        fine = net.fine(x)
        top = net.top(net.coarse(fine))
        levels = [net.side(fine) + F.interpolate(top, scale_factor=2), top, F.max_pool2d(top, 2)]
        return [net.out(net.tower(level).relu()) for level in levels]

    convolutions = {"top": (8, 12), "side": (8, 12), "tower": (12, 10), "out": (10, 4)}
    parts = {name: nn.Conv2d(*widths, 1) for name, widths in convolutions.items()}
    return Net(join, fine=unit(3, 8), coarse=unit(8, 8, stride=2), **parts)


def test_a_pyramid_without_batch_norm_and_its_shared_head_are_cut():
    pruned = check(pyramid(), {"top": [0, 5], "side": [0, 5], "tower": [9]}, {"top": 12, "side": 12, "tower": 10})
    assert pruned.model.out.weight.shape == (4, 9, 1, 1)


def test_gamma_ranking_falls_back_to_weight_norms_where_there_is_no_batch_norm():
    model = silence(ready(pyramid()), {"tower": [3, 9], "fine": [1]})
    pruned = boardfit.prune(model, images(1), 3 / 38, criterion="gamma", multiple=1)
    assert (removed(pruned, "tower", 10), removed(pruned, "fine", 8)) == ([3, 9], [1])


@pytest.mark.parametrize(("name", "fused"), [("vit", True), ("vit", False), ("swin", False)])
def test_a_dead_attention_head_and_dead_mlp_units_go(name, fused):
    sizes = {"img_size": 8, "embed_dim": 24, "num_classes": 5, "mlp_ratio": 1}
    if name == "vit":
        model, block = timm.models.VisionTransformer(patch_size=4, depth=1, num_heads=3, **sizes), "blocks.0"
    else:
        model = timm.models.SwinTransformer(patch_size=2, depths=(2,), num_heads=(3,), window_size=2, **sizes)
        block = "layers.0.blocks.1"
    for parameter in model.parameters():
        parameter.data.normal_(std=0.3)
    model.get_submodule(f"{block}.attn").fused_attn = fused
    second_head = [part * 24 + 8 + place for part in range(3) for place in range(8)]
    check(
        model,
        {f"{block}.attn.qkv": second_head, f"{block}.mlp.fc1": [0, 7]},
        {f"{block}.attn.qkv": 72, f"{block}.mlp.fc1": 24},
    )


@pytest.mark.parametrize("data", [None, [images(32)]])
@pytest.mark.parametrize(
    "reader", [lambda: unit(8, 6), lambda: nn.Conv2d(8, 6, 3), lambda: nn.Conv2d(8, 6, 1, bias=False)]
)
def test_a_small_gamma_with_a_large_beta_is_folded_into_the_next_layer(reader, data):
    model = ready(nn.Sequential(unit(3, 8), reader(), head(6)))
    model[0][1].weight.data[[2, 5]], model[0][1].bias.data[[2, 5]] = 1e-7, 3.0
    pruned = boardfit.prune(model, images(1), 0.25, data, criterion="gamma", protect=["1"], images=0)
    assert removed(pruned, "0", 8) == [2, 5]
    assert_same(model, pruned.model)


def test_a_group_norm_keeps_its_groups_equal():
    model = ready(nn.Sequential(unit(3, 16, norm=lambda width: nn.GroupNorm(4, width)), head(16)))
    pruned = boardfit.prune(silence(model, {"0": [0, 5, 10, 15]}), images(1), 0.25)
    assert removed(pruned, "0", 16) == [0, 5, 10, 15]
    kept = list(pruned.channels["0"])
    normed = F.group_norm(model[0][0](images())[:, kept], 4, model[0][1].weight[kept], model[0][1].bias[kept])
    torch.testing.assert_close(pruned.model[0](images()), normed.relu())


def test_a_layer_norm_is_narrowed_with_its_input():
    model = ready(nn.Sequential(nn.Flatten(), nn.Linear(192, 16), nn.LayerNorm(16), nn.Linear(16, 5)))
    pruned = boardfit.prune(model, images(1), 0.5)
    kept = list(pruned.channels["1"])
    normed = F.layer_norm(model[:2](images())[:, kept], (8,), model[2].weight[kept], model[2].bias[kept])
    torch.testing.assert_close(pruned.model[:3](images()), normed)


def test_a_block_that_adds_nothing_is_the_first_to_go():
    model = ready(nn.Sequential(unit(3, 8), Residual(8), Residual(8), head(8)))
    silence(model, {"2.second.1": range(8)})[2].second[1].weight.data += 1e-6
    pruned = boardfit.prune(model, images(1), 1 / 3, [images(64)], blocks=True, images=0)
    assert pruned.plan.removed_blocks == ("2",)
    assert not list(pruned.model[2].parameters())
    assert_same(model, pruned.model)
    assert pruning.trace(pruned.model, images(1)).blocks == ("1",)
