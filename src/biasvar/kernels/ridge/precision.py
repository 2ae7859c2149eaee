"""How little of a column the others must leave for the rest to be only the input's rounding."""

from typing import NamedTuple

import numpy as np

from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.scatter import ROUNDING

_DOUBLE_TOLERANCE, _SINGLE_TOLERANCE = 1e-13, 5e-7
# An offset may raise float32's tolerance this far. Beyond it, moments would keep the column.
_MOST_SINGLE_RISE = 6.0


class Precision(NamedTuple):
    is_single: bool
    magnitudes: Floats  # The length that each column lost in centring, which adds to its noise.

    @property
    def tolerance(self) -> float:
        """A column is dependent when the others explain all but this share of its scale."""
        return _SINGLE_TOLERANCE if self.is_single else _DOUBLE_TOLERANCE

    def scales(self, lengths: Floats, columns: Ints | slice = slice(None)) -> Floats:
        """Return the scales of columns with these centred lengths."""
        magnitudes = self.magnitudes[columns]
        if self.is_single:
            lengths = magnitudes.clip(lengths, _MOST_SINGLE_RISE * lengths)
        return np.maximum(lengths, magnitudes * ROUNDING / self.tolerance)

    def without_noise(self, mix: Floats, sensitivity: Floats) -> Floats:
        """Zero the rounding in a dependency, which would tie columns whose units are far apart."""
        noise = _SINGLE_TOLERANCE if self.is_single else 10 * ROUNDING
        return np.where(np.abs(mix) < noise * sensitivity[:, None], 0.0, mix)
