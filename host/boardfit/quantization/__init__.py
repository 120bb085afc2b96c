"""Calibration, sensitivity, the plan and the QDQ writer."""
