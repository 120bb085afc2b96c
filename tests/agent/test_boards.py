"""Hardware and sensors, read from trees laid out as the kernel's and the vendors' documents describe them."""

import sys

import pytest

from boardfit import DeviceError, devices
from boardfit.devices import load_profile, readings
from boardfit.devices.diagnosis import diagnose
from boardfit.devices.profiles import shipped, suits
from boardfit.report import bench_tables
from boardfit.spec import events
from boardfit.spec.device import Conditions, Hardware
from boardfit_agent import hardware, sensors, subjects
from boardfit_core import wire
from tests.agent.processes import BRIEF, Agent

CPUS = "sys/devices/system/cpu"
ORIN = {
    "proc/device-tree/model": "NVIDIA Jetson Orin Nano Developer Kit\0",
    "proc/device-tree/compatible": "nvidia,p3768-0000+p3767-0005\0nvidia,p3767-0005\0nvidia,tegra234\0",
    "etc/nv_tegra_release": "# R36 (release), REVISION: 4.3, GCID: 38968081, BOARD: generic, EABI: aarch64\n",
    "sys/class/thermal/thermal_zone0/type": "cpu-thermal\n",
    "sys/class/thermal/thermal_zone0/temp": "51500\n",
    "sys/class/thermal/thermal_zone1/type": "cv0-thermal\n",
    "sys/class/thermal/thermal_zone1/temp": "-256000\n",
    "sys/class/thermal/thermal_zone2/type": "cv1-thermal\n",
    "sys/class/thermal/thermal_zone2/temp/unreadable": "",
    "sys/class/thermal/cooling_device0/type": "pwm-fan\n",
    "sys/class/thermal/cooling_device0/cur_state": "2\n",
    "sys/class/thermal/cooling_device1/type": "devfreq-17000000.gpu\n",
    "sys/class/thermal/cooling_device1/cur_state": "0\n",
    "sys/class/devfreq/17000000.gpu/cur_freq": "306000000\n",
    "sys/class/devfreq/17000000.gpu/max_freq": "624750000\n",
    "sys/class/devfreq/17000000.gpu/governor": "nvhost_podgov\n",
    "sys/class/devfreq/17000000.gpu/device/load": "875\n",
    "sys/class/hwmon/hwmon4/name": "ina3221\n",
    "sys/class/hwmon/hwmon4/in1_label": "VDD_IN\n",
    "sys/class/hwmon/hwmon4/in1_input": "5000\n",
    "sys/class/hwmon/hwmon4/curr1_input": "1480\n",
    "sys/class/hwmon/hwmon1/name": "soctherm_oc\n",
    "sys/class/hwmon/hwmon1/oc3_event_cnt": "7\n",
}
RK3588 = {
    "proc/device-tree/compatible": "radxa,rock-5a\0rockchip,rk3588s\0",
    "proc/cpuinfo": "".join(
        f"processor\t: {index}\nFeatures\t: fp asimd asimddp crc32\nCPU part\t: {part}\n\n"
        for index, part in enumerate(["0xd05"] * 4 + ["0xd0b"] * 4)
    ),
    **{f"{CPUS}/cpu{index}/cpu_capacity": "414" if index < 4 else "1024" for index in range(8)},
    f"{CPUS}/cpufreq/policy4/scaling_cur_freq": "2256000\n",
    f"{CPUS}/cpufreq/policy4/scaling_max_freq": "2352000\n",
    f"{CPUS}/cpufreq/policy4/scaling_governor": "ondemand\n",
    "sys/kernel/debug/rknpu/load": "NPU load:  Core0: 45%, Core1:  0%, Core2:  0%,\n",
}
PI = {"proc/device-tree/compatible": "raspberrypi,5-model-b\0brcm,bcm2712\0"}


