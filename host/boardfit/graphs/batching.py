"""Feeding batches of any size to a model that takes one size only."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from boardfit.spec.arrays import Arrays, Runner
from boardfit_core.errors import InputError

_AHEAD = 4


def in_batches_of(size: int | None, runner: Runner) -> Runner:
    """`runner`, fed `size` samples at a time, with its outputs joined again. `None` leaves batches as they are.

    `runner` may read ahead of what it has yielded.
    """
    if size is None:
        return runner

    def run(batches: Iterable[Arrays]) -> Iterator[Arrays]:
        counts: deque[int] = deque()

        def pieces() -> Iterator[Arrays]:
            for batch in batches:
                counts.append(_count(batch) or size)
                yield from pieces_of(size, batch)

        gathered: list[Arrays] = []
        for outputs in runner(pieces()):
            gathered.append(outputs)
            if len(gathered) * size >= counts[0]:
                count = counts.popleft()
                yield outputs if count == size else _joined(gathered, size, count)
                gathered = []

    return run


def side_by_side(streams: int, runner: Runner) -> Runner:
    """`runner` on that many threads, in the batches' order. It reads a few batches ahead, and no further."""

    def run(batches: Iterable[Arrays]) -> Iterator[Arrays]:
        with ThreadPoolExecutor(streams) as pool:
            running: deque[Future[Arrays]] = deque()
            for batch in batches:
                running.append(pool.submit(next, runner([batch])))
                if len(running) > _AHEAD * streams:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()

    return run


def pieces_of(size: int, batch: Arrays) -> Iterator[Arrays]:
    """`batch`, `size` samples at a time. A short piece is filled up with copies of its last sample."""
    count = _count(batch)
    if count in (0, size):
        yield batch
        return
    for start in range(0, count, size):
        rows = np.minimum(np.arange(start, start + size), count - 1)
        yield tuple(array[rows] if array.shape[:1] == (count,) else array for array in batch)


def _count(batch: Arrays) -> int:
    return len(batch[0]) if batch and batch[0].ndim else 0


def _joined(pieces: list[Arrays], size: int, count: int) -> Arrays:
    joined = []
    for index, parts in enumerate(zip(*pieces, strict=True)):
        if any(part.shape != (size, *parts[0].shape[1:]) for part in parts):
            raise InputError(
                f"Output {index} of the model has no batch axis, so {count} samples cannot be run as one batch.",
                cause=f"Its shape is {list(parts[0].shape)} for a batch of {size}.",
                remedy=f"Give it batches of {size}, or return outputs of one shape with the batch first.",
            )
        joined.append(np.concatenate(parts)[:count])
    return tuple(joined)
