"""What INT8 costs in accuracy and gains in speed on Imagenette, beside ONNX Runtime's quantizer.

    python -m benchmarks.int8 IMAGENETTE accuracy
    python -m benchmarks.int8 IMAGENETTE speed      # times the files that the first left; needs an idle machine

Both quantizers get the same FP32 file and the same calibration images, and ours its default settings.
"""

import argparse
from pathlib import Path

from benchmarks import imagenette, int8_peer
from boardfit import devices, graphs, quantization
from boardfit.exporting import export_onnx
from boardfit.models import load_workload
from boardfit.scoring import paired_drop
from boardfit.spec.data import DataSpec
from boardfit.spec.files import cache_folder
from boardfit.spec.measurement import MeasureOptions
from boardfit.spec.model import ModelSpec
from boardfit.spec.quantization import QuantizationSettings

MODELS = ["resnet18", "mobilenet_v2", "mobilenet_v3_large", "efficientnet_b0"]


def file_of(name: str, kind: str) -> Path:
    return cache_folder("benchmarks/int8") / f"{name}-{kind}.onnx"


def accuracy(data: Path, name: str, device: devices.Device, methods: list[str]) -> None:
    model = ModelSpec(source=f"{imagenette.__file__}:{name}", input=(3, imagenette.SIZE, imagenette.SIZE))
    folders = {"train": data / "train", "test": data / "val"}
    workload = load_workload(model, DataSpec(**folders, mean=imagenette.MEAN, std=imagenette.STD))
    recipe, source = device.recipe("int8"), file_of(name, "fp32")
    batches = list(workload.splits.calibration.inputs(16, limit=QuantizationSettings().images))
    export_onnx(workload.model, workload.example, source)
    plan = quantization.convert(source, file_of(name, "boardfit"), recipe, batches)
    for method in methods:
        int8_peer.quantize(source, file_of(name, method), recipe, batches, method)

    scores = {
        kind: workload.task.scorer.score(graphs.host_runner(file_of(name, kind), threads=1), workload.splits.final)
        for kind in ("fp32", "boardfit", *methods)
    }
    print(f"{name}: FP32 {scores['fp32'].value:.2f} on {scores['fp32'].samples} images, {plan.int8_share:.1%} in INT8")
    for kind in ("boardfit", *methods):
        drop, size_mb = paired_drop(scores["fp32"], scores[kind]), file_of(name, kind).stat().st_size / 1e6
        print(f"  {kind:10} loses {drop.points:5.2f} ({drop.low:.2f} to {drop.high:.2f}), {size_mb:.2f} MB", flush=True)


def speed(name: str, device: devices.Device) -> None:
    """The peer's way of finding ranges changes neither its graph nor its speed."""
    options = MeasureOptions(min_seconds=3, max_seconds=4, higher_percentiles=False, placement=False)
    timed = device.measure_in_turn([file_of(name, kind) for kind in ("fp32", "boardfit", "minmax")], options)
    fp32, ours, peer = (each.latency_ms.p50 for each in timed)
    print(f"{name}: FP32 {fp32:.3f} ms, boardfit {ours:.3f}, ONNX Runtime {peer:.3f}: {ours / peer:.3f} of its time")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("part", choices=["accuracy", "speed"])
    parser.add_argument("--models", nargs="+", default=MODELS, help="functions of benchmarks/imagenette.py")
    parser.add_argument("--percentile", action="store_true", help="also the peer's percentile method; takes 8 GB")
    arguments = parser.parse_args()
    with devices.connect(devices.load_profile("cpu").model_copy(update={"threads": 1})) as device:
        print(device.info.hardware, device.recipe("int8"), flush=True)
        for name in arguments.models:
            if arguments.part == "speed":
                speed(name, device)
            else:
                accuracy(arguments.data.resolve(), name, device, ["minmax", *["percentile"] * arguments.percentile])


if __name__ == "__main__":
    main()
