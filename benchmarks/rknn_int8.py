"""The two ways to an INT8 .rknn file, in Rockchip's simulator: boardfit's QDQ file, and the toolkit's own quantizer.

python -m benchmarks.rknn_int8 IMAGENETTE [--images 200] [--models timm:resnet18.tv_in1k ...]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from boardfit import graphs, quantization
from boardfit.devices.rknn import recipe_for, toolkit
from boardfit.devices.rknn.fitting import fitted
from boardfit.devices.rknn.session import converting
from boardfit.exporting import export_onnx
from boardfit.models import load_workload
from boardfit.spec.data import DataSpec
from boardfit.spec.model import ModelSpec
from boardfit_core.rknn_table import read_tables

MODELS = ["timm:resnet18.tv_in1k", "timm:mobilenetv2_100.ra_in1k", "timm:mobilenetv3_large_100.ra_in1k"]
CALIBRATION_IMAGES = 64


def compare(source: str, data: Path, images: int, folder: Path) -> None:
    workload = load_workload(ModelSpec(source=source, input=(3, 160, 160)), DataSpec(train=str(data)))
    calibration = list(workload.splits.calibration.inputs(1, limit=CALIBRATION_IMAGES))
    batches = list(workload.splits.final.batches(1, limit=images))
    inputs, labels = [batch.inputs for batch in batches], np.concatenate([batch.targets for batch in batches])

    original = export_onnx(workload.model, workload.example, folder / "float.onnx").path
    quantization.convert(original, folder / "qdq.onnx", recipe_for("int8"), calibration)
    expected, on_host = (
        np.concatenate([outputs[0] for outputs in graphs.host_runner(path, threads=1)(inputs)])
        for path in (original, folder / "qdq.onnx")
    )

    def show(route: str, logits: np.ndarray, *placement: str) -> None:
        error = graphs.compare_outputs((expected,), (logits,)).relative
        cells = [source, route, f"{(logits.argmax(1) == labels).mean():.1%}", f"{error:.1%}", *(placement or [""] * 3)]
        print(f"| {' | '.join(cells)} |", flush=True)

    show("float, ONNX Runtime", expected)
    show("QDQ, ONNX Runtime", on_host)
    for route, path, samples in (("QDQ", folder / "qdq.onnx", None), ("toolkit", original, calibration)):
        with converting(toolkit.required(), fitted(path), "rk3588", 1800, samples) as session:
            rows = [row for row in read_tables(session.log)[-1] if not row.op.endswith("Operator")]
            logits = np.concatenate([outputs[0] for outputs in session.simulate(inputs)])
        show(
            f"{route}, simulator",
            logits,
            f"{sum(row.cycles for row in rows) / 1e6:.2f} M",
            f"{sum(row.dtype == 'int8' for row in rows)} of {len(rows)}",
            ", ".join(row.op for row in rows if row.target != "NPU"),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--images", type=int, default=200)
    parser.add_argument("--models", nargs="+", default=MODELS)
    arguments = parser.parse_args()
    print("| Model | Route | Top-1 | Logit error | Estimated cycles | INT8 layers | Off the NPU |\n" + "|---" * 7 + "|")
    for source in arguments.models:
        with tempfile.TemporaryDirectory() as folder:
            compare(source, arguments.data, arguments.images, Path(folder))


if __name__ == "__main__":
    main()
