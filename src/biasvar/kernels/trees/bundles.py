"""Packs columns with few bins, such as one-hot columns, into shared bytes.

A bundle's cell stands for one combination of its columns' bins that occurs in the rows. One
histogram update then serves all of those columns.
"""

import math
from typing import NamedTuple

import numpy as np

from biasvar.kernels.arrays import Ints
from biasvar.kernels.compiling import helper, kernel
from biasvar.kernels.parallel import Team, for_each
from biasvar.kernels.trees.bins import MAX_BINS, Bins
from biasvar.kernels.trees.words import signed

MAX_CELLS = MAX_BINS + 1
_FEW_BINS = 32


class Bundles(NamedTuple):
    codes: np.ndarray  # Each set has room for rows × columns, and holds rows × bundles.
    counts: Ints  # The number of bundles in each set.
    sizes: Ints  # Sets × bundles: its number of cells.
    homes: Ints  # Sets × columns: its bundle, or -1 - that if it has the bundle to itself.
    bin_of_cell: np.ndarray  # Sets × columns × cells, for a column that shares its bundle.


@helper
def _bundle_set(group: int, offsets: Ints, bins: Bins, bundles: Bundles) -> None:
    first, n_rows, n_features = offsets[group], offsets[group + 1] - offsets[group], len(bins.codes)
    sizes, homes = bundles.sizes[group], bundles.homes[group]
    # More cells save work on every row, and cost work at every node, which must unpack them.
    limit = int(math.sqrt(n_rows) / 4) if n_rows < (4 * MAX_CELLS) ** 2 else MAX_CELLS
    joint = np.empty((n_features + 1, n_rows), np.uint8)
    cell_of_pair = np.empty(MAX_CELLS * _FEW_BINS, np.int64)
    count, shared, founder = 0, -1, 0
    for feature in range(n_features):
        column, is_narrow = bins.codes[feature, first:], bins.n_bins[group, feature] < _FEW_BINS
        cells = limit + 1
        if is_narrow and shared >= 0:
            cells = 0
            for pair in range(sizes[shared] * _FEW_BINS):
                cell_of_pair[pair] = -1
            for row in range(n_rows):
                pair = signed(joint[shared, row]) * _FEW_BINS + column[row]
                if cell_of_pair[pair] < 0:
                    cell_of_pair[pair], cells = cells, cells + 1
                    if cells > limit:
                        break
                joint[count, row] = cell_of_pair[pair]
        if cells <= limit:
            homes[feature] = homes[founder] = home = shared
            column = joint[count]
        else:
            home, cells, count = count, bins.n_bins[group, feature] + 1, count + 1
            homes[feature] = -1 - home
            shared, founder = (home, feature) if is_narrow else (shared, founder)
        sizes[home] = cells
        for row in range(n_rows):
            joint[home, row] = column[row]

    bundles.counts[group] = count
    for feature in range(n_features):
        for row in range(n_rows if homes[feature] >= 0 else 0):
            cell = joint[homes[feature], row]
            bundles.bin_of_cell[group, feature, cell] = bins.codes[feature, first + row]
    codes = bundles.codes[first * n_features :]
    for row in range(n_rows):
        for home in range(count):
            codes[np.uint64(row * count + home)] = joint[home, row]


@kernel
def fill_bundles(team: Team, offsets: Ints, bins: Bins, bundles: Bundles) -> None:
    """Bundle the columns of each set, whose rows start at `offsets`."""
    for_each(team, _bundle_set, len(bundles.counts), (offsets, bins, bundles))
