"""The other sides. Their export, quantization and tuning are not charged to them, and their files are cached."""

import copy
import itertools
import json
import math
import time
from dataclasses import replace
from typing import NamedTuple

import torch
import torch_pruning
from torch import nn

from benchmarks import imagenette, int8_peer
from benchmarks.contest.arena import Point
from boardfit.exporting import export_onnx
from boardfit.spec.training import TrainingSettings
from boardfit.training.hardware import compute_dtype
from boardfit.training.heap import reusing_memory

BATCH = 32
RATES = {"resnet18": (1e-4, 3e-4, 1e-3)}
OTHER_RATES = (3e-4, 1e-3, 3e-3)
POINTS_PER_DOUBLING = 4
"""What the peer's curve gives up for twice the speed. Tuning weighs the two by it, since a global cut changes both."""
STOCK = "mobilenet_v3_small"


class Recipe(NamedTuple):
    rate: float
    taylor: bool = False
    globally: bool = False

    def __str__(self):
        return f"{'Taylor' if self.taylor else 'magnitude'}, {'global' if self.globally else 'uniform'}, {self.rate:g}"


def batches(workload, seed=0):
    return workload.task.training_batches(workload.splits.train, BATCH, seed)


def pruned(model, workload, ratio, recipe):
    model = copy.deepcopy(model).eval()
    importance = torch_pruning.importance
    pruner = torch_pruning.pruner.BasePruner(
        model,
        workload.example[0],
        importance.GroupTaylorImportance() if recipe.taylor else importance.GroupMagnitudeImportance(),
        pruning_ratio=ratio,
        global_pruning=recipe.globally,
        isomorphic=recipe.globally,
        ignored_layers=[model.get_classifier()],
        round_to=8,
    )
    for batch in itertools.islice(batches(workload, seed=1), 8 * recipe.taylor):
        nn.functional.cross_entropy(model(*batch.inputs), batch.targets).backward()
    pruner.step()
    model.zero_grad()
    return model


def fine_tuned(model, workload, rate, progress, seed=0):
    """Fused AdamW with a warm-up and a cosine, as fast as this CPU trains. `progress(steps)` runs from 0 to 1."""
    model = model.train().to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), rate, fused=True)
    in_16_bits = compute_dtype(torch.device("cpu"), TrainingSettings()) == torch.bfloat16
    with reusing_memory():
        for steps, batch in enumerate(batches(workload, seed)):
            if (done := progress(steps)) >= 1:
                break
            optimizer.param_groups[0]["lr"] = rate * min(1, 0.1 + 18 * done) * (1 + math.cos(math.pi * done)) / 2
            with torch.autocast("cpu", enabled=in_16_bits):
                outputs = model(batch.inputs[0].contiguous(memory_format=torch.channels_last))
            nn.functional.cross_entropy(outputs.float(), batch.targets).backward()
            optimizer.step()
            optimizer.zero_grad()
    return model.eval().to(memory_format=torch.contiguous_format)


def quantized(arena, model, size, file):
    workload, in_float = arena.at(size), file.with_suffix(".fp32.onnx")
    export_onnx(model, workload.example, in_float)
    int8_peer.quantize(in_float, file, arena.device.recipe("int8"), workload.splits.calibration.inputs(16, limit=64))


def cached(arena, side, label, size, make, *, final=True, folder=None):
    """`make(file)` writes the INT8 file and gives the seconds that it is charged."""
    file = (folder or arena.cache) / f"{side}, {label}, {size} px.onnx"
    record = file.with_suffix(".json")
    if not record.exists():
        torch.manual_seed(0)
        seconds = make(file)
        record.write_text(json.dumps({"seconds": seconds, "top1": arena.top1(file, size, final=final)}))
    point = Point(side, label, file, size, **json.loads(record.read_text()))
    print(f"{arena.name}: {side}, {label}, {size} px scores {point.top1:.2f}", flush=True)
    return point


def _within(arena, seconds, size, rate, start):
    def make(file):
        started = time.monotonic()
        model = start()
        left, begun = seconds - (time.monotonic() - started), time.monotonic()
        model = fine_tuned(model, arena.at(size), rate, lambda _: (time.monotonic() - begun) / left)
        charged = time.monotonic() - started
        quantized(arena, model, size, file)
        return charged

    return make


def expert(arena, ratio, recipe, size=imagenette.SIZE, *, tuning_seconds=None):
    seconds = tuning_seconds or arena.seconds
    make = _within(
        arena, seconds, size, recipe.rate, lambda: pruned(arena.workload.model, arena.at(size), ratio, recipe)
    )
    side = "tuning" if tuning_seconds else "expert"
    return cached(arena, side, f"ratio {ratio:g} ({recipe}), {seconds:g} s", size, make, final=not tuning_seconds)


def tuned(arena, seconds):
    """The best learning rate at ratio 0.25, then the better criterion, then the better scope; on the selection set."""
    record = arena.cache / f"recipe, {seconds:g} s.json"

    def best(recipes):
        points = arena.timed([expert(arena, 0.25, recipe, tuning_seconds=seconds) for recipe in recipes], seconds=1)
        merits = [point.top1 + POINTS_PER_DOUBLING * math.log2(point.speedup) for point in points]
        return recipes[merits.index(max(merits))]

    if not record.exists():
        recipe = best([Recipe(rate) for rate in RATES.get(arena.name, OTHER_RATES)])
        recipe = best([recipe, recipe._replace(taylor=True)])
        record.write_text(json.dumps(best([recipe, recipe._replace(globally=True)])))
    return Recipe(*json.loads(record.read_text()))


def stock(arena):
    """In INT8 and in FP32, since this model can suffer from INT8. The workloads share it."""
    size = imagenette.SIZE
    make = _within(arena, arena.seconds, size, OTHER_RATES[0], getattr(imagenette, STOCK))
    point = cached(arena, "stock", f"{STOCK}, {arena.seconds:g} s", size, make, folder=arena.cache.parent)
    in_float = point.file.with_suffix(".fp32.onnx")
    return [point, replace(point, label=f"{point.label}, FP32", file=in_float, top1=arena.top1(in_float, size))]


def usual_loop(arena, recipe, speedup=4):
    """Cut 10%, fine-tune for an epoch, quantize and measure, until it is fast enough. All of it is charged."""
    workload, size = arena.workload, imagenette.SIZE
    steps = len(workload.splits.train) / BATCH

    def make(file):
        started, model = time.monotonic(), workload.model
        for seed in itertools.count():
            model = fine_tuned(pruned(model, workload, 0.1, recipe), workload, recipe.rate, lambda n: n / steps, seed)
            quantized(arena, model, size, file)
            if arena.timed([Point("", "", file, size, 0, 0)], seconds=1)[0].speedup >= speedup:
                break
        return time.monotonic() - started

    return cached(arena, "usual loop", f"to {speedup:g}x ({recipe})", size, make)
