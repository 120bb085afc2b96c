"""A run that is killed, is interrupted, or loses its device or its disk, with real processes."""

import json
import signal
import subprocess
import sys
import time

import psutil
import pytest

import boardfit
from boardfit.spec.files import sha256
from tests.agent.processes import Agent
from tests.search.tiny import job, write_job


def stop_after(step, file, folder, fault):
    """Start the command, and cause `fault` once `step` is in its journal. Gives its exit code, output and children."""
    command = [sys.executable, "-m", "boardfit.cli", "optimize", file, "--out", folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as host:
        journal = folder / "journal.json"
        while not (journal.exists() and step in json.loads(journal.read_text())["steps"]):
            assert host.poll() is None, host.stdout.read()
            time.sleep(0.02)
        children = psutil.Process(host.pid).children(recursive=True)
        fault(psutil.Process(host.pid))
        output = host.communicate(timeout=60)[0]
    return host.returncode, output, children


def assert_all_end(processes):
    assert processes
    for _ in range(600):
        try:
            if not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in processes):
                return
        except psutil.NoSuchProcess:
            continue
        time.sleep(0.05)
    pytest.fail("The agent or its worker outlived the host.")


def test_an_interrupted_then_killed_run_resumes_and_repeats_no_training(project, tmp_path):
    file, folder = write_job(tmp_path / "job.yaml", job(project, {"size_mb": 0.06})), tmp_path / "run"

    code, output, children = stop_after("original", file, folder, lambda host: host.send_signal(signal.SIGINT))
    assert code == 130
    assert "Traceback" not in output
    assert "same command" in output
    assert_all_end(children)

    _, output, children = stop_after("distilled", file, folder, psutil.Process.kill)
    assert "Resuming" in output
    assert_all_end(children)
    trained = folder / "candidates/distilled.safetensors"
    written = trained.stat().st_mtime_ns

    result = boardfit.optimize(file, out=folder)
    assert result.met
    assert trained.stat().st_mtime_ns == written
    assert sha256(folder / "stages/distilled.safetensors") == sha256(trained)
    assert [row.number for row in result.iterations] == list(range(1, len(result.iterations) + 1))
    assert not [*folder.rglob(".partial-*"), *folder.glob("scratch")]

    (folder / "result.json").unlink()
    trained.write_bytes(trained.read_bytes()[:-100])
    result = boardfit.optimize(file, out=folder)
    assert result.met
    assert any("`distilled` is damaged" in caution for caution in result.cautions)
    assert sum(p.numel() for p in boardfit.load_snapshot(trained).parameters()) == result.stages[-1].parameters


def test_a_run_outlives_a_full_disk_and_then_a_dead_agent(project, tmp_path):
    with Agent(tmp_path / "agent") as agent:
        profile = {"address": f"127.0.0.1:{agent.port}", "token_file": "agent/token", "reconnect_seconds": 0}
        write_job(tmp_path / "board.yaml", profile | {"threads": 1})
        file = write_job(tmp_path / "job.yaml", job(project, {"size_mb": 0.06}, device="board.yaml"))
        folder = tmp_path / "run"

        code, output, _ = stop_after("original", file, folder, lambda host: host.rlimit(psutil.RLIMIT_FSIZE, (9, 9)))
        assert (code, "Traceback" in output) == (2, False)
        assert "Free some space" in output
        assert not [*folder.rglob(".partial-*")]

        code, output, _ = stop_after("cut", file, folder, lambda _: agent.kill())
        assert (code, "Traceback" in output) == (3, False)
        assert profile["address"] in output
        trained = (folder / "candidates/distilled.safetensors").stat().st_mtime_ns

        agent.start()
        assert boardfit.optimize(file, out=folder).met
        assert (folder / "candidates/distilled.safetensors").stat().st_mtime_ns == trained
