"""Structured pruning: channel groups, importance, allocation, surgery and the refit."""
