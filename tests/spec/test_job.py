from pathlib import Path

import pytest

from boardfit import InputError
from boardfit.spec.budget import Limit
from boardfit.spec.files import atomic, write_text
from boardfit.spec.job import Job
from boardfit.spec.settings import load

JOB = """model:
  source: models.py:build
  weights: poids été/best.pt
data:
  train: images/train
device: cpu
budget:
  latency_ms: 12
"""


@pytest.fixture
def read(tmp_path):
    def written(text, encoding="utf-8"):
        (tmp_path / "job.yaml").write_bytes(text.encode(encoding))
        return load(Job, tmp_path / "job.yaml")

    return written


def test_paths_are_relative_to_the_job_file(read, tmp_path):
    job = read(JOB.replace("cpu", "boards/mine.yaml"))
    assert job.model.source == f"{tmp_path}/models.py:build"
    assert job.model.weights == tmp_path / "poids été/best.pt"
    assert job.device == f"{tmp_path}/boards/mine.yaml"
    assert (read(JOB).device, job.budget.accuracy_drop) == ("cpu", 2)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(read, encoding):
    assert read(JOB.replace("\n", "\r\n"), encoding) == read(JOB)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("latency_ms", "latancy_ms", "`budget.latancy_ms` is not a setting. Did you mean `latency_ms`?"),
        ("budget:", "budgets:", "Did you mean `budget`?"),
        ("12", "12 ms", "`budget.latency_ms` is '12 ms'"),
        ("12", "-1", "greater than 0"),
        ("12", ".nan", "finite"),
        ("latency_ms: 12", "minutes: 5", "`budget` sets no limit"),
        ("latency_ms: 12", "latency_ms: 12\n  latency_ms: 30", "Line 9: `latency_ms` is given twice"),
        ("  latency_ms", "\tlatency_ms", "Indent with spaces"),
        ("budget:\n  latency_ms: 12", "budget: 12", "`budget` is a section"),
        ("latency_ms: 12", "accuracy_drop: 1\nsearch: {input_sizes: [96]}", "needs a limit to fit"),
        ("latency_ms: 12", "accuracy_drop: 1\nsearch: {students: stock}", "`search.students` needs a limit"),
        ("latency_ms: 12", "fps: 1\nsearch: {trials: 4, ratio: 0.5}", "`search.trials` needs a limit"),
        ("latency_ms: 12", "fps: 1\nsearch: {students: mobilenet}", "write `stock`, or a list"),
        ("latency_ms: 12", "fps: 1\nsearch: {students: stock}\nstudent: {source: 'timm:resnet10t'}", "Keep one"),
        ("device: cpu", "search: {ratio: 0.4, step: 0.1}", "Keep one"),
        ("device: cpu", "x: " + "[" * 40 + "]" * 40, "nested over 32 deep"),
        (
            "device: cpu",
            "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30)),
            "expands",
        ),
        ("device: cpu", "#" * 1_000_001, "over 1 MB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_slip_is_named(read, old, new, message):
    with pytest.raises(InputError) as raised:
        read(JOB.replace(old, new))
    assert message in str(raised.value)


def test_a_near_miss_is_not_printed_as_the_limit():
    limit = Limit("speedup", 4, 3.9996, "x", at_least=True)
    assert (limit.met, limit.found, limit.wanted) == (False, "3.9996x", "at least 4x")
    assert not Limit("latency_ms", 4, None, " ms").met


def test_a_write_that_fails_leaves_the_old_file_and_names_the_cause(tmp_path):
    path = tmp_path / "result.json"
    write_text(path, "old")
    with pytest.raises(InputError, match="No space left"), atomic(path) as scratch:
        scratch.write_text("half")
        Path("/dev/full").write_text("the rest")
    assert [(entry.name, entry.read_text()) for entry in tmp_path.iterdir()] == [("result.json", "old")]


def test_a_write_goes_through_a_link_and_replaces_only_ordinary_files(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "target")
    write_text(tmp_path / "link", "new")
    assert (tmp_path / "target").read_text() == "new"
    with pytest.raises(InputError, match="not an ordinary file"):
        write_text(tmp_path, "new")