def laid_out(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def reading(root):
    return Conditions(**readings.plain(sensors.conditions(root)))


@pytest.mark.parametrize(
    ("files", "names"),
    [(ORIN, ["jetson-orin"]), (RK3588, ["rk3588", "rk3588-cpu"]), (PI, ["raspberry-pi-5"]), ({}, [])],
)
def test_each_board_suits_its_own_profiles_and_no_other_boards(tmp_path, files, names):
    found = Hardware(**readings.plain(hardware.describe(laid_out(tmp_path, files))))
    assert [profile.name for profile in shipped() if profile.expects and suits(profile, found)] == names
    assert suits(load_profile("cpu"), found)


def test_a_jetsons_sensors_are_read_by_name_and_dead_ones_are_left_out(tmp_path):
    found = reading(laid_out(tmp_path, ORIN))

    assert found.temperatures_c == {"cpu-thermal": 51.5}
    assert found.clocks["17000000.gpu"].model_dump() == {"mhz": 306, "limit_mhz": 624.75, "governor": "nvhost_podgov"}
    assert (found.power_w, found.load, found.throttling) == ({"VDD_IN": 7.4}, {"17000000.gpu": 0.875}, ())
    assert hardware.versions(tmp_path)["l4t"] == "36.4.3"


@pytest.mark.parametrize(
    ("change", "reasons"),
    [
        ({"sys/class/devfreq/17000000.gpu/cur_freq": "114750000"}, []),
        ({"sys/class/thermal/cooling_device1/cur_state": "1"}, ["cooling by devfreq-17000000.gpu"]),
        ({"sys/class/hwmon/hwmon1/oc3_event_cnt": "9"}, ["over-current"]),
        (
            {"sys/class/devfreq/17000000.gpu/max_freq": "408000000"},
            ["the limit on 17000000.gpu fell from 625 to 408 MHz"],
        ),
        ({"sys/devices/platform/soc/soc:firmware/get_throttled": "50000"}, []),
        ({"sys/devices/platform/soc/soc:firmware/get_throttled": "50005"}, ["under-voltage", "firmware throttling"]),
    ],
)
def test_throttling_is_told_from_a_governor_at_work_and_from_past_events(tmp_path, change, reasons):
    before = reading(laid_out(tmp_path, ORIN))
    assert readings.throttling_in([before, reading(laid_out(tmp_path, change))]) == reasons


def test_an_rk3588_shows_its_two_kinds_of_core_and_its_npu(tmp_path):
    found = hardware.describe(laid_out(tmp_path, RK3588))

    assert (found.cpu, found.cpu_count, found.cpu_features) == ("Cortex-A55 + Cortex-A76", 8, ["asimd", "asimddp"])
    assert hardware.big_cores(list(range(8)), tmp_path) == [4, 5, 6, 7]
    assert reading(tmp_path).load == {"npu0": 0.45, "npu1": 0, "npu2": 0}
    assert reading(tmp_path).clocks["cpu4"].mhz == 2256


@pytest.mark.parametrize(
    ("files", "quota"),
    [
        ({"sys/fs/cgroup/cpu.max": "max 100000"}, 0),
        ({"proc/self/cgroup": "0::/a/b\n", "sys/fs/cgroup/a/cpu.max": "150000 100000"}, 1.5),
        ({"sys/fs/cgroup/cpu/cpu.cfs_quota_us": "-1", "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000"}, 0),
        ({"sys/fs/cgroup/cpu/cpu.cfs_quota_us": "200000", "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000"}, 2),
    ],
)
def test_a_cpu_quota_is_found_in_either_kind_of_control_group(tmp_path, files, quota):
    assert hardware.cpu_quota(laid_out(tmp_path, files)) == quota


@pytest.mark.parametrize(
    ("asked", "quota", "threads", "cores"),
    [
        ({}, 0, 4, [4, 5, 6, 7]),
        ({}, 2.5, 2, [4, 5, 6, 7]),
        ({}, 0.5, 1, [4, 5, 6, 7]),
        ({"threads": 1}, 0, 1, [4, 5, 6, 7]),
        ({"threads": 8}, 0, 8, []),
        ({"cores": [0, 1]}, 0, 2, [0, 1]),
    ],
)
def test_threads_and_cores_are_settled_from_the_big_cores_and_the_quota(monkeypatch, asked, quota, threads, cores):
    monkeypatch.setattr(hardware, "usable_cores", lambda: list(range(8)))
    monkeypatch.setattr(hardware, "big_cores", lambda _: [4, 5, 6, 7])
    monkeypatch.setattr(hardware, "cpu_quota", lambda: quota)

    target = subjects.settled(wire.Target(**asked))

    assert (target.threads, target.cores) == (threads, cores)
    with pytest.raises(DeviceError, match="may use only"):
        subjects.settled(wire.Target(cores=[8]))


def test_a_hot_board_is_marked_and_is_measured_again_once_it_has_cooled(tmp_path, small):
    cooler, zone = "sys/class/thermal/cooling_device1/cur_state", "sys/class/thermal/thermal_zone0/temp"
    root = laid_out(tmp_path / "root", ORIN | {cooler: "3", zone: "97000"})
    on_the_tree = (
        f"import pathlib, runpy, boardfit_agent.system as system; system.ROOT = pathlib.Path({str(root)!r}); "
        "runpy.run_module('boardfit_agent', run_name='__main__')"
    )

    def cool(event):
        if getattr(event, "detail", "") == "97 C":
            laid_out(root, {cooler: "0", zone: "70000"})

    with Agent(tmp_path / "home", launcher=[sys.executable, "-c", on_the_tree]) as agent:
        profile = agent.profile(expects=load_profile("jetson-orin").expects)
        warnings = [finding.fact for finding in diagnose(profile).findings if finding.state == "warning"]
        with devices.connect(profile) as device, events.listening(cool):
            hot = device.measure(small, BRIEF)
            cooled = device.measure(small, BRIEF.model_copy(update={"repeats": 1}))

    assert "The device is throttled: cooling by devfreq-17000000.gpu." in warnings
    assert (hot.throttled, cooled.throttled) == (True, False)
    assert hot.device.software["governor 17000000.gpu"] == "nvhost_podgov"
    assert bench_tables.row("small", hot)[3].endswith("(!)")
    assert bench_tables.soak_rows(hot)[-1][3:] == ["97", "100%", "7.40", "cooling by devfreq-17000000.gpu"]
    assert "the hottest sensor went from 70 to 70 C; VDD_IN drew 7.4 W" in list(bench_tables.details(cooled))[-1]
