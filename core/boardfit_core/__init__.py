"""What the host and the agent share: the messages, latency statistics and errors. Runs on Python 3.8."""
