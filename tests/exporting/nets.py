import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.conv = nn.Conv2d(width, width, 3, padding=1, groups=width, bias=False)
        self.bn = nn.BatchNorm2d(width)
        self.act = nn.ReLU(inplace=True)

    def forward(self, x):
        return self.act(self.act(self.bn(self.conv(x))) + x)


class Net(nn.Module):
    """A small classifier with `odd` in its middle, whose outputs depend on every layer."""

    def __init__(self, odd=None, width=8, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.stem = nn.Conv2d(3, width, 3)
        self.body = nn.Sequential(Block(width), odd or nn.Identity())
        self.pool = nn.AdaptiveAvgPool2d(1)
        self.fc = nn.Linear(width, 4)
        for statistic in (self.body[0].bn.running_mean, self.body[0].bn.running_var, self.body[0].bn.weight.data):
            statistic.uniform_(0.5, 1.5)

    def forward(self, x):
        return self.fc(self.pool(self.body(self.stem(x))).flatten(1))


class Step(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def image(count=1, seed=0):
    return torch.randn(count, 3, 10, 12, generator=torch.Generator().manual_seed(seed))
