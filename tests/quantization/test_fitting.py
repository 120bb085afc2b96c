import json

import numpy as np
import pytest
from PIL import Image

from tests.quantization import nets

MEAN, STD = 0.5, 0.1


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("quantize")
    (folder / "site photos").mkdir()
    for index, pixels in enumerate((255 * (STD * nets.images(20)[0][0] + MEAN)).clip(0, 255).astype(np.uint8)):
        Image.fromarray(pixels.transpose(1, 2, 0)).save(folder / "site photos" / f"{index}.png")
    nets.resnet(folder / "float.onnx")
    return folder


def test_quantize_calibrates_on_a_folder_and_times_both_files_on_the_device(cli, folder):
    scaling = "--mean", MEAN, "--std", STD
    done = cli(
        "quantize", "float.onnx", "--calibration", "site photos", *scaling, "-o", "int8.onnx", "--json", cwd=folder
    )
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert (result["plan"]["images"], result["int8_share"]) == (20, 1)
    assert (result["before"]["precision"], result["after"]["precision"]) == ("fp32", "int8")
    assert result["after"]["size_bytes"] == (folder / "int8.onnx").stat().st_size
    assert nets.error(folder / "float.onnx", folder / "int8.onnx") < 0.05


def test_an_rk3588_needs_no_board_and_the_table_names_each_layer(cli, folder):
    options = "--calibration", "site photos", "--keep-float", "last", "--device", "rk3588", "--min-signal-db", 70
    done = cli("quantize", "float.onnx", *options, "-o", "rk.onnx", cwd=folder)
    assert done.returncode == 0, done.stderr
    assert "block.conv2" in done.stdout
    assert "fp32 (named in keep_float)" in done.stdout
    assert "nothing will be timed" in done.stderr
    assert "short of 70 dB" in done.stderr


def test_the_model_is_never_overwritten(cli, folder):
    before = (folder / "float.onnx").read_bytes()
    done = cli("quantize", "float.onnx", "--calibration", "site photos", "-d", "rk3588", "-o", "float.onnx", cwd=folder)
    assert (done.returncode, (folder / "float.onnx").read_bytes()) == (2, before)
    assert "is the model itself" in done.stderr
