"""`boardfit report`, and the page, on a real run."""

import json
import re
import shutil

import pytest

import boardfit
from boardfit.report import tables
from boardfit.report.figures import figure
from boardfit.report.pages import write_measurements_page
from boardfit.runs import Iteration, load_details, load_result
from boardfit.runs.rollback import export_choice
from boardfit.spec.files import sha256


def test_the_page_stands_alone_and_keeps_names_as_text(finished):
    page = (finished.folder / "report.html").read_text()
    assert "Every budget is met" in page
    assert "&lt;b&gt;across" in page
    assert "<b>across" not in page
    assert [source[:19] for source in re.findall(r'(?:src|href)="([^"]*)"', page)] == ["data:image/svg+xml;"] * 4
    for width in load_details(finished.folder).widths:
        assert f"{width.layer}</td><td>{width.before}</td><td>{width.after}</td>" in page


def test_a_check_has_a_page_too(finished, tmp_path):
    measurement = load_details(finished.folder).best
    write_measurements_page(tmp_path / "page.html", [measurement], [("a<i>", False, ["too <slow>"]), ("b", True, [])])
    page = (tmp_path / "page.html").read_text()
    for text in ("1 of 2 checks failed", "Failed: a&lt;i&gt;", "too &lt;slow&gt;", measurement.sha256):
        assert text in page


def test_runs_are_compared_side_by_side(finished, cli, tmp_path):
    other = shutil.copytree(finished.folder, tmp_path / "other")
    done = cli("report", finished.folder, other, "--html", tmp_path / "both.html")
    speedup = figure(finished.result["speedup"], "x")
    assert len(re.findall(rf"(?:run|other) +cpu +met .* {speedup}", done.stdout)) == 2
    assert "2 runs side by side" in (tmp_path / "both.html").read_text()


def test_an_earlier_stage_can_be_delivered_instead(finished, cli, tmp_path):
    assert cli("report", finished.folder, "--export", "distilled", "--out", tmp_path).returncode == 0
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    assert manifest["sha256"] == sha256(tmp_path / "model.onnx") == sha256(finished.folder / "stages/distilled.onnx")
    assert manifest["precision"] == "fp32"
    with pytest.raises(boardfit.InputError, match="already holds a model"):
        export_choice(finished.folder, "original", tmp_path)
    with pytest.raises(boardfit.InputError, match="original, pruned, distilled, quantized, "):
        export_choice(finished.folder, "best", tmp_path)


@pytest.mark.parametrize(("content", "message"), [('{"format": 2}', "newer boardfit"), ('{"form', "is damaged")])
def test_a_result_that_cannot_be_read_says_why(tmp_path, content, message):
    (tmp_path / "result.json").write_text(content)
    with pytest.raises(boardfit.InputError, match=message):
        load_result(tmp_path)


def test_the_front_holds_what_nothing_beats_in_both_latency_and_score():
    figures = [(1, 80), (2, 79), (3, 90), (3, 85), (0.5, None)]
    rows = [
        Iteration(number=n, ratio=0, precision="int8", size_bytes=1, latency_ms=ms, metric=score, decision="")
        for n, (ms, score) in enumerate(figures)
    ]
    assert [row.number for row in tables.front(rows, higher_is_better=True)] == [0, 2]
    assert [row.number for row in tables.front(rows, higher_is_better=False)] == [0, 1]
