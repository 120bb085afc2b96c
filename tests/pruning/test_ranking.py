from itertools import pairwise

import numpy as np
import pytest
import torch
from torch import nn

import boardfit
from boardfit import pruning
from boardfit.pruning.groups import Group
from boardfit.pruning.ordering import Curvature, order_by_loss
from boardfit.pruning.statistics import Moments
from boardfit.spec.events import Caution, listening
from tests.pruning.networks import Net, batches, error, head, images, ready, removed, resnet, unit


def ranked(model):
    return pruning.rank(model, pruning.trace(model, images(1)), batches())


@pytest.mark.parametrize("span", [1, 3])
def test_the_losses_are_those_of_least_squares_on_the_channels_left(span):
    width = 6 * span
    samples, weight = (
        torch.randn(200, width) @ torch.randn(width, width) + torch.randn(200, width),
        torch.randn(4, width),
    )
    covariance = samples.T @ samples / 200
    group = Group(("a",), np.arange(6), span, (np.arange(6),), normalized=False)
    columns = np.arange(width).reshape(6, span)
    order = order_by_loss(group, [(Curvature.of(Moments(torch.zeros(width), covariance, weight.T @ weight)), columns)])

    def loss(gone):
        kept, wanted = samples[:, np.delete(columns, gone, 0).ravel()].double(), (samples @ weight.T).double()
        return (kept @ torch.linalg.lstsq(kept, wanted).solution - wanted).square().sum().item() / 400

    assert order.losses.cumsum()[:5] == pytest.approx([loss(order.places[:n]) for n in range(1, 6)], rel=1e-3)
    assert order.places[0] == min(range(6), key=lambda place: loss([place]))


def test_one_of_two_equal_channels_goes_and_the_other_takes_over():
    model = ready(nn.Sequential(unit(3, 6, 3), nn.Conv2d(6, 5, 1)))
    for tensor in model[0].state_dict().values():
        if tensor.ndim:
            tensor[4] = tensor[1]
    ranking = ranked(model)
    pruned = pruning.cut(model, ranking, pruning.ladder(ranking, multiple=1)[1])
    assert removed(pruned, "0", 6) in ([1], [4])
    assert error(model, pruned.model) < 0.03


def test_the_given_loss_decides_which_channels_matter():
    model = ready(Net(lambda n, x: n.out(n.stem(x)).mean((2, 3)), stem=unit(3, 4, 3), out=nn.Conv2d(4, 4, 1)))
    model.out.weight.data = torch.eye(4).view(4, 4, 1, 1)
    data = [(images(64), torch.zeros(64))]
    for pair in ([0, 1], [1, 3]):
        pruned = boardfit.prune(
            model, images(1), 0.5, data, loss=lambda m, b, p=pair: m(*b.inputs)[:, p].square().mean()
        )
        assert list(pruned.channels["stem"]) == pair


def test_channels_that_the_loss_never_reaches_are_listed_not_cut():
    branch = lambda: nn.Sequential(unit(3, 16), head(16))  # noqa: E731
    model = ready(Net(lambda n, x: (n.a(x), n.b(x)), a=branch(), b=branch()))
    data = [(images(32), torch.zeros(32))]
    pruned = boardfit.prune(model, images(1), 0.5, data, loss=lambda m, b: m(*b.inputs)[0].square().mean())
    assert [(skipped.layers, "no gradient" in skipped.reason) for skipped in pruned.skipped] == [(("b.0.0",), True)]
    assert pruned.model.b[0][0].out_channels == 16


def test_shapes_are_nested_and_their_figures_are_those_of_the_cut_model():
    model = resnet()
    ranking = ranked(model)
    shapes = pruning.ladder(ranking)
    assert (shapes[0].ratio, shapes[0].work) == (0, ranking.graph.work)
    assert len(shapes[-1].removed_blocks) == 2
    for wider, narrower in pairwise(shapes):
        assert wider.ratio < narrower.ratio and wider.cost > narrower.cost and wider.loss <= narrower.loss
        assert all(a >= b for a, b in zip(wider.widths, narrower.widths, strict=True))
    for shape in shapes[2::4]:
        assert pruning.trace(pruning.cut(model, ranking, shape).model, images(1)).work == shape.work


def test_the_cost_steers_the_cut():
    ranking = ranked(resnet())
    for kind, other in (("parameters", "activations"), ("activations", "parameters")):

        def loss_to_halve(steered_by, kind=kind):
            shapes = pruning.ladder(ranking, cost=lambda work: getattr(work, steered_by), multiple=1)
            return next(shape.loss for shape in shapes if getattr(shape, kind) <= getattr(shapes[0], kind) / 2)

        assert loss_to_halve(kind) < loss_to_halve(other)


def test_a_cost_that_moves_in_steps_is_followed_from_step_to_step():
    ranking = ranked(ready(nn.Sequential(unit(3, 64), head(64))))
    shapes = pruning.ladder(ranking, cost=lambda work: -(-work.activations // (64 * 16)))
    assert [shape.widths for shape in shapes] == [(64,), (48,), (32,), (16,)]


def test_work_can_be_counted_at_another_input_size():
    model = resnet()
    ranking, small = ranked(model), images(1, size=4)
    shape = pruning.ladder(ranking, graph=pruning.trace(model, small))[5]
    assert pruning.trace(pruning.cut(model, ranking, shape).model, small).work == shape.work


def test_widths_land_on_the_multiple():
    model = ready(nn.Sequential(unit(3, 64), unit(64, 61), unit(61, 48), head(48)))
    shapes = pruning.ladder(ranked(model), multiple=16)
    assert [sorted({shape.widths[place] for shape in shapes}) for place in range(3)] == [
        [16, 32, 48, 64],
        [16, 32, 48, 61],
        [16, 32, 48],
    ]


def test_gamma_ranking_uses_one_threshold_and_empties_no_layer():
    model = ready(nn.Sequential(unit(3, 32), unit(32, 32), head(32)))
    model[0][1].weight.data = torch.linspace(-1, 1, 32)
    model[1][1].weight.data = torch.linspace(1, 2, 32) / 1000
    pruned = boardfit.prune(model, images(1), 0.5, criterion="gamma")
    assert pruned.channels["1"] == tuple(range(24, 32))
    assert removed(pruned, "0", 32) == list(range(12, 20))


def test_gamma_histograms_count_absolute_values():
    model = nn.Sequential(unit(3, 4))
    model[0][1].weight.data = torch.tensor([0.0, -0.1, 0.2, -2.0])
    assert pruning.gamma_histograms(model, bins=2) == {"0.1": pruning.Histogram((3, 1), (0.0, 1.0, 2.0))}


def test_a_ratio_out_of_reach_is_said():
    heard = []
    with listening(heard.append):
        boardfit.prune(ready(nn.Sequential(unit(3, 16), head(16))), images(1), 0.9, multiple=8)
    assert [event.text[:11] for event in heard if isinstance(event, Caution)] == ["Removed 50%"]
