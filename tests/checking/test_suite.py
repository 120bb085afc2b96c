import threading
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from boardfit.checking import CheckResult, schedule
from boardfit.checking.cases import Case, baseline_in, vet
from boardfit.checking.suite import read_suite
from boardfit.spec.profile import Profile
from boardfit_core.errors import DeviceError, InputError

SUITE = """
devices:
  - cpu
  - {profile: rk3588, ssh: rock@bench, name: line-3}
baselines: kept
budget: {latency_ms: 20, size_mb: 10}
tolerance: {latency: 8%}
models:
  - a.onnx
  - model: sub/b.onnx
    devices: [line-3]
    inputs: {data: images}
    budget: {latency_ms: 12, percentile: 99}
    device_budgets: {line-3: {latency_ms: 5}}
"""


def cases_of(folder, text):
    (folder / "suite.yaml").write_text(text)
    return read_suite(folder / "suite.yaml")


def test_a_suite_gives_a_case_and_a_baseline_for_each_pair(tmp_path):
    cases = cases_of(tmp_path, SUITE)
    kept = [str(case.baseline.relative_to(tmp_path / "kept")) for case in cases]
    assert kept == ["cpu/a.onnx.json", "line-3/a.onnx.json", "line-3/b.onnx.json"]
    first, _, last = cases
    assert (first.budget.latency_ms, first.tolerance.latency) == (20, 8)
    assert (last.budget.latency_ms, last.budget.percentile, last.budget.size_mb) == (5, 99, 10)
    assert (last.model, last.inputs.data) == (tmp_path / "sub/b.onnx", tmp_path / "images")
    assert last.profile.ssh == "rock@bench"


@pytest.mark.parametrize(
    ("written", "typed", "said"),
    [
        ("devices: [line-3]", "devices: [line3]", "Did you mean `line-3`"),
        ("{latency_ms: 5}", "{latency: 5}", "Did you mean `latency_ms`"),
        ("8%", "0.05", "write 5 for 5%"),
        ("sub/b.onnx", "sub/a.onnx", "a `name` of its own"),
        ("a.onnx", "absent.onnx", "absent.onnx does not exist"),
    ],
)
def test_a_slip_in_a_suite_is_named_before_any_device_is_reached(tmp_path, written, typed, said):
    with pytest.raises(InputError, match=said):
        vet(cases_of(tmp_path, SUITE.replace(written, typed)))


def test_the_manuals_suite_means_what_it_says(tmp_path):
    manual = (Path(__file__).parents[2] / "docs/check.md").read_text(encoding="utf-8")
    (tmp_path / "boards").mkdir()
    (tmp_path / "boards/orin.yaml").write_text("extends: jetson-orin\nssh: me@orin")
    cases = cases_of(tmp_path, manual.partition("## Suites")[2].split("```")[1].removeprefix("yaml"))
    assert [(case.profile.name, case.budget.latency_ms) for case in cases if case.name == "detector"] == [
        ("orin", 12),
        ("line-3", 30),
    ]


def test_no_name_leads_out_of_the_baselines_folder(tmp_path):
    assert baseline_in(tmp_path, "../café", "..") == tmp_path / "%2E." / "%2E.%2Fcafé.json"


def run_on_boards(monkeypatch, tmp_path, hostnames, check):
    """Only the order of the calls is under test, so the boards are names and nothing else."""

    @contextmanager
    def connect(profile):
        yield SimpleNamespace(info=SimpleNamespace(hardware=SimpleNamespace(hostname=hostnames[profile.ssh])))

    def check_on(device, case):
        check(case)
        return CheckResult(case.name, case.profile.name)

    monkeypatch.setattr(schedule, "connect", connect)
    monkeypatch.setattr(schedule, "check_on", check_on)
    profiles = [Profile(name=ssh or "here", ssh=ssh) for ssh in hostnames]
    return schedule.run_cases([Case(tmp_path, profile, name) for name in "ab" for profile in profiles])


def test_boards_run_side_by_side_and_this_machine_after_them(monkeypatch, tmp_path):
    both_busy, order = threading.Barrier(2, timeout=60), []

    def check(case):
        if case.profile.ssh:
            both_busy.wait()
        order.append(case.profile.name)

    results = run_on_boards(monkeypatch, tmp_path, {None: "host", "one": "one", "two": "two"}, check)
    assert order[-2:] == ["here", "here"]
    assert [(result.model, result.device) for result in results][:3] == [("a", "here"), ("a", "one"), ("a", "two")]


def test_two_aliases_of_one_board_never_run_at_once(monkeypatch, tmp_path):
    together, met = threading.Barrier(2, timeout=0.2), []

    def check(case):
        try:
            together.wait()
            met.append(case)
        except threading.BrokenBarrierError:
            pass

    assert len(run_on_boards(monkeypatch, tmp_path, {"lab": "orin", "10.0.0.5": "orin"}, check)) == 4
    assert met == []


def test_a_board_that_dies_keeps_its_earlier_results_and_the_other_boards(monkeypatch, tmp_path):
    def check(case):
        if (case.name, case.profile.name) == ("b", "one"):
            raise DeviceError("The link dropped.")

    results = run_on_boards(monkeypatch, tmp_path, {"one": "one", "two": "two"}, check)
    assert [result.outcome for result in results] == ["passed", "passed", "error", "passed"]
