"""The histogram search, which tries a cut after every bin. Each thread takes some of the columns.

A thread sums a few columns, and searches them while they are in cache.
"""

from typing import Any, NamedTuple

import numpy as np

from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.compiling import inlined, uncounted
from biasvar.kernels.streams import draw_below
from biasvar.kernels.trees.histograms import STRIDE, Binned, add_cell, tally_rows
from biasvar.kernels.trees.words import as_float, choose, signed, to_bits, unsigned

_BIN_MASK = 255
# The words that describe a cut, and room that keeps two threads' cuts in different cache lines.
_SCORE, _FEATURE, _CUT, _MISSING_LEFT, _HAS_MISSING, _LEFT_SLOPE, _LEFT_PACKED = range(7)
CUT_WORDS = 16
NO_HISTOGRAM = NO_SIBLING = -1
# The bundles that a thread tallies at once.
BLOCK = 32


class Search(NamedTuple):
    """What the search needs beyond the rows."""

    founders: Ints
    partners: Ints
    bin_of_cell: np.ndarray
    cell_starts: Ints  # Where each column's bins start in a histogram, and where the last ends.
    # Room for one column for each thread, and then the histograms that leaves keep. A column has
    # the running sums of its slopes, and then those of its curvatures and counts.
    pool: Ints
    tried: np.ndarray  # (The smaller new leaf, the larger) × columns.
    cuts: Ints  # Those two leaves, for each thread in turn × the words of its best cut.


class Job(NamedTuple):
    """Which new leaf to sum and search."""

    slot: int
    child: int  # 0 for the smaller of the two, and 1 for the larger.
    sibling: int  # If it holds their parent's histogram, that becomes its own and is searched too.
    is_tallied: bool  # Whether each shard has summed its own rows of the leaf already.
    min_count: int  # In each child of a cut.


class Steps(NamedTuple):
    """The penalty and the least curvature of a leaf, in steps of curvature."""

    l2: float
    min_curvature: float


@inlined
def start_search(search: Search, child: int, state: np.uint64, wanted: int) -> None:
    """Draw the columns that one of two new leaves tries."""
    n_features = search.tried.shape[1]
    for feature in range(n_features):
        is_tried = wanted > 0
        if 0 < wanted < n_features - feature:
            state, ticket = draw_below(state, n_features - feature)
            is_tried = signed(ticket) < wanted
        search.tried[child, feature], wanted = is_tried, wanted - is_tried
    for thread in range(len(search.cuts) >> 1):
        search.cuts[2 * thread + child, _SCORE] = 0


@inlined
def _cuts_between(packed: Ints, count_mask: int, least: int, most: int) -> tuple[int, int]:
    """Return the range of cuts that leave from `least` to `most` rows on the left."""
    low, high, span = 0, 0, len(packed) + 1
    while span > 1:
        half = span >> 1
        low = choose(packed[unsigned(low + half - 1)] & count_mask < least, low + half, low)
        high = choose(packed[unsigned(high + half - 1)] & count_mask <= most, high + half, high)
        span -= half
    return low, high


@inlined
def _beats(score: int, feature: int, best: Ints) -> bool:
    """Return whether a cut is better than the best so far. The first column wins a tie."""
    return (score > best[_SCORE]) | (score == best[_SCORE]) & (feature < best[_FEATURE])


@inlined
def _search_column(
    sums: Ints, feature: int, count_bits: int, min_count: int, steps: Steps, best: Ints
) -> None:
    """Keep a column's best cut, if it beats `best`. The first bin wins a tie."""
    n_bins, count_mask, shift = (len(sums) >> 1) - 1, (1 << count_bits) - 1, count_bits & 63
    slopes, packed = sums[:n_bins], sums[n_bins + 1 : 2 * n_bins + 1]
    total_slope, total_packed = sums[unsigned(n_bins)], sums[unsigned(2 * n_bins + 1)]
    missing_slope = total_slope - slopes[unsigned(n_bins - 1)]
    missing_packed = total_packed - packed[unsigned(n_bins - 1)]
    slope, curvature, (l2, least) = float(total_slope), float(total_packed >> shift), steps
    max_count = (total_packed & count_mask) - min_count
    for missing_left in range(1 + (missing_packed != 0)):
        extra_slope, extra_packed = missing_left * missing_slope, missing_left * missing_packed
        # The bin rides in the score's last bits, so one maximum finds both.
        top, extra = 0, extra_packed & count_mask
        low, high = _cuts_between(packed, count_mask, min_count - extra, max_count - extra)
        for place in range(unsigned(low), unsigned(high)):
            left = as_float(unsigned(packed[place] + extra_packed) >> unsigned(shift))
            left_slope = as_float(slopes[place] + extra_slope)
            right, right_slope = curvature - left, slope - left_slope
            is_allowed = (left >= least) & (right >= least)
            left, right = left + l2, right + l2
            score = left_slope * left_slope * right + right_slope * right_slope * left
            key = ((to_bits(score / (left * right)) | _BIN_MASK) - signed(place)) * is_allowed
            top = key if key > top else top
        if top and _beats(top | _BIN_MASK, feature, best):
            cut = unsigned(~top & _BIN_MASK)
            best[_SCORE], best[_FEATURE], best[_CUT] = top | _BIN_MASK, feature, cut
            best[_MISSING_LEFT], best[_HAS_MISSING] = missing_left, missing_packed != 0
            best[_LEFT_SLOPE] = slopes[cut] + extra_slope
            best[_LEFT_PACKED] = packed[cut] + extra_packed


