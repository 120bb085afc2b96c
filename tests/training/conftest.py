import pytest
import torch
from torch import nn

import boardfit


def unit(cin, cout):
    return nn.Sequential(nn.Conv2d(cin, cout, 3, 2, 1, bias=False), nn.BatchNorm2d(cout), nn.ReLU())


@pytest.fixture(scope="session")
def network():
    def build(*widths, seed=0):
        torch.manual_seed(seed)
        stages = [unit(cin, cout) for cin, cout in zip((3, *widths), widths, strict=False)]
        return nn.Sequential(*stages, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], 3)).eval()

    return build


@pytest.fixture(scope="session")
def batches():
    """The class is the brightest of the three colours."""
    generator = torch.Generator().manual_seed(0)
    labels = torch.randint(3, (8, 16), generator=generator)
    images = torch.randn(8, 16, 3, 16, 16, generator=generator) + nn.functional.one_hot(labels)[..., None, None]
    return list(zip(images, labels, strict=True))


@pytest.fixture(scope="session")
def accuracy(batches):
    def of(model):
        with torch.no_grad():
            return 100 * float(torch.cat([model(x).argmax(1) == y for x, y in batches]).float().mean())

    return of


@pytest.fixture(scope="session")
def teacher(network, batches):
    return boardfit.finetune(network(16, 32), data=batches, epochs=5, learning_rate=0.1)


@pytest.fixture
def said():
    texts = []
    with boardfit.listening(lambda event: texts.append(getattr(event, "text", ""))):
        yield texts
