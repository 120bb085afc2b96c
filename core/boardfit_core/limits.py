"""The limits that both ends hold to. docs/agent.md lists them for users."""

from boardfit_core.errors import InputError

MAX_UPLOAD_BYTES = 2_000_000_000
MAX_STORE_BYTES = 4_000_000_000
MAX_BATCH_BYTES = 1_000_000_000
MAX_FILES = 4096
MAX_INPUT_SETS = 64
MAX_MODELS_IN_TURN = 16
MAX_STREAMS = 64
MAX_THREADS = 1024
MAX_SECONDS = 24 * 3600
MAX_SAMPLES = 200_000
MAX_CALLS = 64
MAX_ROUNDS = 10_000


def check_batch(size_bytes: float) -> None:
    if size_bytes > MAX_BATCH_BYTES:
        raise InputError(
            f"One batch of inputs or outputs is over the limit of {MAX_BATCH_BYTES // 10**6:,} MB.",
            remedy="Use a smaller batch or shape.",
        )
