"""A nano YOLO, trained on BCCD's blood cells, then pruned, quantized and converted for the RK3588.

It needs Ultralytics, which boardfit does not install, and the toolkit from `boardfit rknn setup`.

python -m benchmarks.detectors.yolo BCCD_FOLDER
"""

import json
import os
import shutil
from pathlib import Path

import matplotlib
import numpy as np
import torch
import yaml

from benchmarks.detectors import jobs
from boardfit import devices, graphs, models, quantization
from boardfit.devices import rknn
from boardfit.scoring import paired_drop
from boardfit.spec.data import DataSpec
from boardfit.spec.model import ModelSpec

SIZE = 256
STEPS = 400
RATIO = 0.4
CLASSES = ("Platelets", "RBC", "WBC")
AUGMENT = {"flip": "both", "shift": 0.1, "zoom": 0.2, "brightness": 0.15}


def import_ultralytics(work):
    """Offline, with its settings in the work folder, and with a font at hand so that it fetches none."""
    settings = work / "Ultralytics"
    settings.mkdir(exist_ok=True)
    shutil.copy(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), settings / "Arial.ttf")
    os.environ |= {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": str(work)}
    os.environ.setdefault("OMP_NUM_THREADS", str(torch.get_num_threads()))
    import ultralytics.nn.tasks

    return ultralytics


def original(ultralytics, data, work):
    """Trained from random weights, and saved as Ultralytics saves a best.pt."""
    weights = work / "best.pt"
    if not weights.exists():
        torch.manual_seed(0)
        network = ultralytics.nn.tasks.DetectionModel("yolov8n.yaml", nc=len(CLASSES), verbose=False)
        network.names = dict(enumerate(CLASSES))
        jobs.train_original(network, SIZE, data, STEPS, 0.05, work)
        torch.save({"model": network.half(), "train_args": {"task": "detect", "imgsz": SIZE}}, weights)
    return weights


def validators_map50(ultralytics, weights, dataset, work):
    """Ultralytics' own figure for `dataset`, which is written out in its format for that."""
    folder = work / "validator"
    shutil.rmtree(folder, ignore_errors=True)
    for name in ("images", "labels"):
        (folder / name).mkdir(parents=True)
    for path, boxes in zip(map(Path, dataset.names()), dataset.targets, strict=True):
        shutil.copy(path, folder / "images")
        shares = boxes.corners / np.tile(boxes.frame, 2)
        rows = np.column_stack([boxes.labels, (shares[:, :2] + shares[:, 2:]) / 2, shares[:, 2:] - shares[:, :2]])
        np.savetxt(folder / "labels" / f"{path.stem}.txt", rows, fmt="%g")
    settings = {"path": str(folder), "train": "images", "val": "images", "names": list(CLASSES)}
    (folder / "data.yaml").write_text(yaml.safe_dump(settings))
    options = {"imgsz": SIZE, "rect": False, "plots": False, "verbose": False, "workers": 0, "device": "cpu"}
    return 100 * ultralytics.YOLO(weights).val(data=folder / "data.yaml", project=folder, **options).box.map50


def for_rk3588(workload, float_file, work):
    """Quantizes and converts as a run on the board would, and scores the result on the toolkit's simulator."""
    profile, int8_file = devices.load_profile("rk3588"), work / "rk3588.onnx"
    quantization.convert(float_file, int8_file, rknn.recipe_for("int8"), workload.splits.calibration.inputs(8))
    converted = rknn.convert(profile, int8_file)
    print(f"{converted.rknn}: {converted.size_bytes / 1e6:.2f} MB, fallback to the CPU: {converted.fallback.verdict}")

    def score(runner):
        return workload.task.scorer.score(runner, workload.splits.final)

    in_float = score(graphs.host_runner(float_file))
    with rknn.simulator(profile, int8_file) as simulator:
        scores = {"ONNX Runtime": score(graphs.host_runner(int8_file)), "RKNN's simulator": score(simulator)}
    print(f"pruned, in float: mAP@0.5 {in_float.value:.2f}")
    for name, in_int8 in scores.items():
        drop = paired_drop(in_float, in_int8)
        print(f"INT8 on {name}: {in_int8.value:.2f}, a drop of {drop.points:.2f} ({drop.low:.2f} to {drop.high:.2f})")


def main():
    parser = jobs.parser(__doc__, "yolo")
    parser.add_argument("--minutes", type=float, default=4)
    parser.add_argument("--train-only", action="store_true", help="stop once the original is trained")
    parser.add_argument("--reuse", action="store_true", help="convert the last run's model, without running the job")
    arguments = parser.parse_args()
    ultralytics = import_ultralytics(arguments.work)
    data = {"train": arguments.data, "augment": AUGMENT}
    weights = original(ultralytics, data, arguments.work)
    model = {"source": f"ultralytics:{weights}", "trust_pickle": True}
    workload = models.load_workload(ModelSpec(**model), DataSpec(**data))
    ours = workload.task.scorer.score(models.torch_runner(workload.model), workload.splits.final).value
    theirs = validators_map50(ultralytics, weights, workload.splits.final, arguments.work)
    print(f"The original's mAP@0.5: {ours:.2f} by boardfit, {theirs:.2f} by Ultralytics {ultralytics.__version__}")
    if arguments.train_only:
        return

    # With no board to time candidates on, the ratio is given and the run is measured on this CPU.
    job = {"model": model, "data": data, "device": "cpu", "search": {"ratio": RATIO}}
    if not arguments.reuse:
        jobs.optimize(job | {"budget": {"accuracy_drop": 2, "minutes": arguments.minutes}}, arguments.work, "run")
    stages = json.loads((arguments.work / "run/result.json").read_text())["stages"]
    distilled = [stage for stage in stages if stage["precision"] == "fp32"][-1]
    for_rk3588(workload, arguments.work / "run" / distilled["file"], arguments.work)


if __name__ == "__main__":
    main()
