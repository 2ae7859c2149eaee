"""How little of a column the others must leave for the rest to be only the input's rounding."""

from typing import NamedTuple

import numpy as np

from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.scatter import ROUNDING

_DOUBLE_TOLERANCE, _SINGLE_TOLERANCE = 1e-13, 5e-7
# An offset may raise float32's tolerance this far. Beyond it, moments would keep the column.
_MOST_SINGLE_RISE = 6.0
# A few huge values may raise it this far. Their rounding says nothing about the other rows.
_MOST_OUTLIER_RISE, _SAMPLED_ROWS = 200.0, 64


def typical_lengths(X: np.ndarray, weights: Floats) -> Floats:
    """Return each column's length if all its values were of the median size among its non-zeros."""
    rows = np.flatnonzero(weights)
    sizes = np.abs(X[rows[:: len(rows) // _SAMPLED_ROWS + 1]], dtype=np.float64)
    middles = np.count_nonzero(sizes, axis=0) // 2
    ordered = np.sort(np.where(sizes > 0, sizes, np.inf), axis=0)
    return ordered[middles, np.arange(X.shape[1])] * np.sqrt(weights.sum())


class Precision(NamedTuple):
    is_single: bool
    magnitudes: Floats  # The length that each column lost in centring, which adds to its noise.
    typical: Floats  # From `typical_lengths`, or infinite.

    @property
    def tolerance(self) -> float:
        """A column is dependent when the others explain all but this share of its scale."""
        return _SINGLE_TOLERANCE if self.is_single else _DOUBLE_TOLERANCE

    def scales(self, lengths: Floats, columns: Ints | slice = slice(None)) -> Floats:
        """Return the scales of columns with these centred lengths."""
        magnitudes = self.magnitudes[columns]
        if self.is_single:
            least = lengths * (_DOUBLE_TOLERANCE / _SINGLE_TOLERANCE)
            most = np.maximum(_MOST_OUTLIER_RISE * self.typical[columns], least)
            lengths = np.minimum(magnitudes.clip(lengths, _MOST_SINGLE_RISE * lengths), most)
        return np.maximum(lengths, magnitudes * ROUNDING / self.tolerance)

    def without_noise(self, mix: Floats, sensitivity: Floats) -> Floats:
        """Zero the rounding in a dependency, which would tie columns whose units are far apart."""
        noise = _SINGLE_TOLERANCE if self.is_single else 10 * ROUNDING
        return np.where(np.abs(mix) < noise * sensitivity[:, None], 0.0, mix)
