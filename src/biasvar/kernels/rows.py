"""Sets of row numbers, in the flat form that kernels read."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from biasvar.kernels.arrays import Floats, Ints, frozen
from biasvar.kernels.compiling import inlined, kernel


class RowSets(NamedTuple):
    """Set i is `rows[starts[i]:stops[i]]`, in order and with any repeats. Sets may share storage.

    Values that belong to the sets, such as predictions, are stored set after set, from `offsets`.
    """

    rows: Ints
    starts: Ints
    stops: Ints
    offsets: Ints  # One more than there are sets; the last is their total size.


@inlined
def rows_of(sets: RowSets, index: int) -> Ints:
    """Return the rows of one set."""
    return sets.rows[sets.starts[index] : sets.stops[index]]


def row_sets(rows: Ints, starts: Sequence[int] | Ints, stops: Sequence[int] | Ints) -> RowSets:
    """Return the sets that are these ranges of `rows`."""
    starts, stops = frozen(starts, np.int64), frozen(stops, np.int64)
    offsets = np.zeros(len(starts) + 1, np.int64)
    (stops - starts).cumsum(out=offsets[1:])
    return RowSets(frozen(rows, np.int64), starts, stops, frozen(offsets, np.int64))


def stack_sets(sets: Sequence[Ints]) -> RowSets:
    """Return these sets, stored one after another."""
    bounds = np.cumsum([0, *map(len, sets)])
    return row_sets(sets[0] if len(sets) == 1 else np.concatenate(sets), bounds[:-1], bounds[1:])


def repeat_set(rows: Ints, times: int) -> RowSets:
    """Return the same set several times, stored once."""
    return row_sets(rows, [0] * times, [len(rows)] * times)


def all_rows(n_rows: int) -> RowSets:
    """Return the one set that holds every row."""
    return repeat_set(np.arange(n_rows), 1)


def select_sets(sets: RowSets, chosen: slice | Ints) -> RowSets:
    """Return some of the sets, without copying rows."""
    return row_sets(sets.rows, sets.starts[chosen], sets.stops[chosen])


def set_sizes(sets: RowSets) -> Ints:
    """Return the number of rows in each set."""
    return sets.stops - sets.starts


def positions(starts: Ints, sizes: Ints) -> Ints:
    """Return the ranges that have these starts and sizes, joined."""
    return np.arange(sizes.sum()) + np.repeat(starts - (sizes.cumsum() - sizes), sizes)


def flat_rows(sets: RowSets) -> Ints:
    """Return the rows of all sets, set after set: the row of each value that belongs to them."""
    if (sets.starts[1:] == sets.stops[:-1]).all():
        return sets.rows[sets.starts[0] : sets.stops[-1]]
    return sets.rows[positions(sets.starts, set_sizes(sets))]


def weighted_rows(sets: RowSets, weights: Floats | None) -> RowSets:
    """Return the sets without their rows of weight 0."""
    if weights is None or weights.all():
        return sets
    rows = flat_rows(sets)
    is_kept = weights[rows] > 0
    bounds = np.concatenate([[0], is_kept.cumsum()])[sets.offsets]
    return row_sets(rows[is_kept], bounds[:-1], bounds[1:])


def put_rows(table: Floats, rows: Ints, values: Floats) -> None:
    """Do `table[rows] = values` for a C-ordered table, with each row moved as one item."""
    line = np.dtype(np.float64 if table.shape[1] == 1 else (np.void, table.strides[0]))
    table.view(line)[:, 0][rows] = frozen(values).view(line)[:, 0]


@kernel
def _fill_complements(sets: RowSets, inside: np.ndarray, out: Ints) -> None:
    filled = 0
    for index in range(len(sets.starts)):
        for row in rows_of(sets, index):
            inside[row] = index
        for row in range(len(inside)):
            out[filled] = row
            filled += inside[row] != index


def complements(sets: RowSets, n_rows: int) -> RowSets:
    """Return the ascending rows that each set leaves out. No set may repeat a row."""
    bounds = np.arange(len(sets.offsets)) * n_rows - sets.offsets
    rows = np.empty(bounds[-1] + 1, np.int64)  # The spare slot takes a last, unwanted write.
    _fill_complements(sets, np.full(n_rows, -1), rows)
    return row_sets(rows[:-1], bounds[:-1], bounds[1:])
