"""What each of two ranks does in test_torchrun.py. Rank 0 sees classes 0 and 1, and rank 1 classes 1 and 2."""

import os
import sys
from pathlib import Path

import torch
from torch import nn

import boardfit
from boardfit.models import Classification, as_batches
from boardfit.training import Schedule, checkpoint, train
from boardfit.training.team import joined

rank, folder = int(os.environ["RANK"]), Path(sys.argv[1])
torch.manual_seed(rank)


def batch(labels):
    return torch.randn(len(labels), 3, 8, 8) + 2 * nn.functional.one_hot(labels, 3)[..., None, None], labels


model = nn.Sequential(
    nn.Conv2d(3, 16, 3), nn.GroupNorm(1, 16), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 3)
)
data = [batch(torch.arange(16) % 2 + rank) for _ in range(80)]
if rank == 1:
    data[10][0].fill_(torch.nan)
said = []
with boardfit.listening(lambda event: said.append(getattr(event, "text", ""))):
    trained = boardfit.finetune(model, data=data, epochs=0.9, learning_rate=0.2)

    checkpoint._WRITE_EVERY_S = 1e-9
    for steps in (10, 12):
        given = as_batches(data[20:]), Classification(), Schedule(steps=steps)
        resumed = train(model, *given, checkpoint=folder / f"checkpoint-{rank}", team=joined())

images, labels = batch(torch.arange(90) % 3)
accuracy = float((trained(images).argmax(1) == labels).float().mean())
found = {"weights": trained.state_dict(), "resumed": resumed.state_dict(), "accuracy": accuracy, "said": said}
torch.save(found, folder / f"{rank}.pt")
