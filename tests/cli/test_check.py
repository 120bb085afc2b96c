import json
import socket
from xml.etree import ElementTree

import pytest

from tests.checking import networks


@pytest.fixture
def folder(tmp_path):
    networks.convolutions(tmp_path / "modèle 1.onnx")
    return tmp_path


def test_a_clean_model_exits_0_with_benchs_fields_in_one_json_document(cli, folder):
    done = cli("check", "modèle 1.onnx", "--device", "cpu", "--size-mb", 1, "--json", cwd=folder)
    result = json.loads(done.stdout)
    assert (done.returncode, result["passed"], result["fallback"]["verdict"]) == (0, True, "none")
    assert result["provider"]["active"] == "CPUExecutionProvider"
    assert result["size_bytes"] == (folder / "modèle 1.onnx").stat().st_size
    assert [finding["rule"] for finding in result["findings"]] == ["placement", "outputs", "size_mb"]


def test_a_suite_reports_a_missing_provider_beside_a_dead_board(cli, folder):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        (folder / "token").write_text("secret")
        address = f"127.0.0.1:{unanswered.getsockname()[1]}"
        (folder / "dead.yaml").write_text(f"address: {address}\ntoken_file: token\nreconnect_seconds: 0")
        (folder / "suite.yaml").write_text("devices: [dead.yaml, cuda]\nmodels: [modèle 1.onnx]", encoding="utf-8")
        done = cli("check", "suite.yaml", "--junit", "out/check.xml", "--markdown", "out/check.md", cwd=folder)
    assert done.returncode == 1
    assert "CUDAExecutionProvider did not load" in done.stdout
    assert "1 failed, 1 could not be checked" in done.stdout
    junit = ElementTree.parse(folder / "out/check.xml").getroot()
    assert (junit.get("failures"), junit.get("errors")) == ("1", "1")
    assert "FELL BACK from CUDA" in (folder / "out/check.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["modèle 1.onnx", "--save-baseline", "modèle 1.onnx"], "is not a baseline"),
        (["suite.yaml", "--fps", "30"], "Put those settings in the file"),
    ],
)
def test_bad_input_exits_2(cli, folder, arguments, said):
    done = cli("check", *arguments, cwd=folder)
    assert (done.returncode, said in done.stderr) == (2, True)
