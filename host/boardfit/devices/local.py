"""An agent on this machine, which lives only as long as the process that started it."""

import json
import os
import secrets
import select
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from boardfit.devices.endpoint import Endpoint, Refused
from boardfit.spec.files import atomic, cache_folder
from boardfit.spec.profile import Profile
from boardfit_core import archive
from boardfit_core.errors import InputError

_START_S = 120
_STOP_S = 5


@contextmanager
def endpoint(profile: Profile) -> Iterator[Endpoint]:
    try:
        home = cache_folder("agent").absolute()
        log = tempfile.TemporaryFile(dir=home)  # noqa: SIM115
    except OSError as error:
        raise InputError(
            "The agent's folder could not be written.",
            cause=f"{error.filename}: {error.strerror}",
            remedy="Free some space, or set BOARDFIT_CACHE to another folder.",
        ) from error
    command = [profile.python, _archive(home)] if profile.python else [sys.executable, "-P", "-m", "boardfit_agent"]
    token = secrets.token_urlsafe(32)
    with log:
        try:
            process = subprocess.Popen(
                [*command, "--home", str(home), "--owner", str(os.getpid())],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
            )
        except OSError as error:
            raise InputError(
                f"The interpreter {command[0]} could not be run.",
                cause=error.strerror or "",
                remedy=f"Set `python` in the profile {profile.name} to an environment's bin/python.",
            ) from error
        with process:
            try:
                port = _port(process, token)
                if port is None:
                    log.seek(0)
                    raise Refused(
                        f"The agent did not start under {command[0]}.",
                        cause="\n".join(log.read().decode(errors="replace").strip().splitlines()[-5:]),
                        remedy="It needs Python 3.8 or later with grpcio, protobuf, numpy and the runtime.",
                    )
                yield Endpoint(f"127.0.0.1:{port}", token)
            finally:
                process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_STOP_S)
                process.kill()


def _port(process: subprocess.Popen[bytes], token: str) -> int | None:
    assert process.stdin and process.stdout
    with suppress(BrokenPipeError):
        process.stdin.write(f"{token}\n".encode())
    # An environment's start-up hooks may print first.
    while select.select([process.stdout], [], [], _START_S)[0] and (line := process.stdout.readline()):
        if line.startswith(b'{"port"'):
            return json.loads(line)["port"]
    return None


def _archive(home: Path) -> str:
    path = home / f"agent-{archive.build()}.zip"
    if not path.exists():
        with atomic(path) as scratch:
            scratch.write_bytes(archive.contents())
    return str(path)
