"""Which rows a score kernel reads, with what weights, and how that work is cut into tasks."""

from typing import NamedTuple

import numpy as np

from biasvar.kernels.arrays import Floats, Ints, frozen
from biasvar.kernels.compiling import inlined
from biasvar.kernels.rows import RowSets

BLOCK_ROWS = 2**15
_IN_ORDER = frozen(np.empty(0), np.int64)
_UNWEIGHTED = frozen(np.empty((1, 0)))


class Scope(NamedTuple):
    """Sets of rows. A set's predictions begin at its offset, and follow the order of its rows."""

    rows: Ints  # Empty if each set is simply the range from its start to its stop.
    starts: Ints
    stops: Ints
    offsets: Ints
    weights: Floats  # One row for all sets or one for each, and no columns if unweighted.
    are_resamples: bool  # If so, a row of weight 0 was not drawn and its label does not count.
    sets_per_task: int
    n_tasks: int  # For one model.
    n_reads: int  # The sets' total size.


def _scope(sets: RowSets, weights: Floats | None, n_reads: int) -> Scope:
    n_sets = len(sets.starts)
    per_task = max(1, BLOCK_ROWS * n_sets // max(n_reads, 1))
    table = _UNWEIGHTED if weights is None else frozen(weights).reshape(-1, weights.shape[-1])
    are_resamples = weights is not None and weights.ndim == 2
    return Scope(*sets, table, are_resamples, per_task, -(-n_sets // per_task), n_reads)


def set_scope(sets: RowSets, weights: Floats | None) -> Scope:
    """Return the scope of listed rows."""
    return _scope(sets, weights, int(sets.offsets[-1]))


def count_blocks(n_rows: int) -> int:
    """Return the number of blocks of `BLOCK_ROWS` that cover the rows."""
    return -(-n_rows // BLOCK_ROWS)


def block_scope(n_rows: int, weights: Floats | None, block: int = BLOCK_ROWS) -> Scope:
    """Return all rows, cut into blocks of a fixed size whose sums the caller adds up."""
    bounds = np.arange(0, n_rows + block, block)
    bounds[-1] = n_rows
    bounds.flags.writeable = False
    return _scope(RowSets(_IN_ORDER, bounds[:-1], bounds[1:], bounds), weights, n_rows)


def whole_scope(n_rows: int, weights: Floats | None) -> Scope:
    """Return all rows as one set."""
    return block_scope(n_rows, weights, n_rows)


def resample_scope(weights: Floats) -> Scope:
    """Return all rows once for each row of `weights`, every time with the same predictions."""
    n_sets, n_rows = weights.shape
    zeros, stops = frozen(np.zeros(n_sets), np.int64), frozen(np.full(n_sets, n_rows), np.int64)
    return _scope(RowSets(_IN_ORDER, zeros, stops, zeros), weights, weights.size)


@inlined
def task_sets(scope: Scope, task: int) -> tuple[int, int, int]:
    """Return a task's model, its first set, and the set after its last."""
    first = task % scope.n_tasks * scope.sets_per_task
    last = first + scope.sets_per_task
    return task // scope.n_tasks, first, last if last < scope.stops.size else scope.stops.size


@inlined
def row_and_weight(scope: Scope, index: int, step: int) -> tuple[int, float]:
    """Return a set's row at this step, and its weight. Only `uncounted` loops call it quickly."""
    place = scope.starts[index] + step
    row = scope.rows[place] if scope.rows.size else place
    return row, scope.weights[index * scope.are_resamples, row] if scope.weights.size else 1.0
