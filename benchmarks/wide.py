"""Every command and Python call on a small input, a model ten times its size, and ten times its images.

python -m benchmarks.wide IMAGENETTE_FOLDER

Each cell has the seconds and the peak memory. Trainings take four steps, so what shows is all that surrounds them.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from benchmarks import imagenette
from benchmarks.loop import BOARDFIT

CASES = {"small": ("mobilenet_v2", 10), "large model": ("resnet50", 10), "more images": ("mobilenet_v2", 1)}
"""The model, and one in how many images is kept."""
STEPS, BATCH = 4, 16


def linked(images, folder, every):
    for file in sorted(images.glob("*/*/*"))[::every]:
        link = folder / file.relative_to(images)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(file)
    return folder


def job_for(model, images):
    epochs = STEPS * BATCH / len(list(images.glob("train/*/*")))
    return imagenette.job_sections(model, images) | {
        "device": "cpu",
        "budget": {"speedup": 2.5, "accuracy_drop": 100},
        "pruning": {"ranking_images": 64, "refit_images": 128},
        "training": {"epochs": epochs, "batch_size": BATCH},
        "search": {"remember": False},
    }


def commands(model, images):
    source, device = f"{imagenette.__file__}:{model}", ["--device", "cpu"]
    original, scaling = "run/stages/original.onnx", ["--mean", "0.485,0.456,0.406", "--std", "0.229,0.224,0.225"]
    return {
        "--help": [],
        "devices": [],
        "doctor": device,
        "init": [source, images, "--input", str(imagenette.SIZE), "--out", "starter.yaml"],
        "optimize": ["job.yaml", "--out", "run"],
        "report": ["run", "--html", "page.html"],
        "bench": [original, *device],
        "check": [original, *device],
        "quantize": [original, "--calibration", images / "train", *scaling, *device, "--out", "int8.onnx"],
        "diff": [original, "int8.onnx", "--data", images / "val", *scaling],
    }


def peak_mb(process):
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
    return int(found[1]) / 1000 if found else 0


def command_costs(model, images, folder):
    (folder / "job.yaml").write_text(yaml.safe_dump(job_for(model, images)))
    for name, rest in commands(model, images).items():
        started, log = time.monotonic(), folder / f"{name}.log"
        with log.open("w") as said:
            child = subprocess.Popen([*BOARDFIT, name, *rest], cwd=folder, stdout=said, stderr=said)
        # The kernel's own account of a child starts from its parent's peak.
        peak = 0
        while child.poll() is None:
            peak = max(peak, peak_mb(child.pid))
            time.sleep(0.005)
        if child.returncode not in (0, 1):
            raise SystemExit(log.read_text())
        yield f"`boardfit {name}`", time.monotonic() - started, peak


def call_costs(model, images, folder):
    """In one process, after PyTorch has loaded."""
    import torch
    from torchvision import datasets, transforms

    import boardfit

    side, network = imagenette.SIZE, getattr(imagenette, model)()
    steps = [
        transforms.Resize((side, side)),
        transforms.ToTensor(),
        transforms.Normalize(imagenette.MEAN, imagenette.STD),
    ]
    pictures = datasets.ImageFolder(images / "train", transforms.Compose(steps))
    data, example = torch.utils.data.DataLoader(pictures, BATCH, shuffle=True), pictures[0][0][None]
    brief, file = {"data": data, "epochs": STEPS / len(data)}, folder / "exported.onnx"
    calls = {
        "prune": lambda: boardfit.prune(network, example, 0.4, data, images=128),
        "finetune": lambda: boardfit.finetune(network, **brief),
        "distill": lambda: boardfit.distill(network, teacher=network, **brief),
        "sparsify": lambda: boardfit.sparsify(network, **brief),
        "export_onnx": lambda: boardfit.export_onnx(network, example, file),
        "quantize": lambda: boardfit.quantize(file, folder / "exported-int8.onnx", data=data),
        "diff": lambda: boardfit.diff(network, file, data),
        "measure": lambda: boardfit.measure(file, device="cpu"),
        "check": lambda: boardfit.check(file, device="cpu"),
        "load_snapshot": lambda: boardfit.load_snapshot(folder / "run/stages/pruned.safetensors"),
    }
    for name, call in calls.items():
        Path("/proc/self/clear_refs").write_text("5")
        started = time.monotonic()
        call()
        yield f"`{name}()`", time.monotonic() - started, peak_mb("self")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="Imagenette at 160 px, with train/ and val/")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=[*CASES])
    parser.add_argument("--calls", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.calls:
        model, folder = arguments.calls
        print(json.dumps([*call_costs(model, arguments.data, Path(folder))]))
        return
    rows, work = {}, Path(tempfile.mkdtemp(prefix="boardfit-wide-"))
    for case in arguments.cases:
        (model, every), folder = CASES[case], work / case.replace(" ", "-")
        images = linked(arguments.data.resolve(), folder / "images", every)
        costs = [*command_costs(model, images, folder)]
        child = [sys.executable, "-m", __spec__.name, images, "--calls", model, folder]
        costs += json.loads(subprocess.run(child, check=True, stdout=subprocess.PIPE).stdout)
        for name, seconds, megabytes in costs:
            rows.setdefault(name, []).append(f"{seconds:.{2 if seconds < 1 else 1}f} s, {megabytes:,.0f} MB")
    print("| | " + " | ".join(arguments.cases) + " |", "|---" * (len(arguments.cases) + 1) + "|", sep="\n")
    print(*(f"| {name} | {' | '.join(cells)} |" for name, cells in rows.items()), sep="\n")
    print(f"What each command printed is in {work}.")


if __name__ == "__main__":
    main()
