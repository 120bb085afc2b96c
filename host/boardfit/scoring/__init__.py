"""Metrics, decoding and NMS, on NumPy arrays."""
