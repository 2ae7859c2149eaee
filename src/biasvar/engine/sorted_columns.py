"""Sorts the columns that trees are grown on, once for each data set."""

import itertools
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from biasvar.engine.chunks import runs
from biasvar.engine.dataset import Dataset
from biasvar.kernels import threads
from biasvar.kernels.arrays import Floats, Ints, frozen
from biasvar.kernels.rows import RowSets, flat_rows, row_sets
from biasvar.kernels.trees.columns import Samples, fill_keys, rank_entries

# Sorting a row costs about as much as skipping this many in a column that is sorted already.
_SORT_COST = 12
_SORTED_AT_ONCE = 2**15
# Reading fewer columns of a row than this wastes most of a cache line.
_LINE_COLUMNS = 8

_sorted_columns: "weakref.WeakKeyDictionary[Dataset, Ints]" = weakref.WeakKeyDictionary()


def _sort_spans(X: Floats, bounds: list[int]) -> Ints:
    """Return the entries of every column, sorted within the spans of rows between these bounds."""
    entries, team = np.empty(X.shape[::-1], np.int64), threads.available_threads()

    def sort(piece: tuple[slice, tuple[int, int]]) -> None:
        columns, (start, stop) = piece
        words = entries[columns, start:stop]
        arguments = (
            X,
            columns.start,
            start,
            stop,
            entries[columns],
            np.zeros(len(words), np.int64),
        )
        # Sorting words is several times faster than `argsort`.
        fill_keys(*arguments)
        words.sort()
        if not rank_entries(*arguments):
            fill_keys(*arguments)
            words[:] = np.take_along_axis(words, X[start:stop, columns].T.argsort(), axis=1)
            rank_entries(*arguments)

    size = len(X) // (len(bounds) - 1)
    step = max(_SORTED_AT_ONCE // size, min(_LINE_COLUMNS, -(-len(entries) // (2 * team))))
    pieces = itertools.product(runs(len(entries), step), itertools.pairwise(bounds))
    if team == 1 or size * len(entries) <= _SORTED_AT_ONCE:
        list(map(sort, pieces))
    else:
        with ThreadPoolExecutor(team) as pool:  # NumPy's sort releases the GIL.
            list(pool.map(sort, pieces))
    return frozen(entries, np.int64)


def sorted_entries(data: Dataset, X: Floats) -> Ints:
    """Return the entries of X, which is the data set's matrix in float64. It is sorted once."""
    if data not in _sorted_columns:
        _sorted_columns[data] = _sort_spans(X, [0, len(X)])
    return _sorted_columns[data]


def are_sorted_apart(sets: RowSets, n_rows: int, uses: int = 1) -> bool:
    """Return whether sets that are read `uses` times are small enough to sort by themselves."""
    return bool(sets.offsets[-1] * (_SORT_COST + 2 * uses) < uses * n_rows * len(sets.starts))


def sorted_samples(
    data: Dataset, X: Floats, weights: Floats, sets: RowSets, *, apart: bool
) -> Samples:
    """Return training sets with their columns sorted: each `apart`, or as parts of all of X."""
    if not apart:
        spans = frozen(np.full((len(sets.starts), 2), [0, len(X)]), np.int64)
        return Samples(X, data.targets, weights, sets, sorted_entries(data, X), spans)
    rows, starts, stops = flat_rows(sets), sets.offsets[:-1], sets.offsets[1:]
    X, targets, weights = frozen(X[rows]), frozen(data.targets[rows]), frozen(weights[rows])
    own, entries = (
        row_sets(np.arange(len(rows)), starts, stops),
        _sort_spans(X, sets.offsets.tolist()),
    )
    spans = frozen(np.column_stack([starts, stops]), np.int64)
    return Samples(X, targets, weights, own, entries, spans)
