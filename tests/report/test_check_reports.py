from xml.etree import ElementTree

from markdown_it import MarkdownIt

from boardfit.checking import CheckResult, Finding
from boardfit.report.check_text import HEADER, lines
from boardfit.report.junit import junit_xml
from boardfit.report.markdown import markdown
from boardfit_core.errors import DeviceError

ODD = "a|b `x` <b>*c*</b> [d](e) & ```.onnx"
RESULTS = [
    CheckResult(
        ODD,
        "orin",
        (
            Finding("placement", "fail", "A node fell.", ("head\x1b[2J\n```\n# pick (Sin)",)),
            Finding("outputs", "skip", "Not compared."),
            Finding("size", "pass", "1 MB."),
        ),
        changes=("onnxruntime: 1.20 -> 1.22",),
    ),
    CheckResult("b.onnx", "rock", error=DeviceError("rock did not answer.", remedy="Check its power.")),
]


def test_junit_counts_failures_errors_and_skips_and_keeps_names_as_text():
    root = ElementTree.fromstring(junit_xml(RESULTS).encode())
    assert [root.get(count) for count in ("tests", "failures", "errors", "skipped")] == ["4", "1", "1", "1"]
    assert root[0].get("name") == f"{ODD} on orin"
    assert "onnxruntime: 1.20 -> 1.22" in root.find(".//failure").text
    assert root.find(".//error").get("message") == "rock did not answer."


def test_markdown_renders_users_names_as_code_and_nothing_else():
    page = ElementTree.fromstring(f"<page>{MarkdownIt().enable('table').render(markdown(RESULTS))}</page>")
    cells = page.find("table/tbody/tr")
    assert (len(cells), cells[0].find("code").text) == (len(HEADER), ODD)
    assert not {"a", "b", "em", "h1"} & {element.tag for element in page.iter()}
    assert "# pick (Sin)" in page.find("pre/code").text
    assert page.find("h3").text == "boardfit check: 1 failed, 1 could not be checked"


def test_a_name_cannot_start_a_line_of_its_own_or_steer_the_terminal():
    assert all(line.isprintable() for _, line in lines(RESULTS[0]))
