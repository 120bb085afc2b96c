"""`boardfit doctor`."""

from typing import TYPE_CHECKING

import typer

from boardfit.cli import options

if TYPE_CHECKING:
    from boardfit.devices.diagnosis import Diagnosis


def doctor(device: options.Devices = None, ssh: options.Ssh = None, as_json: options.Json = False) -> None:
    """Say what a device is, which runtimes really load on it, and why the others do not.

    Exits 3 if the profile cannot be used there.
    """
    from boardfit.cli import terminal
    from boardfit.devices import load_profile
    from boardfit.devices.diagnosis import diagnose

    profiles = [load_profile(name, ssh) for name in device or ["cpu"]]
    with terminal.showing_events():
        diagnoses = [diagnose(profile) for profile in profiles]
    if as_json:
        documents = [diagnosis.model_dump(mode="json") for diagnosis in diagnoses]
        terminal.show_json(documents if len(documents) > 1 else documents[0])
    else:
        for diagnosis in diagnoses:
            _show(diagnosis)
    if not all(diagnosis.usable for diagnosis in diagnoses):
        raise typer.Exit(3)


def _show(diagnosis: "Diagnosis") -> None:
    from boardfit.cli import terminal

    terminal.show(diagnosis.profile, "bold")
    for finding in diagnosis.findings:
        style = {"ok": "", "note": "", "warning": "yellow", "problem": "red"}[finding.state]
        terminal.show(f"  {finding.state:8} {finding.fact}", style)
        for line in (*finding.cause.splitlines(), *finding.remedy.splitlines()):
            terminal.show(f"{'':13}{line}")
    terminal.show(f"{diagnosis.profile} {'is ready' if diagnosis.usable else 'cannot be used as it is'}.")
