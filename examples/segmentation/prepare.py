"""Stands in for your own data and training: draws discs and squares, and teaches a small network to mask them."""

import random
from pathlib import Path

import torch
from PIL import Image, ImageDraw
from segmentation import CLASSES, Masks, Segmentation
from torch import nn
from torchvision.ops import Conv2dNormActivation

SIZE = 64
HERE = Path(__file__).parent


class Network(nn.Module):
    def __init__(self, width=64):
        super().__init__()
        self.fine = Conv2dNormActivation(3, width, stride=2)
        self.coarse = nn.Sequential(
            *(Conv2dNormActivation(width, width, stride=stride) for stride in (2, 2, 1)), nn.Upsample(scale_factor=4)
        )
        self.head = nn.Sequential(Conv2dNormActivation(2 * width, width, 1), nn.Conv2d(width, CLASSES, 1))

    def forward(self, images):
        fine = self.fine(images)
        logits = self.head(torch.cat([fine, self.coarse(fine)], 1))
        return {"out": nn.functional.interpolate(logits, scale_factor=2, mode="bilinear")}


def draw(folder, count):
    for index in range(count):
        image, mask = Image.effect_noise((SIZE, SIZE), 20).convert("RGB"), Image.new("L", (SIZE, SIZE))
        for label, shape in random.sample([(1, "ellipse"), (2, "rectangle")], 2):
            side = random.randint(14, 26)
            x, y = (random.randrange(SIZE - side) for _ in range(2))
            for canvas, fill in ((image, tuple(random.choices(range(256), k=3))), (mask, label)):
                getattr(ImageDraw.Draw(canvas), shape)((x, y, x + side, y + side), fill)
        for name, picture in (("images", image), ("masks", mask)):
            (folder / name).mkdir(parents=True, exist_ok=True)
            picture.save(folder / name / f"{index}.png")


def main():
    random.seed(0)
    torch.manual_seed(0)
    draw(HERE / "data/train", 1600)
    draw(HERE / "data/val", 400)
    model = Network()
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    for _ in range(4):
        for images, masks in torch.utils.data.DataLoader(Masks("train"), batch_size=16, shuffle=True):
            optimizer.zero_grad()
            Segmentation().loss(model(images), masks).backward()
            optimizer.step()
        optimizer.param_groups[0]["lr"] /= 2
    torch.save(model.state_dict(), HERE / "data/best.pt")


if __name__ == "__main__":
    main()
