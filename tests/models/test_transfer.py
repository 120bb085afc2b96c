"""A pretrained body with a head for other classes."""

import pytest
import torch
from torch import nn

from boardfit.models import Classification, TorchBatch, torch_runner
from boardfit.models.transfer import transferred


def body(outputs):
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU6(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(16, outputs)).eval()


class Brightest(nn.Module):
    def forward(self, images):
        return images.mean((2, 3))


@pytest.mark.parametrize(
    ("outputs", "labelled", "scale"),
    [(3, True, 1), (3, False, 1), (1, True, 1), (3, True, 1e4)],
    ids=["labels", "no labels", "one logit", "other pixel scale"],
)
def test_the_new_head_tells_unseen_images_apart(outputs, labelled, scale):
    random = torch.Generator().manual_seed(0)
    labels = torch.randint(max(outputs, 2), (5, 32), generator=random)
    images = torch.randn(5, 32, 3, 8, 8, generator=random) + nn.functional.one_hot(labels, 3)[..., None, None]
    images = scale * images + 20 * (scale - 1)
    batches = [TorchBatch((x,), y if labelled else None) for x, y in zip(images[1:], labels[1:], strict=True)]
    given = body(outputs)
    model = transferred(given, batches, Classification(), torch_runner(Brightest()))
    logits = model(images[0])
    assert ((logits.argmax(1) if outputs > 1 else logits[:, 0] > 0) == labels[0]).float().mean() > 0.9
    torch.testing.assert_close(given.state_dict(), body(outputs).state_dict())


def test_a_head_that_is_not_linear_is_left_to_training():
    model = nn.Sequential(nn.Conv2d(3, 2, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    assert transferred(model, [TorchBatch((torch.zeros(2, 3, 4, 4),))], Classification(), torch_runner(model)) is None
