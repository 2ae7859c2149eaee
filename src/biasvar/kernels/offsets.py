"""Removing large offsets from columns, for solvers that read rows as they are stored."""

from typing import Any

import numpy as np
from scipy import sparse

from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.rows import positions

_SAMPLED_ROWS = 32
# An offset of this many spreads costs a Gram matrix about three digits.
MAX_OFFSET = 30.0


def _large_offsets(sample: np.ndarray, limit: float) -> Floats:
    sample = np.sort(sample, axis=0).astype(np.float64)
    low, middle, high = (sample[len(sample) * eighths // 8] for eighths in (1, 4, 7))
    return np.where(np.abs(middle) > limit * (high - low), middle, 0.0)


def _stored_offsets(X: Any, rows: Ints, sampled: Ints, limit: float, share: float) -> Floats:
    shift, starts = np.zeros(X.shape[1]), X.indptr[sampled]
    sizes = X.indptr[sampled + 1] - starts
    entries, owners = positions(starts, sizes), np.repeat(np.arange(len(sampled)), sizes)
    is_common = np.bincount(X.indices[entries])[X.indices[entries]] >= share * len(sampled)
    columns, places = np.unique(X.indices[entries[is_common]], return_inverse=True)
    sample = np.zeros((len(sampled), len(columns)))
    sample[owners[is_common], places] = X.data[entries[is_common]]
    shift[columns] = _large_offsets(sample, limit)
    if shift.any():
        shift[np.bincount(X[rows].indices, minlength=len(shift)) < share * len(rows)] = 0.0
    return shift


def find_offsets(
    X: Any, weights: Floats | None, limit: float = MAX_OFFSET, stored_share: float = 1.0
) -> Floats:
    """Return a typical value of each column that is over `limit` spreads, and 0 for the rest.

    X is an array, or canonical CSR whose columns count only if `stored_share` of the rows store
    them. Rows of weight 0 have no say.
    """
    rows = np.arange(X.shape[0]) if weights is None else np.flatnonzero(weights)
    if len(rows) == 0:
        return np.zeros(X.shape[1])
    sampled = rows[:: -(-len(rows) // _SAMPLED_ROWS)]
    if isinstance(X, np.ndarray):
        return _large_offsets(X[sampled], limit)
    return _stored_offsets(X, rows, sampled, limit, stored_share)


def remove_offsets(X: Any, weights: Floats | None, limit: float = MAX_OFFSET) -> tuple[Any, Floats]:
    """Return X less its `find_offsets`, and those.

    An intercept absorbs any shift, so the choice changes nothing but rounding.
    """
    # A split may hold out the few rows that lack a column. Filling those in at most doubles it.
    shift = find_offsets(X, weights, limit, stored_share=0.5)
    if not shift.any():
        return X, shift
    if isinstance(X, np.ndarray):
        return np.subtract(X, shift, order="C"), shift
    return X - sparse.csr_array(shift[None])[np.zeros(X.shape[0], np.int64)], shift
