"""Rows grouped by a small whole number, such as their fold or class."""

import numpy as np

from biasvar.kernels.arrays import Ints, frozen
from biasvar.kernels.compiling import kernel
from biasvar.kernels.rows import RowSets


@kernel
def _counting_sort(labels: Ints, bounds: Ints, rows: Ints) -> None:
    for row in range(len(labels)):
        bounds[labels[row] + 2] += 1
    for label in range(2, len(bounds)):
        bounds[label] += bounds[label - 1]
    # Each set's start serves as its next free place, and so ends up as its stop.
    for row in range(len(labels)):
        slot = np.uint64(labels[row] + 1)
        rows[np.uint64(bounds[slot])] = row
        bounds[slot] += 1


def sets_by_label(labels: Ints, n_labels: int) -> RowSets:
    """Return the ascending rows that have each label. Labels must lie in [0, n_labels)."""
    bounds, rows = np.zeros(n_labels + 2, np.int64), np.empty(len(labels), np.int64)
    _counting_sort(frozen(labels, np.int64), bounds, rows)
    bounds = frozen(bounds[:-1], np.int64)
    return RowSets(frozen(rows, np.int64), bounds[:-1], bounds[1:], bounds)