@uncounted
def search_columns(
    thread: int, data: Binned, search: Search, leaves: np.ndarray, job: Job, steps: Steps
) -> None:
    """Sum and search a thread's share of a new leaf's columns. A root also gets its own sums."""
    slot, child, sibling, is_tallied, min_count = job
    sizes, tally, pool, leaf = data.bundle_sizes, data.tallies[thread], search.pool, leaves[slot]
    n_threads, spare = len(data.tallies), (len(tally) >> 1) - STRIDE
    tallied = thread * len(sizes) // n_threads
    stop, origin = (thread + 1) * len(sizes) // n_threads, 0
    for bundle in range(tallied, stop):
        if bundle == tallied and not is_tallied:
            origin, tallied = bundle, bundle + BLOCK if bundle + BLOCK < stop else stop
            tally_rows(data, slot, data.ranges, origin, tallied, tally)
        home, feature = STRIDE * (bundle - origin), search.founders[bundle]
        for shard in range(n_threads * is_tallied):
            for cell in range(home, home + sizes[bundle] * (shard != thread)):
                add_cell(tally, cell, data.tallies[shard], cell)
        source = spare if search.partners[feature] >= 0 else home
        while feature >= 0:
            start = search.cell_starts[feature]
            n_cells = search.cell_starts[feature + 1] - start
            if source == spare:  # A column that shares a bundle is first unpacked.
                for word in range(2 * n_cells):
                    tally[unsigned(2 * spare + word)] = 0
                for cell in range(sizes[bundle]):
                    add_cell(tally, spare + search.bin_of_cell[feature, cell], tally, home + cell)
            at = 2 * STRIDE * thread if leaf.start == NO_HISTOGRAM else leaf.start + 2 * start
            sums, slope, packed = pool[at : at + 2 * n_cells], 0, 0
            for cell in range(n_cells):
                slope += tally[unsigned(2 * (source + cell))]
                packed += tally[unsigned(2 * (source + cell) + 1)]
                sums[cell], sums[unsigned(n_cells + cell)] = slope, packed
            if feature == 0:
                leaf.slope, leaf.curvature = slope, packed >> data.count_bits
            for turn in range(child, child + 1 + (sibling != NO_SIBLING)):
                if turn > child:
                    at, part = leaves[sibling].start + 2 * start, sums
                    sums = pool[at : at + 2 * n_cells]
                    for word in range(len(sums)):
                        sums[word] -= part[word]
                if search.tried[turn, feature]:
                    best = search.cuts[2 * thread + turn]
                    _search_column(sums, feature, data.count_bits, min_count, steps, best)
            feature = search.partners[feature]


@inlined
def record_split(
    cuts: Ints, child: int, count_bits: int, edges: Floats, l2: float, leaf: Any
) -> None:
    """Give a leaf the best of the threads' cuts, or a gain of 0."""
    best = cuts[child]
    for thread in range(len(cuts) >> 1):
        other = cuts[2 * thread + child]
        best = other if _beats(other[_SCORE], other[_FEATURE], best) else best
    slope, curvature, leaf.gain = float(leaf.slope), float(leaf.curvature), 0.0
    unsplit = slope * slope / (curvature + l2)
    if best[_SCORE] <= to_bits(abs(unsplit) * (1.0 + 1e-12)) | _BIN_MASK:
        return
    leaf.feature, leaf.cut = best[_FEATURE], best[_CUT]
    leaf.threshold = edges[leaf.feature, leaf.cut]
    leaf.left_count = best[_LEFT_PACKED] & (1 << count_bits) - 1
    is_right_larger = 2 * leaf.left_count <= leaf.count
    leaf.missing_right = best[_MISSING_LEFT] == 0 if best[_HAS_MISSING] else is_right_larger
    leaf.left_slope, leaf.left_curvature = best[_LEFT_SLOPE], best[_LEFT_PACKED] >> count_bits
    left, left_slope = float(leaf.left_curvature), float(leaf.left_slope)
    right_slope = slope - left_slope
    score = right_slope * right_slope / (curvature - left + l2)
    leaf.gain = score + left_slope * left_slope / (left + l2) - unsplit


@inlined
def apply_split(cell_starts: Ints, large: Any, small: Any, goes_small: np.ndarray) -> None:
    """Mark the bins that go to the smaller of two new leaves, and share out their parent's sums."""
    n_bins = cell_starts[large.feature + 1] - cell_starts[large.feature] - 1
    cut, large_is_left = large.cut, large.is_left
    for code in range(n_bins):
        goes_small[code] = (code > cut) == large_is_left
    goes_small[n_bins] = large.missing_right == large_is_left
    small.slope = large.slope - large.left_slope if large.is_left else large.left_slope
    small.curvature = (
        large.curvature - large.left_curvature if large.is_left else large.left_curvature
    )
    large.slope -= small.slope
    large.curvature -= small.curvature
