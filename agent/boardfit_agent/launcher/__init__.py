"""Installs, starts and stops the agent on a board. It runs from a bundle, with the standard library alone."""
