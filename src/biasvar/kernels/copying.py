"""Copying a table into C order and float64, a cached block at a time and on every thread."""

import functools

import numpy as np

from biasvar.kernels.arrays import Floats, frozen
from biasvar.kernels.compiling import helper, kernel
from biasvar.kernels.parallel import SOLO, Team, for_each
from biasvar.kernels.ranges import pack_range
from biasvar.kernels.table import Table, dense_table
from biasvar.kernels.threads import run

_BLOCK_ROWS = 128
_MAX_TASKS = 16
# NumPy copies fewer values than this as quickly.
_MIN_VALUES = 50_000


@helper
def _copy_part(task: int, n_tasks: int, X: Table, out: Floats) -> None:
    no_shift = np.zeros(X.n_columns)
    last = (task + 1) * X.n_rows // n_tasks
    for first in range(task * X.n_rows // n_tasks, last, _BLOCK_ROWS):
        pack_range(X, first, min(_BLOCK_ROWS, last - first), no_shift, out[first:])


@kernel
def _copy(team: Team, n_tasks: int, X: Table, out: Floats) -> None:
    for_each(team, _copy_part, n_tasks, (n_tasks, X, out))


@functools.cache
def _load_kernel() -> None:
    """Compile with the first table, so that another type or layout never has to."""
    _copy(SOLO, 0, dense_table(np.empty((0, 0))), np.empty((0, 0)))


def row_major(X: np.ndarray) -> Floats:
    """Return `frozen(X)` for a float32 or float64 matrix."""
    _load_kernel()
    if X.size < _MIN_VALUES or (X.flags.c_contiguous and X.dtype == np.float64):
        return frozen(X)
    out, n_tasks = np.empty(X.shape), min(2 + len(X) // _BLOCK_ROWS // 2 * 2, _MAX_TASKS)
    run(_copy, n_tasks, dense_table(X), out, seconds=X.size * 2e-9)
    return frozen(out)
