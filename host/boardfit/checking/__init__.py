"""The CI gate: baselines, regressions and suites."""
