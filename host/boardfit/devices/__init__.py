"""Profiles, the agent's client, SSH, RKNN conversion and the fallback verdict."""
