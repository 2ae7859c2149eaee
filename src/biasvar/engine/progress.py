"""Lets a caller follow a long job."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

Listener = Callable[[int, int], None]

_listener: ContextVar[Listener | None] = ContextVar("biasvar_progress", default=None)


@contextlib.contextmanager
def progress(listener: Listener | None) -> Iterator[None]:
    """Call `listener(done, total)` as resamples finish. Each plan in a call counts from 0."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def report_progress(done: int, total: int) -> None:
    if listener := _listener.get():
        listener(int(done), total)
