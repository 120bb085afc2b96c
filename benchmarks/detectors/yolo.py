"""A nano YOLO, trained on BCCD's blood cells, then pruned, quantized and converted for the RK3588.

It needs Ultralytics, which boardfit does not install.

python -m benchmarks.detectors.yolo BCCD_FOLDER
"""

import os
import shutil
from pathlib import Path

import matplotlib
import torch

from benchmarks.detectors import jobs

SIZE = 256
STEPS = 600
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


def main():
    arguments = jobs.parser(__doc__, "yolo", minutes=5).parse_args()
    ultralytics = import_ultralytics(arguments.work)
    data = {"train": arguments.data, "augment": AUGMENT}
    original(ultralytics, data, arguments.work)


if __name__ == "__main__":
    main()
