"""The bundle: the agent, its launcher and a board's wheels, as one file that Python runs."""

import io
import json
import re
import zipfile
from collections.abc import Collection, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import IO

from boardfit.devices.ssh import wheels
from boardfit.spec.files import atomic
from boardfit.spec.profile import Profile
from boardfit_agent.launcher.installation import AGENT, FORMAT, MANIFEST, WHEELS
from boardfit_agent.launcher.packages import Platform, listed, this_platform
from boardfit_core import archive
from boardfit_core.errors import InputError

# Ubuntu 20.04, Debian 11 and JetPack 5.
_USUAL_GLIBC = "2.31"

# Any Python must be able to read this much, if only to say that it is too old.
_MAIN = """\
import os
import sys

if sys.version_info < (3, 8):
    sys.exit("The boardfit agent needs Python 3.8 or later. This is Python %d.%d." % sys.version_info[:2])

from boardfit_agent.launcher.commands import main

sys.exit(main(os.path.dirname(__file__)))
"""


def pack(file: IO[bytes], wheel_files: Sequence[Path] = (), platform: Platform | None = None) -> None:
    manifest = {
        "format": FORMAT,
        "build": archive.build(),
        "platform": platform and asdict(platform),
        "wheels": [wheel.name for wheel in wheel_files],
    }
    file.write(b"#!/usr/bin/env python3\n")
    with (
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as bundle,
        zipfile.ZipFile(io.BytesIO(archive.contents())) as agent,
    ):
        bundle.writestr("__main__.py", _MAIN)
        bundle.writestr(MANIFEST, json.dumps(manifest))
        bundle.writestr(AGENT, archive.contents())
        for name in agent.namelist():
            if name.endswith(("/__init__.py", "/errors.py")) or "/launcher/" in name:
                bundle.writestr(name, agent.read(name))
        for wheel in wheel_files:
            bundle.write(wheel, WHEELS + wheel.name, zipfile.ZIP_STORED)


def stated_platform(profile: Profile, python: str | None, machine: str | None, glibc: str | None) -> Platform:
    """The platform of a board that cannot be asked. With nothing stated and no board's profile, it is this one."""
    here = this_platform()
    if not (python or machine or glibc or profile.expects):
        return here
    if not re.fullmatch(r"3\.([89]|[1-9]\d)(\.\d+)?", python or ""):
        raise InputError(
            f"`--python-version` is {python}, not 3.8 or later." if python else "The board's Python is not known.",
            remedy="Give `--python-version` what `python3 -V` prints on the board, such as 3.10, or give `--ssh`.",
        )
    if not re.fullmatch(r"2\.\d\d?", glibc or _USUAL_GLIBC):
        raise InputError(f"`--glibc` is {glibc}.", remedy="Give what `ldd --version` prints there, such as 2.35.")
    machine = machine or ("aarch64" if profile.expects else here.machine)
    return Platform(str(python), {"arm64": "aarch64", "amd64": "x86_64"}.get(machine, machine), glibc or _USUAL_GLIBC)


def write_bundle(
    path: Path,
    profile: Profile,
    platform: Platform,
    *,
    lacking: Collection[str] = wheels.EVERYTHING,
    wheel_folder: Path | None = None,
) -> str:
    """Write a bundle, and say which wheels it holds. The board unpacks only those that it lacks."""
    wanted = wheels.requirements(profile, platform, lacking, {}, wheel_folder)
    with wheels.fetched(wanted, platform, wheel_folder) as files, atomic(path) as scratch:
        with scratch.open("wb") as file:
            pack(file, files, platform)
        scratch.chmod(0o755)
        return listed(wheel.name for wheel in files)
