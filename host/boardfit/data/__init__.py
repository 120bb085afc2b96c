"""Readers and preprocessing."""
