"""A check's results as JUnit XML: a test suite for each model on each device, and a test case for each rule."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from boardfit.checking.results import CheckResult
from boardfit.report.check_text import HEADER, TEXT_COLUMNS, context, in_full, one_line, row


def junit_xml(results: Sequence[CheckResult]) -> str:
    root = Element("testsuites", name="boardfit check", time=f"{sum(result.seconds for result in results):.3f}")
    root.extend(map(_suite, results))
    for parent in (root, *root):
        for count, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
            parent.set(count, str(sum(1 for _ in parent.iter(tag))))
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _suite(result: CheckResult) -> Element:
    name = one_line(f"{result.model} on {result.device}")
    suite = Element("testsuite", name=name, time=f"{result.seconds:.3f}")
    properties = SubElement(suite, "properties")
    for key, value in list(zip(HEADER, row(result), strict=True))[TEXT_COLUMNS - 1 :]:
        if value != "-":
            SubElement(properties, "property", name=key, value=value)

    if error := result.error:
        case = SubElement(suite, "testcase", classname=name, name="measurement")
        problem = SubElement(case, "error", message=one_line(error.fact), type=type(error).__name__)
        problem.text = "\n".join(map(one_line, str(error).split("\n")))
    for finding in result.findings:
        case = SubElement(suite, "testcase", classname=name, name=finding.rule)
        if finding.status == "fail":
            failure = SubElement(case, "failure", message=one_line(finding.summary), type=finding.rule)
            failure.text = "\n".join([in_full(finding), *context(result)])
        elif finding.status == "skip":
            SubElement(case, "skipped", message=one_line(finding.summary))
        else:
            SubElement(case, "system-out").text = in_full(finding)
    return suite
