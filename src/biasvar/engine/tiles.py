"""Orders the rows of a narrow table so that those with similar values lie together.

The rows of a leaf then share cache lines, and rows that are predicted in turn share nodes.
"""

import numpy as np

from biasvar.kernels.arrays import Floats, Ints, frozen
from biasvar.kernels.rows import RowSets, flat_rows, row_sets, set_sizes
from biasvar.kernels.trees.columns import ROW_MASK, Samples

# With more columns, a tile is too coarse in each of them to help.
MOST_TILED_COLUMNS = 8
_TILE_BITS = 16  # NumPy's stable sort takes linear time on keys this short.


def _tile_numbers(entries: Ints) -> np.ndarray:
    """Return each row's tile along a Z-order curve through the quantiles of the columns."""
    n_columns, n_rows = entries.shape
    bits, tiles = _TILE_BITS // n_columns, np.zeros(n_rows, np.uint16)
    quantiles = np.arange(2**bits, dtype=np.uint16)
    spaced = sum((quantiles >> bit & 1) << bit * n_columns for bit in range(bits))
    by_place = np.repeat(spaced, n_rows // len(quantiles) + 1)[:n_rows]
    for column, line in enumerate(entries):
        tiles[line & ROW_MASK] |= by_place << column
    return tiles


class TiledTable:
    """A copy of a sorted table, with its rows in order of tiles."""

    def __init__(self, X: Floats, targets: Floats, weights: Floats, entries: Ints) -> None:
        self._tiles = _tile_numbers(entries)
        old, self._numbers = self._tiles.argsort(kind="stable"), np.empty(len(X), np.int64)
        self._numbers[old] = np.arange(len(X))
        self._values = [frozen(part.take(old, axis=0)) for part in (X, targets, weights)]
        self._entries = frozen(entries & ~ROW_MASK | self._numbers[entries & ROW_MASK], np.int64)

    def renumber(self, samples: Samples) -> Samples:
        """Return training sets of the whole table as the same sets of this copy."""
        (X, targets, weights), offsets = self._values, samples.sets.offsets
        sets = row_sets(self._numbers[flat_rows(samples.sets)], offsets[:-1], offsets[1:])
        return Samples(X, targets, weights, sets, self._entries, samples.spans)

    def reorder(self, sets: RowSets) -> tuple[RowSets, Ints]:
        """Return the sets with their rows in order of tiles, and the line that each row had."""
        rows, owners = flat_rows(sets), np.repeat(np.arange(len(sets.starts)), set_sizes(sets))
        lines = np.lexsort([self._tiles[rows], owners])
        return row_sets(rows[lines], sets.offsets[:-1], sets.offsets[1:]), lines
