"""The CPU time of a training batch, beside torchvision's ImageFolder, and memory as ever more images are read.

python -m benchmarks.batches CLASS_FOLDERS
"""

import argparse
import itertools
import os
import tempfile
import time
from pathlib import Path

import psutil
import torch
from torchvision import datasets, transforms

from boardfit.data import ImageSet
from boardfit.data.formats import read_parts
from boardfit.spec.data import IMAGENET_MEAN, IMAGENET_STD, Augment, Preprocess

SIZE = 160
BATCH = 32
BATCHES = 20


def cpu_ms(batches):
    started = time.process_time()
    count = sum(1 for _ in itertools.islice(batches, BATCHES))
    return 1000 * (time.process_time() - started) / count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    folder = parser.parse_args().data
    torch.set_num_threads(1)
    steps = [
        transforms.Resize((SIZE, SIZE)),
        transforms.RandomCrop(SIZE, padding=round(Augment().shift * SIZE), padding_mode="edge"),
        transforms.ToTensor(),
        transforms.Normalize(IMAGENET_MEAN, IMAGENET_STD),
    ]
    peer = cpu_ms(torch.utils.data.DataLoader(datasets.ImageFolder(folder, transforms.Compose(steps)), BATCH, True))
    print(f"ImageFolder: {peer:.1f} ms a batch")
    with tempfile.TemporaryDirectory() as os.environ["BOARDFIT_CACHE"]:
        listing = read_parts(folder)["all"]()
        dataset = ImageSet.of(listing.paths, Preprocess(height=SIZE, width=SIZE), listing.labels, listing.classes)
        for title in ("first pass", "later passes"):
            ours = cpu_ms(dataset.endless(BATCH, seed=0))
            print(f"boardfit, {title}: {ours:.1f} ms, {peer / ours:.1f}x faster")
        for count in (len(dataset) // 10, len(dataset)):
            images = sum(len(batch.targets) for batch in dataset.batches(BATCH, limit=count))
            print(f"after {images:,} images: {psutil.Process().memory_info().rss / 1e6:.0f} MB resident")


if __name__ == "__main__":
    main()
