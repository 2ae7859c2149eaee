"""Decides whether a scaler in front of trees can be skipped."""

import numpy as np

from biasvar.engine.chunks import runs
from biasvar.engine.dataset import Dataset
from biasvar.kernels.trees.columns import NUDGE

_CELLS_AT_ONCE = 2**15
# More than scaling can round a value by, as a share of its column's largest.
_ROUNDING = 2.0**-50
# Beyond this size, or its inverse, a scaler's squares leave the range of floats.
_LEAST_SIZE = 1e-140


def scaling_changes_nothing(data: Dataset) -> bool:
    """Return whether trees split finite X as they would after any shift and scale of its columns.

    That fails only where rounding would merge two values, or move one across a threshold.
    """
    X = data.matrix
    if X.dtype != np.float64:
        return False
    for columns in runs(X.shape[1], max(1, _CELLS_AT_ONCE // len(X))):
        lines = np.fmin(X[:, columns].T, np.inf, order="C")  # NaN would turn off the fast sort.
        lines.sort()
        lines[lines == np.inf] = np.nan
        largest = np.fmax.reduce(np.abs(lines), axis=1, keepdims=True, initial=_LEAST_SIZE)
        gaps = np.diff(lines / largest)[lines[:, 1:] > lines[:, :-1]]
        is_merged = (gaps < _ROUNDING).any() or largest.max() > 1 / _LEAST_SIZE
        if is_merged or (NUDGE * (gaps[1:] + gaps[:-1]) < _ROUNDING).any():
            return False
    return True
