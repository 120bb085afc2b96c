"""A bundle's command line, for a person at the board and for the host at the other end of SSH."""

from __future__ import annotations

import argparse
import json
import sys
import zipfile
from dataclasses import asdict
from pathlib import Path

from boardfit_agent.launcher.installation import Installation
from boardfit_agent.launcher.status import Status
from boardfit_core.errors import BoardfitError, DeviceError

REPLY = "boardfit-reply "
"""Begins the line meant for the host, among whatever the login shell prints."""

_VERBS = """\
install  unpack the agent, and the wheels this interpreter lacks, into ~/.boardfit
start    install, then run the agent in the background
serve    install, then run it in the foreground; further options go to the agent
stop     stop it
status   say what is installed and running
"""


def _perform(bundle: str, verb: str, force: bool, agent_options: list[str]) -> Status:
    home = Path.home() / ".boardfit"
    try:
        with zipfile.ZipFile(bundle) as archive:
            installation = Installation(home, archive)
            with installation.locked():
                if verb == "serve":
                    installation.serve(agent_options)
                elif verb == "install":
                    installation.install()
                elif verb == "start":
                    installation.start()
                elif verb == "stop":
                    installation.stop(force=force)
                return installation.status()
    except zipfile.BadZipFile as error:
        raise DeviceError("The bundle is damaged.", cause=str(error), remedy="Make or copy it again.") from error
    except OSError as error:
        raise DeviceError(
            f"The agent's folder {home} cannot be used.",
            cause=str(error),
            remedy="Check that the board's disk has room, and that this account may write there.",
        ) from error


def main(bundle: str) -> int:
    parser = argparse.ArgumentParser(
        description="The boardfit agent.", epilog=_VERBS, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("verb", choices=[line.split()[0] for line in _VERBS.splitlines()])
    parser.add_argument("--force", action="store_true", help="stop an agent even if it is in use")
    parser.add_argument("--reply", action="store_true", help=argparse.SUPPRESS)
    options, agent_options = parser.parse_known_args()
    if agent_options and options.verb != "serve":
        parser.error(f"only `serve` takes {agent_options[0]}")
    try:
        status = _perform(bundle, options.verb, options.force, agent_options)
    except BoardfitError as error:
        if options.reply:
            sys.stdout.write(f"\n{REPLY}{json.dumps({'error': vars(error)})}\n")
        else:
            sys.stderr.write(f"error: {error}\n")
        return 3
    sys.stdout.write(f"\n{REPLY}{json.dumps(asdict(status))}\n" if options.reply else f"{status}\n")
    return 0
