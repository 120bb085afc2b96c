import zipfile

import pytest

from boardfit.devices import load_profile
from boardfit.devices.endpoint import Refused
from boardfit.devices.ssh.wheels import EVERYTHING, fetched, requirements
from boardfit_agent.launcher.packages import Platform

ARM = Platform("3.10.12", "aarch64", "2.35")
PLAIN = {"onnxruntime": "onnxruntime-1.23.0-cp310-cp310-manylinux_2_28_aarch64.whl"}
GPU = {"onnxruntime": "onnxruntime_gpu-1.23.0-cp310-cp310-linux_aarch64.whl"}


@pytest.mark.parametrize(
    ("profile", "lacking", "carried", "wanted"),
    [
        ("cpu", ["numpy", "onnxruntime", "rknnlite", "psutil"], {}, ["numpy", "onnxruntime"]),
        ("cpu", ["onnxruntime"], PLAIN, []),
        ("cpu", ["onnxruntime"], GPU, []),
        ("intel-openvino", ["onnxruntime"], PLAIN, ["onnxruntime-openvino"]),
        ("jetson-orin", ["grpc", "onnxruntime", "rknnlite"], {}, ["grpcio>=1.48"]),
        ("jetson-orin", ["numpy", "rknnlite"], {}, ["numpy<2"]),
        ("rk3588", ["onnxruntime", "rknnlite", "psutil"], {}, ["rknn-toolkit-lite2", "psutil"]),
        ("rk3588-cpu", ["numpy", "onnxruntime"], {}, ["numpy<2", "onnxruntime"]),
    ],
)
def test_only_what_the_profile_needs_and_the_board_lacks_is_wanted(profile, lacking, carried, wanted):
    assert requirements(load_profile(profile), ARM, lacking, carried) == wanted


def test_a_gpu_build_comes_only_from_the_users_folder(tmp_path):
    jetson = load_profile("jetson-orin")
    assert not any("onnxruntime" in wanted for wanted in requirements(jetson, ARM, EVERYTHING, {}, tmp_path))
    (tmp_path / GPU["onnxruntime"]).touch()
    assert "onnxruntime-gpu" in requirements(jetson, ARM, EVERYTHING, {}, tmp_path)


def test_the_newest_wheel_that_the_board_can_load_is_taken_and_never_a_source_archive(tmp_path, monkeypatch):
    monkeypatch.delenv("PIP_FIND_LINKS", raising=False)
    folder = tmp_path / "my wheels"
    folder.mkdir()
    tags = ["cp310-cp310-manylinux2014_aarch64", "cp310-cp310-manylinux_2_28_aarch64"]
    tags += ["cp310-cp310-manylinux_2_39_aarch64", "cp311-cp311-linux_aarch64", "cp310-cp310-linux_x86_64"]
    for version, tag in enumerate(tags, 1):
        with zipfile.ZipFile(folder / f"grpcio-{version}-{tag}.whl", "w") as wheel:
            wheel.writestr(f"grpcio-{version}.dist-info/METADATA", f"Name: grpcio\nVersion: {version}\n")
            wheel.writestr(f"grpcio-{version}.dist-info/WHEEL", "Wheel-Version: 1.0\n")
    (folder / "grpcio-9.tar.gz").touch()

    with fetched(["grpcio"], ARM, folder) as files:
        assert [file.name for file in files] == [f"grpcio-2-{tags[1]}.whl"]
    with pytest.raises(Refused, match=r"(?s)grpcio>=9.*--wheels"), fetched(["grpcio>=9"], ARM, folder):
        pass
