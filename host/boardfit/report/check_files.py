"""Writing the files that `boardfit check` was asked for."""

from collections.abc import Sequence
from pathlib import Path

from boardfit.checking.results import CheckResult
from boardfit.report.check_text import in_full
from boardfit.report.junit import junit_xml
from boardfit.report.markdown import markdown
from boardfit.spec.files import write_text


def write_reports(
    results: Sequence[CheckResult], *, junit: Path | None, markdown_file: Path | None, html: Path | None
) -> None:
    if junit:
        write_text(junit, junit_xml(results))
    if markdown_file:
        write_text(markdown_file, markdown(results))
    if html:
        # Its plotting library takes longer to import than a whole check may take.
        from boardfit.report.pages import write_measurements_page

        verdicts = [(f"{result.model} on {result.device}", result.passed, _findings(result)) for result in results]
        write_measurements_page(html, [result.measurement for result in results if result.measurement], verdicts)


def _findings(result: CheckResult) -> list[str]:
    found = [f"{finding.rule} ({finding.status}): {in_full(finding)}" for finding in result.findings]
    changed = [f"Changed since the baseline, {change}" for change in result.changes]
    return [str(result.error)] if result.error else found + changed
