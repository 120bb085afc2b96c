"""What the detector benchmarks share: their arguments, training an original, and running a job as a user does."""

import argparse
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import yaml

from boardfit import models, training
from boardfit.cli.terminal import showing_events
from boardfit.spec.data import DataSpec
from boardfit.spec.files import cache_folder
from boardfit.spec.model import ModelSpec
from boardfit.spec.training import TrainingSettings


def parser(description, name):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=lambda text: Path(text).resolve())
    parser.add_argument("--work", type=lambda text: Path(text).resolve(), default=cache_folder(f"benchmarks/{name}"))
    return parser


def train_original(network, size, data, steps, learning_rate, work, frozen=()):
    """Trains `network` in place, on the detector's own loss. A killed training carries on."""
    workload = models.load_workload(ModelSpec(source=network, input=(3, size, size)), DataSpec(**data))
    for name, parameter in workload.model.named_parameters():
        parameter.requires_grad_(not name.startswith(frozen))
    settings = TrainingSettings(batch_size=16, learning_rate=learning_rate)
    batches = workload.task.training_batches(workload.splits.train, settings.batch_size, seed=0)
    started = time.process_time()
    with showing_events():
        schedule = training.Schedule(settings, steps=steps)
        trained = training.train(workload.model, batches, workload.task, schedule, checkpoint=work / "training")
        score = workload.task.scorer.score(models.torch_runner(trained), workload.splits.selection)
    print(f"{steps} steps in {(time.process_time() - started) / 60:.1f} CPU minutes: mAP@0.5 {score.value:.1f}")
    network.load_state_dict(network.state_dict() | trained.state_dict())
    return network


def optimize(job, work, name):
    """Runs the job afresh. The command prints the table of stages."""
    file, run = work / f"{name}.yaml", work / name
    file.write_text(yaml.safe_dump(json.loads(json.dumps(job, default=str)), sort_keys=False))
    shutil.rmtree(run, ignore_errors=True)
    code = subprocess.call([sys.executable, "-m", "boardfit.cli", "optimize", file, "--out", run])
    if code not in (0, 1) or not (run / "result.json").exists():
        sys.exit(code)
