"""The agent: runs a model on the device and reports facts. Runs on Python 3.8."""
