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
from biasvar.kernels.trees.words import signed, unsigned

MAX_CELLS = MAX_BINS + 1
_FEW_BINS = 32
# Bundles are turned into rows this many at a time, which stay in cache.
_TURNED = 64


class Bundles(NamedTuple):
    codes: np.ndarray  # Each set has room for rows × columns, and holds rows × bundles.
    counts: Ints  # The number of bundles in each set.
    sizes: Ints  # Sets × bundles: its number of cells.
    founders: Ints  # Sets × bundles: its first column.
    partners: Ints  # Sets × columns: the next column of its bundle, or -1.
    bin_of_cell: np.ndarray  # Sets × columns × cells, for a column that shares its bundle.


@helper
def _bundle_set(group: int, offsets: Ints, bins: Bins, bundles: Bundles) -> None:
    first, n_rows, n_features = offsets[group], offsets[group + 1] - offsets[group], len(bins.codes)
    sizes, founders, partners = (
        bundles.sizes[group],
        bundles.founders[group],
        bundles.partners[group],
    )
    # More cells save work on every row, and cost work at every node, which must unpack them.
    limit = int(math.sqrt(n_rows) / 4) if n_rows < (4 * MAX_CELLS) ** 2 else MAX_CELLS
    joint = np.empty((n_features + 1, n_rows), np.uint8)
    cell_of_pair = np.empty(MAX_CELLS * _FEW_BINS, np.int64)
    count, shared, latest = 0, -1, 0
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
        partners[feature] = -1
        if cells <= limit:
            home, column, partners[latest], latest = shared, joint[count], feature, feature
        else:
            home, cells, count = count, bins.n_bins[group, feature] + 1, count + 1
            founders[home] = feature
            shared, latest = (home, feature) if is_narrow else (shared, latest)
        sizes[home] = cells
        for row in range(n_rows):
            joint[home, row] = column[row]

    bundles.counts[group] = count
    for home in range(count):
        feature = founders[home] if partners[founders[home]] >= 0 else -1
        while feature >= 0:
            for row in range(n_rows):
                bundles.bin_of_cell[group, feature, joint[home, row]] = bins.codes[
                    feature, first + row
                ]
            feature = partners[feature]
    codes = bundles.codes[first * n_features :]
    for start in range(0, count, _TURNED):
        for row in range(n_rows):
            for home in range(start, start + _TURNED if start + _TURNED < count else count):
                codes[unsigned(row * count + home)] = joint[unsigned(home), row]


@kernel
def fill_bundles(team: Team, offsets: Ints, bins: Bins, bundles: Bundles) -> None:
    """Bundle the columns of each set, whose rows start at `offsets`."""
    for_each(team, _bundle_set, len(bundles.counts), (offsets, bins, bundles))
