"""Thread policy: how many threads a kernel gets, what BLAS may use, and how Ctrl-C gets through."""

import contextlib
import ctypes
import functools
import multiprocessing
import numbers
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextvars import ContextVar
from typing import Any, TypeVar

import numba
import scipy.linalg.cython_blas  # noqa: F401  (loaded first, so that its threads can be limited)
from threadpoolctl import ThreadpoolController

from biasvar.kernels.beside import count_busy_threads, start_beside
from biasvar.kernels.parallel import SOLO, Team, load_parallel_loop

Result = TypeVar("Result")

# A shorter job gains less from a second thread than waking that thread costs.
PARALLEL_SECONDS = 2e-4
# A longer job runs beside the main thread, which stays free to receive Ctrl-C.
WATCHED_SECONDS = 0.1

_limit: ContextVar[int | None] = ContextVar("biasvar_thread_limit", default=None)
_parallel_lock = threading.Lock()
_first_process = os.getpid()


@functools.cache
def _blas_libraries() -> list[Any]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _set_blas_threads(library: Any, count: int) -> None:
    library.set_num_threads(count)
    # Recent threadpoolctl ignores all other threads until the one that set a count lets go.
    if hasattr(library, "clear_controlling_thread"):
        library.clear_controlling_thread()


class _SingleBlasThread(contextlib.ContextDecorator):
    """Holds BLAS at one thread until the last of any overlapping users leaves.

    BLAS threads would multiply with ours, and their number changes the last bits of a result.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users: list[int] = []
        self._restore: list[tuple[Any, int]] = []

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                counts = ((library, library.get_num_threads()) for library in _blas_libraries())
                self._restore = [(library, count) for library, count in counts if count != 1]
                for library, _ in self._restore:
                    _set_blas_threads(library, 1)
            self._users.append(threading.get_ident())

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users.remove(threading.get_ident())
            self._restore_if_unused()

    def _restore_if_unused(self) -> None:
        while self._restore and not self._users:
            library, count = self._restore.pop()
            _set_blas_threads(library, count)

    def forget_other_threads(self) -> None:
        """After a fork, only the forking thread lives on."""
        self._lock = threading.Lock()
        self._users = [user for user in self._users if user == threading.get_ident()]
        self._restore_if_unused()


single_blas_thread = _SingleBlasThread()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=single_blas_thread.forget_other_threads)


@contextlib.contextmanager
def thread_limit(n_jobs: int | None) -> Iterator[None]:
    """Cap the threads of every kernel run inside. None keeps the cap; -1 is all, -2 all but one."""
    if n_jobs is None:
        yield
        return
    if not isinstance(n_jobs, numbers.Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or a whole number other than 0, not {n_jobs!r}.")
    wanted = int(n_jobs) if n_jobs > 0 else max(1, numba.config.NUMBA_NUM_THREADS + 1 + n_jobs)
    token = _limit.set(min(wanted, _limit.get() or wanted))
    try:
        yield
    finally:
        _limit.reset(token)


def available_threads() -> int:
    """Return the largest team that a kernel could get here."""
    # Under OpenMP a forked child dies at its first parallel loop.
    in_child = os.getpid() != _first_process or multiprocessing.parent_process() is not None
    limit = _limit.get()
    if in_child or limit == 1:
        return 1
    threads: int = numba.get_num_threads()
    # The workqueue layer aborts if another thread enters it too, even for the host's own loops.
    if numba.threading_layer() == "workqueue" and count_busy_threads() > 1:
        return 1
    return min(threads, limit or threads)


def _call(kernel: Callable[..., Result], team: Team, args: tuple[Any, ...]) -> Result:
    with single_blas_thread:
        # The cores are taken while another thread runs a team, so latecomers work alone.
        if team.size == 1 or not _parallel_lock.acquire(blocking=False):
            return kernel(Team(1, team.stop_flag), *args)
        try:
            load_parallel_loop()
            return kernel(team, *args)
        finally:
            _parallel_lock.release()


@single_blas_thread  # Also from here, as only this thread may be allowed to set the limit.
def _call_watched(kernel: Callable[..., Result], size: int, args: tuple[Any, ...]) -> Result:
    stop_flag = ctypes.c_int64(0)
    outcome: Future[Result] = Future()

    def work() -> None:
        try:
            outcome.set_result(_call(kernel, Team(size, ctypes.addressof(stop_flag)), args))
        except BaseException as error:
            outcome.set_exception(error)

    start_beside(work)
    try:
        while not wait([outcome], timeout=0.1).done:
            pass
    except BaseException:
        stop_flag.value = 1
        wait([outcome], timeout=0.5)
        raise
    return outcome.result()


def run(
    kernel: Callable[..., Result], *args: Any, seconds: float, uses_blas: bool = True
) -> Result:
    """Call `kernel(team, *args)`. `seconds` is a rough guess at its time on one thread."""
    if seconds < PARALLEL_SECONDS:
        # Limiting BLAS takes longer than a small kernel does.
        return _call(kernel, SOLO, args) if uses_blas else kernel(SOLO, *args)
    size = available_threads()
    if seconds > WATCHED_SECONDS and threading.current_thread() is threading.main_thread():
        return _call_watched(kernel, size, args)
    return _call(kernel, Team(size, 0), args)
