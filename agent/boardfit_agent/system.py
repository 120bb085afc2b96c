"""Readings from /proc and /sys. Any of them may be absent, forbidden or fail, and then gives nothing."""

from __future__ import annotations

import os
import re
import resource
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path("/")


def read(path: Path | str) -> str:
    try:
        return Path(path).read_bytes().decode(errors="replace").strip("\0\n ")
    # A sensor that is powered down answers EAGAIN, which Python's reader turns into None.
    except (OSError, AttributeError, TypeError):
        return ""


def number(path: Path | str) -> float | None:
    text = read(path)
    return float(text) if re.fullmatch(r"-?\d+", text) else None


def field(text: str, name: str) -> str:
    """The value of the first `name: value` line."""
    found = re.search(rf"^{re.escape(name)}[ \t]*:[ \t]*(.*)$", text, re.MULTILINE)
    return found.group(1).strip() if found else ""


def kilobytes(text: str, name: str) -> int:
    """A `name: 123 kB` line, in bytes."""
    return int((field(text, name) or "0").split()[0]) * 1024


def output_of(program: str, *arguments: str) -> str:
    # A login without a terminal often lacks the sbin folders.
    path = shutil.which(program) or shutil.which(program, path="/usr/sbin:/sbin")
    if not path:
        return ""
    try:
        done = subprocess.run([path, *arguments], stdin=subprocess.DEVNULL, capture_output=True, timeout=5)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return "" if done.returncode else done.stdout.decode(errors="replace").strip()


def resident_bytes(pid: int) -> int:
    return kilobytes(read(f"/proc/{pid}/status"), "VmRSS")


def peak_resident_bytes() -> int:
    # Linux's ru_maxrss starts at the parent's size, and cannot be reset.
    peak = kilobytes(read("/proc/self/status"), "VmHWM")
    return peak or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def tell_kernel(path: str, value: str) -> None:
    try:
        Path(path).write_text(value)
    except OSError:
        return


def out_of_memory_kills() -> int:
    found = re.search(r"^oom_kill (\d+)", read("/proc/vmstat"), re.MULTILINE)
    return int(found.group(1)) if found else 0


def waits_s() -> dict[str, float]:
    """For each of this process's threads, how long it has been ready to run without a core."""
    rows = {task.name: read(task / "schedstat").split() for task in Path("/proc/self/task").glob("*")}
    return {task: int(row[1]) / 1e9 for task, row in rows.items() if len(row) > 1}


@dataclass(frozen=True)
class CpuTicks:
    """The machine's clock ticks so far, by who had them."""

    total: int = 0
    stolen: int = 0
    others: int = 0

    @classmethod
    def now(cls, workers: list[int]) -> CpuTicks:
        ticks = [int(value) for value in read("/proc/stat").partition("\n")[0].split()[1:9]]
        if len(ticks) < 8:
            return cls()
        # The fields after the command's name, which may itself hold spaces; 11 and 12 are user and system time.
        rows = [read(f"/proc/{pid}/stat").rpartition(")")[2].split() for pid in [os.getpid(), *workers]]
        ours = sum(int(value) for row in rows for value in row[11:13])
        return cls(total=sum(ticks), stolen=ticks[7], others=sum(ticks[:3]) - ours)
