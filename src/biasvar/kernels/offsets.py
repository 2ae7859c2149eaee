"""Removing large offsets from columns, for solvers that read rows as they are stored."""

from typing import Any

import numpy as np

from biasvar.kernels.arrays import Floats

_SAMPLED_ROWS = 32
# An offset of this many spreads costs a Gram matrix about three digits.
MAX_OFFSET = 30.0


def remove_offsets(X: Any, weights: Floats | None, limit: float = MAX_OFFSET) -> tuple[Any, Floats]:
    """Return X less a typical value of each column that is over `limit` spreads, and those values.

    An intercept absorbs any shift, so the choice changes nothing but rounding. Sparse input, and
    dense input with no such column, is returned as it is.
    """
    if not isinstance(X, np.ndarray):
        return X, np.zeros(X.shape[1])
    rows = np.arange(len(X)) if weights is None else np.flatnonzero(weights)
    sample = np.sort(X[rows[:: -(-len(rows) // _SAMPLED_ROWS)]], axis=0).astype(np.float64)
    low, middle, high = (sample[len(sample) * eighths // 8] for eighths in (1, 4, 7))
    shift = np.where(np.abs(middle) > limit * (high - low), middle, 0.0)
    return (np.subtract(X, shift, order="C") if shift.any() else X), shift
