"""Top-1 on Imagenette straight after pruning, with no training, and the CPU seconds that each step takes.

python -m benchmarks.refit IMAGENETTE [--models NAME...] [--shares 0.25 0.12]
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn

from benchmarks import imagenette
from boardfit import models, pruning
from boardfit.spec.data import DataSpec
from boardfit.spec.model import ModelSpec


def timed(step: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    start = time.process_time()
    return step(*arguments), time.process_time() - start


def compare(name: str, folder: Path, shares: list[float], scored: int) -> None:
    spec = ModelSpec(source=getattr(imagenette, name), input=(3, imagenette.SIZE, imagenette.SIZE))
    workload = models.load_workload(spec, DataSpec(train=folder, mean=imagenette.MEAN, std=imagenette.STD))
    model, task, splits = workload.model, workload.task, workload.splits
    batches = list(task.batches(splits.train, 32, limit=768, seed=0))

    def top1(candidate: nn.Module) -> float:
        return task.scorer.score(models.torch_runner(candidate), splits.final, limit=scored).value

    whole = top1(model)
    graph, trace_s = timed(pruning.trace, model, workload.example)
    ranking, rank_s = timed(pruning.rank, model, graph, batches[:8])
    for share in shares:
        shape = next(shape for shape in pruning.ladder(ranking) if shape.macs <= share * graph.macs)
        cut, cut_s = timed(pruning.cut, model, ranking, shape)
        refitted, refit_s = timed(pruning.refit, cut, model, batches[8:])
        scores = " | ".join(f"{score:.1f}" for score in (whole, top1(cut.model), top1(refitted.model)))
        seconds = " | ".join(f"{spent:.1f}" for spent in (trace_s, rank_s, cut_s, refit_s))
        print(f"| {name} | {shape.macs / graph.macs:.0%} | {scores} | {seconds} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("imagenette", type=Path)
    parser.add_argument("--models", nargs="+", default=["resnet18", "mobilenet_v2", "deit_tiny"])
    parser.add_argument("--shares", nargs="+", type=float, default=[0.25, 0.12], help="of the multiplications to keep")
    parser.add_argument("--scored", type=int, default=500, help="validation images")
    options = parser.parse_args()
    print(f"Threads: {torch.get_num_threads()}\n")
    print("| Model | Work kept | Original | Cut | Refitted | Trace (s) | Rank (s) | Cut (s) | Refit (s) |")
    print("|---|---|---|---|---|---|---|---|---|")
    for name in options.models:
        compare(name, options.imagenette, options.shares, options.scored)


if __name__ == "__main__":
    main()
