"""A task of one's own: per-pixel classes, scored by mean IoU. `job.yaml` names the loader and the task here."""

from pathlib import Path

import torch
from torch.nn import functional
from torchvision.io import decode_image

import boardfit

CLASSES = 3


class Masks(torch.utils.data.Dataset):
    """`data/SPLIT/images/NAME.png` beside `data/SPLIT/masks/NAME.png`. boardfit passes the split's name."""

    def __init__(self, split):
        self.images = sorted((Path(__file__).parent / "data" / split / "images").glob("*.png"))

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        image = self.images[index]
        return decode_image(image, "RGB") / 255, decode_image(image.parents[1] / "masks" / image.name)[0].long()


class Segmentation(boardfit.CustomTask):
    metric = "miou"

    def loss(self, outputs, masks):
        return functional.cross_entropy(outputs["out"], masks)

    def measure(self, outputs, masks):
        """For each image, the pixels in the intersection and in the union of each class."""
        found, wanted = (functional.one_hot(each, CLASSES) for each in (outputs["out"].argmax(1), masks))
        return torch.stack([(found & wanted).sum((1, 2)), (found | wanted).sum((1, 2))], 1)

    def summarise(self, mean):
        intersection, union = mean
        return 100 * (intersection / union).nanmean()
