"""Turns each resample's training rows into bin numbers of one byte, for boosting."""

from typing import NamedTuple

import numpy as np

from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.compiling import helper, kernel
from biasvar.kernels.parallel import Team, for_each
from biasvar.kernels.trees.columns import (
    MISSING_RANK,
    RANK_SHIFT,
    ROW_MASK,
    Samples,
    select_entries,
    threshold_between,
)

MAX_BINS = 255


class Bins(NamedTuple):
    codes: np.ndarray  # Columns × training rows, set after set. Missing is one past the last bin.
    edges: Floats  # Sets × columns × bins: the largest value that each bin takes.
    n_bins: Ints  # Sets × columns.


@helper
def _bin_column(task: int, samples: Samples, max_bins: int, bins: Bins) -> None:
    group, feature = task // len(bins.codes), task % len(bins.codes)
    first, last = samples.spans[group, 0], samples.spans[group, 1]
    rows = samples.sets.rows[samples.sets.starts[group] : samples.sets.stops[group]]
    counts, entries = np.empty(last - first, np.int64), np.empty(len(rows) + 1, np.int64)
    for row in range(last - first):
        counts[row] = 0
    for place in range(len(rows)):
        counts[rows[place] - first] += 1
    size = select_entries(samples.entries[feature, first:last], counts, max_bins, entries)
    code_of_row, current = np.empty(last - first, np.uint8), 0
    for place in range(size):
        code, row = entries[place] >> RANK_SHIFT, entries[place] & ROW_MASK
        if code != current and code != MISSING_RANK:
            low = samples.X[first + (entries[place - 1] & ROW_MASK), feature]
            high = samples.X[first + row, feature]
            bins.edges[group, feature, current], current = threshold_between(low, high), code
        code_of_row[row] = current + (code == MISSING_RANK)
    bins.edges[group, feature, current], bins.n_bins[group, feature] = np.inf, current + 1
    for place in range(len(rows)):
        bins.codes[feature, samples.sets.offsets[group] + place] = code_of_row[rows[place] - first]


@kernel
def fill_bins(team: Team, samples: Samples, max_bins: int, bins: Bins) -> None:
    """Cut every column into at most `max_bins` bins, anew for each set."""
    for_each(team, _bin_column, bins.n_bins.size, (samples, max_bins, bins))
