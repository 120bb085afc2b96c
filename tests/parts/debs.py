"""Debian packages unpacked into a folder. It needs no root, and leaves the machine's own packages as they are."""

import os
import subprocess
import tempfile
from pathlib import Path


def unpack(folder, packages, architecture=None):
    """Unpack `packages` with what they need and this machine lacks, which for another architecture is everything."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        state = Path(scratch)
        for name in ("lists/partial", "archives/partial", "no-sources"):
            (state / name).mkdir(parents=True)
        settings = {
            "Dir::State::lists": state / "lists",
            "Dir::Cache": state,
            "Debug::NoLocking": "true",
            "Acquire::Languages": "none",
        }
        if architecture:
            (state / "status").touch()
            settings |= {
                "APT::Architecture": architecture,
                "APT::Architectures": architecture,
                "Dir::State::status": state / "status",
            }
            # Ubuntu serves arm64 from another mirror than amd64.
            if sources := os.environ.get("BOARDFIT_ARM64_SOURCES"):
                settings |= {"Dir::Etc::sourcelist": sources, "Dir::Etc::sourceparts": state / "no-sources"}
        apt = ["apt-get", "-qq", *(f"-o{key}={value}" for key, value in settings.items())]
        # One source that is out of reach fails the update, though the others may hold all that is wanted.
        update = subprocess.run([*apt, "update"], capture_output=True, text=True)
        fetch = [*apt, "install", "--download-only", "--reinstall", "--no-install-recommends", *packages]
        fetched = subprocess.run(fetch, capture_output=True, text=True)
        if fetched.returncode != 0:
            hint = "On Ubuntu, point BOARDFIT_ARM64_SOURCES at a .list file with an arm64 mirror." * bool(architecture)
            raise RuntimeError(f"apt could not fetch {', '.join(packages)}.\n{update.stderr}{fetched.stderr}{hint}")
        for archive in (state / "archives").glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", archive, folder], check=True)
    if architecture and not (folder / "lib").exists():
        (folder / "lib").symlink_to("usr/lib")
    for link in folder.rglob("*"):
        if link.is_symlink() and (target := link.readlink()).is_absolute():
            link.unlink()
            link.symlink_to(os.path.relpath(folder / target.relative_to("/"), link.parent))
