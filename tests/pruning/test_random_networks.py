"""Networks drawn at random from the usual parts, cut at random."""

import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from torch import nn

from benchmarks.coverage import agree, plan_by_value
from boardfit import pruning
from boardfit.models.surgery import apply_plan
from tests.pruning.networks import C2f, Excite, Net, Residual, head, images, ready, shuffle, unit

PARTS = {
    "plain": lambda n, m: (unit(n, m, 3), m),
    "grouped": lambda n, m: (unit(n, m, 3, groups=2), m),
    "depthwise": lambda n, m: (unit(n, n, 3, groups=n), n),
    "multiplied": lambda n, m: (unit(n, 2 * n, 3, groups=n), 2 * n),
    "residual": lambda n, m: (Residual(n, m), n),
    "excite": lambda n, m: (Excite(n), n),
    "c2f": lambda n, m: (C2f(n, m // 2, m), m),
    "dense": lambda n, m: (Net(lambda net, x: torch.cat([x, net.new(x)], 1), new=unit(n, m)), n + m),
    "twice": lambda n, m: (Net(lambda net, x: net.both(net.both(x)), both=unit(n, n)), n),
    "shuffle": lambda n, m: (Net(lambda net, x: shuffle(x)), n),
    "swap": lambda n, m: (Net(lambda net, x: torch.cat([x[:, 4:], x[:, :4]], 1)), n),
    "gate": lambda n, m: (Net(lambda net, x: torch.mul(*net.both(x).chunk(2, 1)), both=unit(n, 2 * m)[:2]), m),
}
recipes = st.lists(st.tuples(st.sampled_from(sorted(PARTS)), st.sampled_from([8, 12, 16])), min_size=1, max_size=4)


def network(recipe):
    torch.manual_seed(0)
    parts, width = [unit(3, 12, 3)], 12
    for name, other in recipe:
        part, width = PARTS[name](width, other)
        parts.append(part)
    return ready(nn.Sequential(*parts, unit(width, 16), head(16)))


def cut_at(model, share, after=None):
    ranking = pruning.rank(model, pruning.trace(model, images(1)))
    assert not [skipped for skipped in ranking.skipped if "trial" in skipped.reason]
    shapes = pruning.ladder(ranking, multiple=1)
    return pruning.cut(model, ranking, shapes[round(share * (len(shapes) - 1))], after=after)


@settings(phases=[Phase.generate])
@given(recipes, st.floats(0.1, 0.7), st.floats(0, 0.5))
def test_two_cuts_equal_the_whole_model_with_the_removed_weights_zeroed(recipe, first_share, second_share):
    model, inputs = network(recipe), images(6, seed=3)
    first = cut_at(model, first_share)
    second = cut_at(first.model, second_share, after=first)

    assert plan_by_value(model, second.plan, inputs) == "right"
    replayed = apply_plan(model, second.plan)
    replayed.load_state_dict(second.model.state_dict())
    assert agree(second.model, replayed, inputs)
