"""Small networks with the structures that pruning tools get wrong, and ways to put them to the test."""

import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.coverage import lively
from boardfit import pruning
from boardfit.models import TorchBatch, tensors_in

SIZE = 8


def images(count=4, seed=0, size=SIZE):
    """Smooth, and unlike each other, as pictures are."""
    random = torch.Generator().manual_seed(seed)
    return F.interpolate(torch.randn(count, 3, 3, 3, generator=random), size, mode="bilinear") * 2


def batches(count=128, seed=1):
    return [TorchBatch((chunk,)) for chunk in images(count, seed).split(32)]


def ready(model):
    return lively(model, images(16))


def unit(inputs, outputs, kernel=1, norm=nn.BatchNorm2d, **options):
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False, **options)
    return nn.Sequential(convolution, norm(outputs), nn.ReLU())


def head(inputs, classes=5):
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, classes))


class Net(nn.Module):
    """Named parts, and a function that says how they are joined."""

    def __init__(self, join, **parts):
        super().__init__()
        self.join = join
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.join(self, x)


class Residual(nn.Module):
    def __init__(self, width, inner=None):
        super().__init__()
        self.first = unit(width, inner or width, 3)
        self.second = unit(inner or width, width, 3)[:2]

    def forward(self, x):
        return F.relu(x + self.second(self.first(x)))


class C2f(nn.Module):
    def __init__(self, inputs, half, outputs):
        super().__init__()
        self.enter, self.block, self.leave = unit(inputs, 2 * half), Residual(half), unit(3 * half, outputs)

    def forward(self, x):
        parts = list(self.enter(x).chunk(2, 1))
        return self.leave(torch.cat([*parts, self.block(parts[-1])], 1))


class Excite(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.squeeze, self.excite = nn.Linear(width, 8), nn.Linear(8, width)

    def forward(self, x):
        return x * self.excite(self.squeeze(x.mean((2, 3))).relu()).sigmoid()[:, :, None, None]


def shuffle(x, groups=2):
    batch, channels, height, width = x.shape
    return x.view(batch, groups, channels // groups, height, width).transpose(1, 2).reshape(batch, -1, height, width)


def resnet():
    return ready(nn.Sequential(unit(3, 32, 3), Residual(32), Residual(32), unit(32, 48, 3, stride=2), head(48)))


@torch.no_grad()
def silence(model, channels):
    """Make the given output channels of each named module zero, whatever the input."""
    for name, indices in channels.items():
        for module in model.get_submodule(name).modules():
            for tensor in (getattr(module, "weight", None), getattr(module, "bias", None)):
                if tensor is not None:
                    tensor[list(indices)] = 0
    return model


def without_dead_channels(model, example=None):
    """The narrowest shape that the ranking says costs nothing."""
    ranking = pruning.rank(model, pruning.trace(model, images(1) if example is None else example))
    return pruning.cut(
        model, ranking, [shape for shape in pruning.ladder(ranking, multiple=1) if shape.loss < 1e-9][-1]
    )


def removed(pruned, name, width):
    return sorted({*range(width)} - {*pruned.channels.get(name, range(width))})


@torch.no_grad()
def assert_same(expected, model, inputs=None):
    inputs = images(3, seed=7) if inputs is None else inputs
    for wanted, got in zip(tensors_in(expected(inputs)), tensors_in(model(inputs)), strict=True):
        assert (wanted - wanted.mean(0)).abs().max() > 1e-3, "the outputs ignore the image, so they prove nothing"
        torch.testing.assert_close(got, wanted, atol=2e-5, rtol=1e-4)


@torch.no_grad()
def error(expected, model, inputs=None):
    inputs = images(64, seed=7) if inputs is None else inputs
    wanted, got = tensors_in(expected(inputs))[0], tensors_in(model(inputs))[0]
    return ((got - wanted).norm() / (wanted - wanted.mean(0)).norm()).item()
