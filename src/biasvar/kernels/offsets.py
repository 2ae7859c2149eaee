"""Removing large offsets from columns, for solvers that read rows as they are stored."""

from typing import Any

import numpy as np

from biasvar.kernels.arrays import Floats, Ints

_SAMPLED_ROWS = 32
# An offset of this many spreads costs a Gram matrix about three digits.
MAX_OFFSET = 30.0


def _large_offsets(sample: np.ndarray, limit: float) -> Floats:
    """Return the typical value of each column that is over `limit` spreads, and 0 for the rest."""
    sample = np.sort(sample, axis=0).astype(np.float64)
    low, middle, high = (sample[len(sample) * eighths // 8] for eighths in (1, 4, 7))
    return np.where(np.abs(middle) > limit * (high - low), middle, 0.0)


def _sampled_rows(n_rows: int, weights: Floats | None) -> Ints:
    rows = np.arange(n_rows) if weights is None else np.flatnonzero(weights)
    return rows[:: -(-len(rows) // _SAMPLED_ROWS)]


def remove_offsets(X: Any, weights: Floats | None, limit: float = MAX_OFFSET) -> tuple[Any, Floats]:
    """Return X less a typical value of each column that is over `limit` spreads, and those values.

    An intercept absorbs any shift, so the choice changes nothing but rounding. Sparse input, and
    dense input with no such column, is returned as it is.
    """
    if not isinstance(X, np.ndarray):
        return X, np.zeros(X.shape[1])
    shift = _large_offsets(X[_sampled_rows(len(X), weights)], limit)
    return (np.subtract(X, shift, order="C") if shift.any() else X), shift


def remove_stored_offsets(X: Any) -> tuple[Floats, Floats]:
    """Do the same to the stored values of a CSR matrix, in the columns that every row stores."""
    shift = np.zeros(X.shape[1])
    if np.diff(X.indptr).min() > 0:
        full = np.flatnonzero(np.bincount(X.indices) == X.shape[0])
        if len(full):
            sample = X[_sampled_rows(X.shape[0], None)][:, full].toarray()
            shift[full] = _large_offsets(sample, MAX_OFFSET)
    return (X.data - shift[X.indices] if shift.any() else X.data), shift
