"""Temperatures, clocks, power and throttling. Sensors are found by name, since their numbers change between boots."""

from __future__ import annotations

import re
from pathlib import Path

from boardfit_agent.system import ROOT, field, number, output_of, read
from boardfit_core import wire

# A Jetson reports -256 C for a zone that is powered down.
_OFFLINE_C = -100
# Cooling devices that slow something down, unlike a fan.
_SLOWING = re.compile(r"cpufreq|devfreq|processor|powerclamp|balanced|throttle", re.IGNORECASE)
# The bits of the Raspberry Pi firmware's `get_throttled` that describe the present.
_PI_FLAGS = {0x1: "under-voltage", 0x2: "capped clock", 0x4: "firmware throttling", 0x8: "soft temperature limit"}


def power_mode() -> str:
    """Slow, so it is read once per measurement."""
    return field(output_of("nvpmodel", "-q"), "NV Power Mode")


def conditions(root: Path = ROOT) -> wire.Conditions:
    return wire.Conditions(
        temperatures_c=_temperatures(root),
        clocks=_clocks(root),
        power_w=_power(root),
        load=_load(root),
        throttle_events=_throttle_events(root),
        throttling=_throttling(root),
    )


def _temperatures(root: Path) -> dict[str, float]:
    readings = {}
    for zone in sorted(root.glob("sys/class/thermal/thermal_zone*")):
        millidegrees = number(zone / "temp")
        if millidegrees is not None and millidegrees / 1000 > _OFFLINE_C:
            name = read(zone / "type")
            readings[f"{name} {zone.name}" if name in readings else name] = millidegrees / 1000
    return readings


def _clocks(root: Path) -> dict[str, wire.Clock]:
    def clock(folder: Path, prefix: str, per_mhz: float) -> wire.Clock:
        now, limit = ((number(folder / f"{prefix}{name}_freq") or 0) / per_mhz for name in ("cur", "max"))
        return wire.Clock(mhz=now, limit_mhz=limit, governor=read(folder / f"{prefix}governor"))

    policies = root.glob("sys/devices/system/cpu/cpufreq/policy*")
    clocks = {policy.name.replace("policy", "cpu"): clock(policy, "scaling_", 1e3) for policy in policies}
    clocks.update({device.name: clock(device, "", 1e6) for device in root.glob("sys/class/devfreq/*")})
    return {name: reading for name, reading in clocks.items() if reading.mhz}


def _monitors(root: Path, name: str) -> list[Path]:
    return [monitor for monitor in sorted(root.glob("sys/class/hwmon/hwmon*")) if read(monitor / "name") == name]


def _power(root: Path) -> dict[str, float]:
    readings = {}
    for monitor in _monitors(root, "ina3221"):
        for channel in (1, 2, 3):
            label = read(monitor / f"in{channel}_label")
            millivolts, milliamps = number(monitor / f"in{channel}_input"), number(monitor / f"curr{channel}_input")
            if label not in ("", "NC") and millivolts is not None and milliamps is not None:
                readings[label] = millivolts * milliamps / 1e6
    return readings


def _load(root: Path) -> dict[str, float]:
    per_mille = {device.name: number(device / "device/load") for device in root.glob("sys/class/devfreq/*")}
    loads = {name: value / 1000 for name, value in per_mille.items() if value is not None}
    npu_cores = re.findall(r"Core(\d+):\s*(\d+)%", read(root / "sys/kernel/debug/rknpu/load"))
    return {**loads, **{f"npu{core}": int(percent) / 100 for core, percent in npu_cores}}


def _throttle_events(root: Path) -> dict[str, int]:
    over_current = [path for monitor in _monitors(root, "soctherm_oc") for path in monitor.glob("oc*_event_cnt")]
    overheated = list(root.glob("sys/devices/system/cpu/cpu[0-9]*/thermal_throttle/core_throttle_count"))
    counters = {"over-current": over_current, "CPU overheating": overheated}
    return {name: int(sum(number(path) or 0 for path in paths)) for name, paths in counters.items() if paths}


def _throttling(root: Path) -> list[str]:
    coolers = sorted(root.glob("sys/class/thermal/cooling_device*"))
    active = [read(cooler / "type") for cooler in coolers if (number(cooler / "cur_state") or 0) > 0]
    reasons = [f"cooling by {name}" for name in dict.fromkeys(active) if _SLOWING.search(name)]
    for path in root.glob("sys/devices/platform/soc*/*firmware/get_throttled"):
        text = read(path)
        flags = int(text, 16) if re.fullmatch(r"(0x)?[0-9a-f]+", text) else 0
        reasons += [reason for bit, reason in _PI_FLAGS.items() if flags & bit]
    if any(number(monitor / "in0_lcrit_alarm") for monitor in _monitors(root, "rpi_volt")):
        reasons.append(_PI_FLAGS[0x1])
    return list(dict.fromkeys(reasons))
