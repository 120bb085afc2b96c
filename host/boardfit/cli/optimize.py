"""`boardfit optimize`."""

import shlex
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from boardfit.cli.options import Json, Ssh


def optimize(
    job: Annotated[Path, typer.Argument(metavar="JOB.yaml", help="The model, its data, the device and the budgets.")],
    device: Annotated[
        list[str] | None,
        typer.Option(metavar="PROFILE", help="In place of the job's device. Repeat it for a run on each."),
    ] = None,
    ssh: Ssh = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The run's folder. Unless given, one in ./runs named after the job."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Prune, distil and quantize until the budgets hold on the device. The same command resumes."""
    started: float | None = time.monotonic()
    from boardfit import devices
    from boardfit.cli import terminal
    from boardfit.spec import events, settings
    from boardfit.spec.job import Job
    from boardfit.spec.profile import Profile

    # A slip in the job or a profile is reported before PyTorch takes its seconds to load.
    settings.load(Job, job)
    profiles = [devices.load_profile(each, ssh=ssh) for each in device or ()]
    names = [profile.name for profile in profiles]
    if len(set(names)) < len(names):
        raise typer.BadParameter("Two devices have the same name, so their runs would share a folder.")

    from boardfit import search
    from boardfit.cli import run_view
    from boardfit.training.team import joined

    each_run: list[Profile | None] = [*profiles] if profiles else [None]
    if not joined().leads:
        # The first rank speaks for the run. torchrun would end it early if another exited with its verdict.
        for profile in each_run:
            search.optimize(job, device=profile, ssh=ssh)
        return

    results = []
    for profile in each_run:
        folder = out / profile.name if out and profile and len(profiles) > 1 else out
        with terminal.showing_events(), events.listening(run_view.show_iteration):
            command = shlex.join(["boardfit", *sys.argv[1:]])
            try:
                result = search.optimize(job, device=profile, ssh=ssh, out=folder, command=command, started=started)
            except KeyboardInterrupt:
                events.emit(events.Notice("Interrupted. The work so far is saved, and the same command resumes it."))
                raise
        results.append(result)
        started = None
        if not as_json:
            run_view.show_result(result)
    if as_json:
        documents = [result.to_json() for result in results]
        terminal.show_json(documents if len(documents) > 1 else documents[0])
    raise typer.Exit(0 if all(result.met for result in results) else 1)
