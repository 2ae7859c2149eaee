"""Runs work on another thread, which lingers in case more follows.

OpenMP gives each new thread a new team, and starting one takes milliseconds.
"""

import os
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue

_LINGER_SECONDS = 1.0

Mailbox = SimpleQueue[Callable[[], None]]

# Whoever takes a mailbox from this list has its thread to itself.
_idle: list[Mailbox] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def _serve(mailbox: Mailbox) -> None:
    while True:
        try:
            work = mailbox.get(timeout=_LINGER_SECONDS)
        except Empty:
            try:
                return _idle.remove(mailbox)
            except ValueError:  # It was taken just now.
                continue
        work()
        del work  # It holds the job's arrays.
        _idle.append(mailbox)


def start_beside(work: Callable[[], None]) -> None:
    """Start work that raises nothing, without waiting for any earlier work."""
    try:
        _idle.pop().put(work)
    except IndexError:
        mailbox: Mailbox = SimpleQueue()
        mailbox.put(work)
        threading.Thread(target=_serve, args=[mailbox], name="biasvar", daemon=True).start()


def count_busy_threads() -> int:
    """Return the number of Python threads in the process, less those that only linger."""
    return threading.active_count() - len(_idle)
