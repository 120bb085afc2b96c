"""The time and the peak memory of percentile calibration, beside ONNX Runtime's.

    python -m benchmarks.calibration IMAGENETTE

Each row is a process of its own, and times ResNet-18 from the FP32 file to the INT8 file, with the reading of images.
"""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

SIZE = 160
PLAIN = {"equalize": False, "correct_bias": False, "rounding": "nearest", "sensitivity_images": 0}
ROWS = [
    ("ONNX Runtime", 100),
    ("ranges alone", 100),
    ("ranges alone", 1000),
    ("all else on", 100),
    ("all else on", 1000),
]


def export(path: Path) -> None:
    import torch

    from benchmarks import imagenette
    from boardfit import export_onnx

    export_onnx(imagenette.resnet18(), torch.zeros(1, 3, SIZE, SIZE), path)


def calibrate(who: str, images: int, path: Path, data: Path) -> tuple[float, float]:
    from benchmarks import int8_peer
    from boardfit.data import image_folder
    from boardfit.quantization import convert
    from boardfit.spec.data import Preprocess
    from boardfit.spec.quantization import QuantizationSettings
    from boardfit.spec.recipes import Recipe

    batches = image_folder(data / "train", Preprocess(height=SIZE, width=SIZE)).inputs(16, limit=images)
    recipe, dest, started = Recipe("x86-vnni", "int8", 21, 10), path.with_name("int8.onnx"), time.perf_counter()
    if who == "ONNX Runtime":
        int8_peer.quantize(path, dest, recipe, batches, "percentile")
    else:
        settings = QuantizationSettings(method="percentile", images=images, **PLAIN if who == "ranges alone" else {})
        convert(path, dest, recipe, batches, settings)
    seconds = time.perf_counter() - started
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return seconds, int(peak.split()[1]) * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data, context = parser.parse_args().data, multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        path = Path(folder, "fp32.onnx")
        pool.submit(export, path).result()
        for who, images in ROWS:
            seconds, peak_mb = pool.submit(calibrate, who, images, path, data).result()
            print(f"{who:14}{images:5} images {seconds:6.1f} s {peak_mb:7.0f} MB", flush=True)


if __name__ == "__main__":
    main()
