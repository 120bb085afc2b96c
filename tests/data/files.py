"""Small data sets, written as users' tools write them."""

import json
from types import SimpleNamespace

import numpy as np
from PIL import Image

from boardfit.data.images import ImageSet
from boardfit.data.sources import read_sources
from boardfit.spec.data import DataSpec, Preprocess

CLASSES = ("bosse", "fêlure")
WIDTH, HEIGHT = 80, 40


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def write(path, text, encoding="utf-8", newline="\n"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding=encoding, newline=newline)
    return path


def noise(seed, shape=(8, 8, 3)):
    return np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8)


def class_folders(root, counts):
    for label, (name, count) in enumerate(counts.items()):
        for index in range(count):
            save(root / name / f"{index}.png", noise([label, index]))
    return root


def scenes(count=6):
    """Images with a bright patch under each box. The last has no objects."""
    random = np.random.default_rng(0)
    for index in range(count):
        pixels, boxes = noise(index, (HEIGHT, WIDTH, 3)) // 4, []
        for label in range(2 if index < count - 1 else 0):
            x, y, width, height = map(int, random.integers([0, 0, 8, 8], [20, 20, 20, 20]))
            boxes.append((x + 40 * label, y, x + 40 * label + width, y + height, label))
            pixels[y : y + height, boxes[-1][0] : boxes[-1][2], label] = 255
        yield SimpleNamespace(name=f"pièce {index}", pixels=pixels, boxes=boxes)


def as_coco(root, ids=(3, 7), count=6, **text):
    document = {
        "images": [],
        "annotations": [],
        "categories": [{"id": i, "name": n} for i, n in zip(ids, CLASSES, strict=True)],
    }
    for number, scene in enumerate(scenes(count), 100):
        save(root / "images" / f"{scene.name}.png", scene.pixels)
        document["images"].append({"id": number, "file_name": f"{scene.name}.png", "width": WIDTH, "height": HEIGHT})
        for x1, y1, x2, y2, label in scene.boxes:
            document["annotations"].append(
                {"image_id": number, "category_id": ids[label], "bbox": [x1, y1, x2 - x1, y2 - y1]}
            )
    return write(root / "labels.json", json.dumps(document, indent=1, ensure_ascii=False), **text)


def voc_xml(boxes, size=(WIDTH, HEIGHT)):
    objects = "".join(
        f"<object><name>{CLASSES[label]}</name>\n<bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin>"
        f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\n"
        for x1, y1, x2, y2, label in boxes
    )
    sides = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation>\n<filename>renamed since.jpg</filename>{sides}\n{objects}</annotation>\n"


def as_voc(root, **text):
    for scene in scenes():
        save(root / "JPEGImages" / f"{scene.name}.png", scene.pixels)
        write(root / "Annotations" / f"{scene.name}.xml", voc_xml(scene.boxes), **text)
    write(root / "ImageSets/Main/train.txt", "".join(f"{scene.name}\n" for scene in scenes()), **text)
    return root


def as_yolo(root, **text):
    for scene in scenes():
        save(root / "train/images" / f"{scene.name}.png", scene.pixels)
        lines = [
            f"{label} {(x1 + x2) / 2 / WIDTH} {(y1 + y2) / 2 / HEIGHT} {(x2 - x1) / WIDTH} {(y2 - y1) / HEIGHT}\n"
            for x1, y1, x2, y2, label in scene.boxes
        ]
        write(root / "train/labels" / f"{scene.name}.txt", "".join(lines), **text)
    return write(root / "data.yaml", f"train: train/images\nnames: [{', '.join(CLASSES)}]\n", **text)


def as_csv(root, **text):
    lines = ["filename,class,xmin,ymin,xmax,ymax"]
    for scene in scenes():
        save(root / f"{scene.name}.png", scene.pixels)
        rows = [f"{scene.name}.png,{CLASSES[label]},{x1},{y1},{x2},{y2}" for x1, y1, x2, y2, label in scene.boxes]
        lines += rows or [f"{scene.name}.png,,,,,"]
    return write(root / "boxes.csv", "\n".join(lines), **text)


def read(path, role="train", **settings):
    """The set at `path`, at the scenes' own size."""
    sources = read_sources(DataSpec(train=path, **settings))
    listing = sources.listings[role]
    return ImageSet.of(listing.paths, Preprocess(height=HEIGHT, width=WIDTH), listing.labels, sources.classes)


def boxes_of(dataset):
    targets = dataset.take(range(len(dataset))).targets
    return [[(*np.round(c, 4), label) for c, label in zip(b.corners, b.labels, strict=True)] for b in targets]
