"""Sorts the columns that trees are grown on, once for each data set."""

import itertools
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from biasvar.engine.chunks import runs
from biasvar.engine.dataset import Dataset
from biasvar.kernels import threads
from biasvar.kernels.arrays import Floats, Ints, frozen
from biasvar.kernels.rows import RowSets, flat_rows, row_sets, set_sizes
from biasvar.kernels.trees.columns import NUDGE, Samples, fill_keys, rank_entries

# Sorting a row costs about as much as skipping this many in a column that is sorted already.
_SORT_COST = 12
_SORTED_AT_ONCE = 2**15
# Reading fewer columns of a row than this wastes most of a cache line.
_LINE_COLUMNS = 8
# More than scaling can round a value by, as a share of its column's largest.
_ROUNDING = 2.0**-50
# Beyond this size, or its inverse, a scaler's squares leave the range of floats.
_LEAST_SIZE = 1e-140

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


def scaling_changes_nothing(data: Dataset) -> bool:
    """Return whether trees split finite X as they would after any shift and scale of its columns.

    That fails only where rounding would merge two values, or move one across a threshold.
    """
    X = data.matrix
    if X.dtype != np.float64:
        return False
    for columns in runs(X.shape[1], max(1, _SORTED_AT_ONCE // len(X))):
        lines = np.fmin(X[:, columns].T, np.inf, order="C")  # NaN would turn off the fast sort.
        lines.sort()
        lines[lines == np.inf] = np.nan
        largest = np.fmax.reduce(np.abs(lines), axis=1, keepdims=True, initial=_LEAST_SIZE)
        gaps = np.diff(lines / largest)[lines[:, 1:] > lines[:, :-1]]
        is_merged = (gaps < _ROUNDING).any() or largest.max() > 1 / _LEAST_SIZE
        if is_merged or (NUDGE * (gaps[1:] + gaps[:-1]) < _ROUNDING).any():
            return False
    return True


def sorted_samples(
    data: Dataset, X: Floats, targets: Floats, weights: Floats, sets: RowSets, uses: int = 1
) -> Samples:
    """Return training sets with their columns sorted. Each set will be read `uses` times.

    X is sorted once for each data set. Sets that are a small part of it are sorted by themselves.
    """
    sizes = set_sizes(sets)
    if sizes.mean() * (_SORT_COST + 2 * uses) < uses * len(X):
        rows, starts, stops = flat_rows(sets), sets.offsets[:-1], sets.offsets[1:]
        X, targets, weights = frozen(X[rows]), frozen(targets[rows]), frozen(weights[rows])
        sets, entries = (
            row_sets(np.arange(len(rows)), starts, stops),
            _sort_spans(X, sets.offsets.tolist()),
        )
        spans = np.column_stack([starts, stops])
    else:
        if data not in _sorted_columns:
            _sorted_columns[data] = _sort_spans(X, [0, len(X)])
        entries, spans = _sorted_columns[data], np.full((len(sizes), 2), [0, len(X)])
    return Samples(X, targets, weights, sets, entries, frozen(spans, np.int64))
