"""Detectors through the whole loop. Each benchmark trains its original once, and keeps it in boardfit's cache."""
