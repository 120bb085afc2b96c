"""Mean average precision. pycocotools matches the boxes and gives the score; the bootstrap reuses its matches."""

import contextlib
import io
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from boardfit.data.boxes import Boxes
from boardfit.scoring.decoding import Decoding, Detections
from boardfit.scoring.scores import Score, Scorer, interval_around, resample_counts
from boardfit.spec.arrays import Arrays
from boardfit_core.errors import InputError

METRICS = ("map50", "map")
_DETECTIONS_PER_CLASS = 100


class DetectionScorer(Scorer):
    def __init__(self, decoding: Decoding, metric: str = "map50") -> None:
        if metric not in METRICS:
            raise InputError(f"`{metric}` is not a metric of detection.", remedy=f"Use {' or '.join(METRICS)}.")
        self.decoding = decoding
        self.metric = metric

    def judge(self, results: Iterator[tuple[Arrays, Any]], classes: tuple[str, ...]) -> Score:
        found, truths, seconds = [], [], []
        for outputs, targets in results:
            for index, boxes in enumerate(targets):
                started = time.perf_counter()
                detections = self.decoding.decode(tuple(output[index] for output in outputs))
                seconds.append(time.perf_counter() - started)
                found.append(detections.in_image(boxes.placement))
                truths.append(replace(boxes, corners=boxes.placement.to_image(boxes.corners)))
        score = average_precision(found, truths, classes, self.metric)
        return score.model_copy(update={"decode_ms": 1000 * float(np.median(seconds))})


def average_precision(
    found: Sequence[Detections], truths: Sequence[Boxes], classes: tuple[str, ...], metric: str = "map50"
) -> Score:
    counts = np.bincount(np.concatenate([boxes.labels[~boxes.crowd] for boxes in truths]), minlength=len(classes))
    present = np.flatnonzero(counts).tolist()
    if not present:
        raise InputError(
            f"The {len(truths):,} images to be scored hold no objects.", remedy="Check the labels of `data.val`."
        )
    evaluation = _evaluate(found, truths, present)
    by_overlap = 100 * evaluation.eval["precision"][..., 0, 0].mean(1)
    by_class = {"map50": by_overlap[0], "map": by_overlap.mean(0)}
    per_class = {classes[label]: float(value) for label, value in zip(present, by_class[metric], strict=True)}
    table = _resampled(evaluation, len(truths), 1 if metric == "map50" else len(by_overlap))
    drawn = {name: row[np.isfinite(row)] for name, row in zip(per_class, table, strict=True)}
    return Score(
        metric=metric,
        value=float(by_class[metric].mean()),
        samples=len(truths),
        per_class=per_class,
        class_metric="average precision",
        class_intervals={name: interval_around(drawn[name], value) for name, value in per_class.items()},
        class_samples={classes[label]: int(counts[label]) for label in present},
        others={name: float(values.mean()) for name, values in by_class.items() if name != metric},
        chance=0.0,
        resampled=tuple((np.nansum(table, 0) / np.maximum(np.isfinite(table).sum(0), 1)).round(4).tolist()),
    )


def _evaluate(found: Sequence[Detections], truths: Sequence[Boxes], labels: list[int]) -> Any:
    def index(images: Sequence[Detections | Boxes], field: str, key: str) -> Any:
        annotations: list[dict[str, Any]] = []
        for image, objects in enumerate(images):
            columns = (objects.corners.tolist(), objects.labels.tolist(), getattr(objects, field).tolist())
            for (x1, y1, x2, y2), label, value in zip(*columns, strict=True):
                box = {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1), key: value}
                annotations.append({"id": len(annotations) + 1, "image_id": image, "category_id": label, **box})
        coco = COCO()
        coco.dataset = {
            "images": [{"id": image} for image in range(len(images))],
            "categories": [{"id": label} for label in labels],
            "annotations": annotations,
        }
        coco.createIndex()
        return coco

    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(index(truths, "crowd", "iscrowd"), index(found, "scores", "score"), "bbox")
        evaluation.params.areaRng, evaluation.params.areaRngLbl = evaluation.params.areaRng[:1], ["all"]
        evaluation.params.maxDets = [_DETECTIONS_PER_CLASS]
        evaluation.evaluate()
        evaluation.accumulate()
    return evaluation


class _Ranking:
    """One class's detections, best first, as the evaluator matched them."""

    def __init__(self, matches: list[dict[str, Any]], images: int) -> None:
        order = np.argsort(-np.concatenate([match["dtScores"] for match in matches]), kind="stable")
        self.images = np.concatenate([np.full(len(match["dtScores"]), match["image_id"]) for match in matches])[order]
        self.ignored = np.hstack([match["dtIgnore"] for match in matches]).astype(bool)[:, order]
        self.hits = (np.hstack([match["dtMatches"] for match in matches]) > 0)[:, order] & ~self.ignored
        self.objects = np.zeros(images)
        for match in matches:
            self.objects[match["image_id"]] = np.count_nonzero(np.logical_not(match["gtIgnore"]))

    def precision(self, counts: np.ndarray, overlaps: int, recalls: np.ndarray) -> np.ndarray:
        """The AP of each resample, over the first `overlaps` IoU thresholds. NaN where it drew no object."""
        weights = counts[:, self.images]
        ranked = weights.cumsum(1)
        objects = counts @ self.objects
        total = np.zeros(len(counts))
        for hits, ignored in zip(self.hits[:overlaps], self.ignored, strict=False):
            right = weights[:, hits].cumsum(1)
            skipped = np.pad(weights[:, ignored].cumsum(1), ((0, 0), (1, 0)))[:, ignored.cumsum()[hits]]
            precision = np.pad(right / np.maximum(ranked[:, hits] - skipped, 1), ((0, 0), (0, 1)))
            best = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
            recall = right / np.maximum(objects, 1)[:, None]
            total += [row[np.searchsorted(reached, recalls)].mean() for row, reached in zip(best, recall, strict=True)]
        return np.where(objects > 0, 100 * total / overlaps, np.nan)


def _resampled(evaluation: Any, images: int, overlaps: int) -> np.ndarray:
    """A row for each class, in the order of their labels, and a column for each resample."""
    by_class: dict[int, list[dict[str, Any]]] = {}
    for match in filter(None, evaluation.evalImgs):
        by_class.setdefault(match["category_id"], []).append(match)
    rankings = [_Ranking(by_class[label], images) for label in sorted(by_class)]
    blocks = resample_counts(images, width=max(len(ranking.images) for ranking in rankings))
    recalls = evaluation.params.recThrs
    return np.hstack([[ranking.precision(counts, overlaps, recalls) for ranking in rankings] for counts in blocks])
