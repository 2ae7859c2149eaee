"""Threads for Python code that spends its time in NumPy or SciPy, with the GIL released."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import numba

from biasvar.engine.chunks import runs
from biasvar.kernels.threads import thread_limit

Result = TypeVar("Result")


def _alone(function: Callable[..., Result], *arguments: Any) -> Result:
    with thread_limit(1):
        return function(*arguments)


def in_threads(threads: int, function: Callable[..., Result], *jobs: Sequence[Any]) -> list[Result]:
    """Return `list(map(function, *jobs))`, from up to this many threads."""
    if min(threads, len(jobs[0])) < 2:
        return list(map(function, *jobs))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(partial(_alone, function), *jobs))


def ahead_in_threads(
    threads: int, function: Callable[[Any], Result], jobs: Sequence[Any]
) -> Iterator[Result]:
    """Yield each job's result. The threads work on the next few while the caller uses it."""
    # Under the workqueue layer, living threads would hold the caller's kernels to one core.
    if threads < 2 or numba.threading_layer() == "workqueue":
        for run in runs(len(jobs), threads):
            yield from in_threads(threads, function, jobs[run])
        return
    with ThreadPoolExecutor(threads) as pool:
        pending = deque(pool.submit(_alone, function, job) for job in jobs[:threads])
        for job in jobs[threads:]:
            pending.append(pool.submit(_alone, function, job))
            yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
