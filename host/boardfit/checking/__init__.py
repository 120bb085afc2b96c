"""The gate: fallbacks, outputs, budgets, baselines and suites."""

from boardfit.checking.entry import check, check_suite
from boardfit.checking.results import CheckResult, Finding

__all__ = ["CheckResult", "Finding", "check", "check_suite"]
