"""Make what a boardfit user starts with: images in class folders, and a model trained on them.

The images are electroluminescence photographs of solar cells, from the `elpv-dataset` package. See README.md for
their authors and their non-commercial licence.
"""

import argparse
import random
import shutil
from importlib.resources import files
from pathlib import Path

import timm
import torch
from safetensors.torch import save_file
from torch.utils.data import DataLoader, WeightedRandomSampler
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import boardfit
from boardfit.cli.terminal import showing_events

SIZE = 112
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SHARES = {"test": 0.25, "val": 0.1}


def write_class_folders(folder: Path, seed: int) -> None:
    """Each cell has a defect probability of 0, 1/3, 2/3 or 1. Above one half, it counts as defective."""
    source = Path(str(files("elpv_dataset"))) / "data"
    rows = [line.split() for line in (source / "labels.csv").read_text().splitlines()]
    shutil.rmtree(folder, ignore_errors=True)
    for name, defective in (("defective", True), ("good", False)):
        images = [image for image, probability, _ in rows if (float(probability) > 0.5) == defective]
        random.Random(seed).shuffle(images)
        splits = [split for split, share in SHARES.items() for _ in range(round(share * len(images)))]
        for index, image in enumerate(images):
            place = folder / (splits[index] if index < len(splits) else "train") / name
            place.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / image, place / Path(image).name)


def balanced_loader(folder: Path) -> DataLoader:
    cells = list(ImageFolder(folder, v2.Compose([v2.Resize((SIZE, SIZE)), v2.ToImage()])))
    labels = torch.tensor([label for _, label in cells])
    augment = v2.Compose(
        [
            v2.RandomHorizontalFlip(),
            v2.RandomVerticalFlip(),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize(MEAN, STD),
        ]
    )

    def collate(batch):
        return torch.stack([augment(image) for image, _ in batch]), torch.tensor([label for _, label in batch])

    sampler = WeightedRandomSampler(1 / labels.bincount()[labels], len(cells))
    return DataLoader(cells, batch_size=32, sampler=sampler, collate_fn=collate, drop_last=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="for the split and the training")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "work")
    arguments = parser.parse_args()
    weights = arguments.out / "resnet18.safetensors"
    if weights.exists():
        print(f"{weights} is already trained. Delete it to start again.")
        return

    print("Solar cells from elpv-dataset (Buerhop-Lutz, Deitsch and others), CC BY-NC-SA 4.0: not for commercial use.")
    print("Fine-tuning a pretrained ResNet-18 on them, for two minutes at most.", flush=True)
    torch.manual_seed(arguments.seed)
    write_class_folders(arguments.out / "cells", arguments.seed)
    model = timm.create_model("resnet18.tv_in1k", pretrained=True, num_classes=2)
    with showing_events():
        model = boardfit.finetune(model, data=balanced_loader(arguments.out / "cells/train"), epochs=8, minutes=2)
    save_file(model.state_dict(), weights.with_suffix(".partial"))
    weights.with_suffix(".partial").rename(weights)


if __name__ == "__main__":
    main()
