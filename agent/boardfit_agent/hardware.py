"""What the device is, and which system software it runs."""

from __future__ import annotations

import os
import platform
import re
from pathlib import Path

from boardfit_agent.system import ROOT, field, kilobytes, number, output_of, read
from boardfit_core import wire

# Arm's /proc/cpuinfo gives a part number where x86's gives a name.
_ARM_PARTS = {
    "0xd03": "Cortex-A53",
    "0xd05": "Cortex-A55",
    "0xd07": "Cortex-A57",
    "0xd08": "Cortex-A72",
    "0xd0b": "Cortex-A76",
    "0xd42": "Cortex-A78AE",
    "0x004": "Carmel",
}
_USEFUL_FEATURE = re.compile(r"avx|amx|fma$|f16c|sse4|asimd|i8mm|bf16|sve2?$|sme2?$|fphp|neon")
_BIG_SHARE = 0.8


def describe(root: Path = ROOT) -> wire.Hardware:
    cpuinfo = read(root / "proc/cpuinfo")
    cores = usable_cores()
    return wire.Hardware(
        hostname=platform.node(),
        board=read(root / "proc/device-tree/model") or read(root / "sys/class/dmi/id/product_name"),
        compatible=filter(None, read(root / "proc/device-tree/compatible").split("\0")),
        architecture=platform.machine(),
        cpu=_cpu_name(cpuinfo),
        cpu_features=_cpu_features(cpuinfo),
        # Not only those online: a Jetson's power modes switch cores off.
        cpu_count=len(list(root.glob("sys/devices/system/cpu/cpu[0-9]*"))) or os.cpu_count() or 1,
        usable_cores=cores,
        big_cores=big_cores(cores, root),
        cpu_quota=cpu_quota(root),
        memory_bytes=kilobytes(read(root / "proc/meminfo"), "MemTotal"),
        gpu=", ".join(
            field(read(path), "Model") for path in sorted(root.glob("proc/driver/nvidia/gpus/*/information"))
        ),
    )


def versions(root: Path = ROOT) -> dict[str, str]:
    system = re.search(r'^PRETTY_NAME="?([^"\n]*)', read(root / "etc/os-release"), re.MULTILINE)
    l4t = re.search(r"R(\d+) \(release\), REVISION: ([\d.]+)", read(root / "etc/nv_tegra_release"))
    nvidia = re.search(r" (\d+\.\d+[\d.]*) ", read(root / "proc/driver/nvidia/version"))
    found = {
        "os": system.group(1) if system else platform.system(),
        "kernel": platform.release(),
        "python": platform.python_version(),
        "l4t": ".".join(l4t.groups()) if l4t else "",
        "nvidia_driver": nvidia.group(1) if nvidia else "",
    }
    return {name: version for name, version in found.items() if version}


def usable_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else list(range(os.cpu_count() or 1))


def big_cores(cores: list[int], root: Path = ROOT) -> list[int]:
    """The fastest kind among `cores`; all of them where they are alike."""
    for measure in ("cpu_capacity", "cpufreq/cpuinfo_max_freq"):
        speeds = {core: number(root / f"sys/devices/system/cpu/cpu{core}" / measure) or 0 for core in cores}
        big = [core for core in cores if speeds[core] >= _BIG_SHARE * max(speeds.values())]
        if big != cores:
            return big
    return cores


def cpu_quota(root: Path = ROOT) -> float:
    """The tightest quota, in cores, on this process's control group or those above it; zero if there is none."""
    groups = root / "sys/fs/cgroup"
    own = re.search(r"^0::/(.*)$", read(root / "proc/self/cgroup"), re.MULTILINE)
    path = Path(own.group(1) if own else "")
    pairs = [read(groups / folder / "cpu.max").split() for folder in (path, *path.parents)]
    pairs.append([read(groups / "cpu/cpu.cfs_quota_us"), read(groups / "cpu/cpu.cfs_period_us")])
    return min((int(pair[0]) / int(pair[1]) for pair in pairs if pair and pair[0].isdigit()), default=0)


def _cpu_name(cpuinfo: str) -> str:
    parts = dict.fromkeys(re.findall(r"^CPU part\s*: (\S+)", cpuinfo, re.MULTILINE))
    arm = " + ".join(_ARM_PARTS.get(part, f"Arm part {part}") for part in parts)
    return arm or field(cpuinfo, "model name") or output_of("sysctl", "-n", "machdep.cpu.brand_string")


def _cpu_features(cpuinfo: str) -> list[str]:
    """Those that bear on inference, and that every core has."""
    cores = [set(line.split()) for line in re.findall(r"^(?:flags|Features)\s*: (.*)$", cpuinfo, re.MULTILINE)]
    return sorted(filter(_USEFUL_FEATURE.match, set.intersection(*cores))) if cores else []
