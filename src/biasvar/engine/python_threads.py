"""Threads for Python code that spends its time in NumPy or SciPy, with the GIL released."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from biasvar.kernels.threads import thread_limit

Result = TypeVar("Result")


def in_threads(threads: int, function: Callable[..., Result], *jobs: Sequence[Any]) -> list[Result]:
    """Return `list(map(function, *jobs))`, from up to this many threads."""
    if min(threads, len(jobs[0])) < 2:
        return list(map(function, *jobs))

    def alone(*arguments: Any) -> Result:
        with thread_limit(1):
            return function(*arguments)

    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(alone, *jobs))
