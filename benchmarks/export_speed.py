"""Processor time to export a pruned candidate: torch's exporter alone, a first boardfit export, and a later one.

python -m benchmarks.export_speed
"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import timm
import torch

import boardfit
from boardfit.exporting.tracing import hushed

MODELS = ["resnet18", "mobilenetv2_100", "efficientnet_b0"]
REPEATS = 2


def best_seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(REPEATS):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def compare(name: str, path: Path) -> str:
    model, example = timm.create_model(name, num_classes=10).eval(), torch.randn(1, 3, 160, 160)
    first = boardfit.export_onnx(model, example, path)
    candidate = boardfit.prune(model, example, ratio=0.4).model.eval()

    def plain() -> None:
        with hushed():
            torch.onnx.export(candidate, (example,), path, opset_version=18, external_data=False)

    theirs = best_seconds(plain)
    traced = best_seconds(lambda: boardfit.export_onnx(candidate, example, path))
    reused = best_seconds(lambda: boardfit.export_onnx(candidate, example, path, like=first))
    return f"| {name} | {theirs:.2f} s | {traced:.2f} s | {reused:.2f} s | {theirs / reused:.1f}x |"


def main() -> None:
    torch.set_num_threads(1)
    print("| Model | torch.onnx.export | export_onnx | export_onnx, with `like` | Gain |\n" + "|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for name in MODELS:
            print(compare(name, Path(folder) / "model.onnx"), flush=True)


if __name__ == "__main__":
    main()
