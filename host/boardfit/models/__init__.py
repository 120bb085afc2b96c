"""Loading models, checkpoints and snapshots; the tasks' losses."""
