"""Cuts work into pieces of bounded size."""

from collections.abc import Iterator

# Work is cut into chunks whose arrays take about this much memory.
CHUNK_BYTES = 2**26


def runs(count: int, step: int) -> Iterator[slice]:
    """Cut `count` items into runs of `step`."""
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def chunks(count: int, bytes_each: float, least: int = 1, share: float = 1.0) -> Iterator[slice]:
    """Cut `count` items into runs that fit a share of the budget, in multiples of `least`."""
    return runs(count, least * max(1, int(share * CHUNK_BYTES // (least * bytes_each))))
