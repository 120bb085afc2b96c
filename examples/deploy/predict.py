"""Run a delivered model without boardfit or PyTorch: python predict.py RUN_FOLDER IMAGE...

Pillow reads the image and ONNX Runtime runs the model. All else is NumPy, and goes by manifest.json.
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image, ImageOps


def prepare(path, p):
    """The model's input, the image's size, and the scale and corner with which it lies in that input."""
    image = ImageOps.exif_transpose(Image.open(path))
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image) / 257).round().astype(np.uint8))
    image = image.convert("RGB" if p["channels"] == 3 else "L")
    size, target = np.array(image.size), np.array([p["width"], p["height"]])
    resized, corner = target, np.zeros(2)
    if p["resize"] == "letterbox":
        resized = np.maximum(np.round(size * (target / size).min()), 1)
        corner = (target - resized) // 2
    elif p["resize"] == "crop":
        least = np.floor(target / p["crop_fraction"])
        side = (least / size).argmax()
        resized = size * least[side] // size[side]
        corner = -np.round((resized - target) / 2)
    if p["interpolation"] == "linear":
        image = image.transform(tuple(map(int, resized)), Image.EXTENT, (0, 0, *image.size), Image.BILINEAR)
    else:
        image = image.resize(tuple(map(int, resized)), getattr(Image, p["interpolation"].upper()))
    canvas = Image.new(image.mode, (p["width"], p["height"]), (p["pad_value"],) * p["channels"])
    canvas.paste(image, tuple(map(int, corner)))
    pixels = np.atleast_3d(canvas)[..., :: -1 if p["colour"] == "bgr" else 1].astype(np.float32)
    mean, std = np.array(p["mean"]), np.array(p["std"])
    pixels = pixels * np.float32(1 / (255 * std)) - np.float32(mean / std)
    return pixels.transpose(2, 0, 1)[None].copy(), size, resized / size, corner


def sigmoid(x):
    return 1 / (1 + np.exp(-np.maximum(x, -80)))


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def grid_anchors(level):
    y, x = np.mgrid[: level["rows"], : level["columns"]].reshape(2, -1, 1)
    shifts = np.stack([x * level["step"][0], y * level["step"][1]] * 2, -1)
    return (shifts + level["anchors"]).reshape(-1, 4).astype(np.float32)


def decode(d, logits, codes, third=None):
    """Boxes in the model's input with their scores and classes, best first."""
    scores = softmax(logits) if d["scores"] == "softmax" else sigmoid(logits)
    scores = (np.sqrt(scores * sigmoid(third)) if d["scores"] == "centred" else scores)[:, d["class_columns"]]
    rows, labels = np.nonzero(scores > d["score_threshold"])
    best = np.argsort(-scores[rows, labels], kind="stable")[: d["max_candidates"]]
    rows, labels = rows[best], labels[best]
    anchors = (np.concatenate([grid_anchors(level) for level in d["levels"]]) if d["levels"] else third)[rows]
    centres, sizes = (anchors[:, :2] + anchors[:, 2:]) / 2, anchors[:, 2:] - anchors[:, :2]
    if d["boxes"] == "deltas":
        codes = codes.reshape(len(codes), -1, 4)
        codes = codes[rows, np.take(d["class_columns"], labels) % codes.shape[1]] / np.float32(d["box_weights"])
        centres = centres + codes[:, :2] * sizes
        reach = np.tile(np.exp(np.minimum(codes[:, 2:], float(np.log(1000 / 16)))) / 2, 2)
    elif d["boxes"] == "distributions":
        bins = np.arange(codes.shape[1] // 4, dtype=np.float32)
        reach = (softmax(codes[rows].reshape(-1, 4, len(bins))) * bins).sum(-1)
    else:
        reach = codes[rows]
    boxes = np.hstack([centres - reach[:, :2] * sizes, centres + reach[:, 2:] * sizes])
    return boxes.clip(0, np.float32([d["width"], d["height"]] * 2)), scores[rows, labels], labels


def nms(d, boxes, labels):
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    waiting, kept = np.flatnonzero((boxes[:, 2:] - boxes[:, :2] >= 0.01).all(1)), []
    while len(waiting) and len(kept) < d["max_detections"]:
        best, rest = waiting[0], waiting[1:]
        sides = np.minimum(boxes[best, 2:], boxes[rest, 2:]) - np.maximum(boxes[best, :2], boxes[rest, :2])
        shared = sides.clip(0).prod(1)
        waiting = rest[(shared / (areas[best] + areas[rest] - shared) <= d["nms_iou"]) | (labels[rest] != labels[best])]
        kept.append(best)
    return kept


def predict(session, manifest, path):
    inputs, size, scale, corner = prepare(path, manifest["preprocess"])
    outputs = [output[0].astype(np.float32) for output in session.run(None, {session.get_inputs()[0].name: inputs})]
    if manifest["task"] == "classification":
        scores = outputs[0].ravel()
        if manifest["scores"] == "logits":
            scores = softmax(scores) if len(scores) > 1 else sigmoid(scores)
        scores = scores if len(scores) > 1 else np.append(1 - scores, scores)
        return [{"class": manifest["classes"][scores.argmax()], "score": float(scores.max())}]
    boxes, scores, labels = decode(manifest["decoding"], *outputs)
    in_image = ((boxes - np.tile(corner, 2)) / np.tile(scale, 2)).clip(0, np.tile(size, 2))
    return [
        {"class": manifest["classes"][labels[i]], "score": float(scores[i]), "box": in_image[i].tolist()}
        for i in nms(manifest["decoding"], boxes, labels)
        if (in_image[i, 2:] > in_image[i, :2]).all()
    ]


if __name__ == "__main__":
    run = Path(sys.argv[1])
    manifest = json.loads((run / "manifest.json").read_bytes())
    session = onnxruntime.InferenceSession(str(run / "model.onnx"), providers=["CPUExecutionProvider"])
    for path in sys.argv[2:]:
        print(json.dumps({"image": path, "found": predict(session, manifest, path)}))
