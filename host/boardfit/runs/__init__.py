"""The run folder: its identity, its journal and resuming."""
