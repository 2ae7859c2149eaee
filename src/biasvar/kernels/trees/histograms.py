"""The histogram search, for boosting.

Slopes and curvatures are rounded to whole multiples of a tiny step. Their sums are then exact, so
they do not depend on how rows are shared between threads, a sibling's histogram follows by
subtraction, and equal splits tie exactly. A row's count rides in the low bits of its curvature.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.compiling import inlined, uncounted
from biasvar.kernels.memory import prefetch
from biasvar.kernels.streams import draw_below
from biasvar.kernels.trees.grower import NO_SPLIT
from biasvar.kernels.trees.words import as_float, choose, signed, to_bits, unsigned

_BIN_MASK = 255
_ROWS_AHEAD = 12
# Cells from one bundle's tally to the next. A power of two would crowd them into few cache sets.
STRIDE = 260


class Binned(NamedTuple):
    """The rows of one boosted model. Each thread works on its own shard of them."""

    columns: np.ndarray  # Columns × rows of all sets.
    first: int  # Where this set starts in `columns`.
    codes: np.ndarray  # Rows × bundles, flat.
    bundle_sizes: Ints
    homes: Ints
    bin_of_cell: np.ndarray
    cell_starts: Ints  # Where each column's bins start in a histogram, and where the last ends.
    pairs: Ints  # Each row's (slope, curvature and count).
    order: np.ndarray  # The rows, leaf by leaf within each shard; then as much spare room.
    ranges: Ints  # Shards × (start, stop for each leaf).
    tallies: Ints  # Shards × (slope, curvature and count for each cell of each bundle).
    # Histograms, cumulative within each column: a line of slopes, then one of curvatures.
    pool: Ints
    goes_small: np.ndarray  # For each bin of the split being made: 1 if it joins the smaller child.
    count_bits: int


class Steps(NamedTuple):
    """The penalty and the least curvature of a leaf, in steps of curvature."""

    l2: float
    min_curvature: float


@intrinsic
def _add_pair(typing_context: Any, array: Any, cell: Any, first: Any, second: Any) -> Any:
    """Add to two neighbouring words with one instruction."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pair_type = ir.VectorType(ir.IntType(64), 2)
        data = context.make_array(array)(context, builder, args[0]).data
        address = builder.gep(builder.bitcast(data, pair_type.as_pointer()), [args[1]])
        pair = ir.Constant(pair_type, None)
        for lane in range(2):
            pair = builder.insert_element(pair, args[2 + lane], ir.IntType(32)(lane))
        builder.store(builder.add(builder.load(address, align=8), pair), address, align=8)

    return types.void(array, types.int64, types.int64, types.int64), emit


@inlined
def _add_cell(tally: Ints, cell: int, source: Ints, other: int) -> None:
    _add_pair(tally, cell, source[unsigned(2 * other)], source[unsigned(2 * other + 1)])


@uncounted
def tally_shard(
    shard: int, data: Binned, leaves: np.ndarray, kept: int, added: int, counts: bool
) -> None:
    """Divide a shard's rows between two new leaves and tally the smaller if it `counts`.

    Slot 0 as `added` is the root, which is only tallied.
    """
    ranges, order = data.ranges[shard], data.order[0]
    if added:
        start, stop, goes_small = ranges[2 * kept], ranges[2 * kept + 1], data.goes_small
        column = data.columns[leaves[kept].feature, data.first :]
        rows, spare, n_small = order[start:stop], data.order[1, start:stop], unsigned(0)
        n_large = unsigned(0)
        for place in range(len(rows)):
            row = rows[place]
            step = unsigned(goes_small[column[row]])
            rows[n_large] = spare[n_small] = row
            n_large, n_small = n_large + (step ^ unsigned(1)), n_small + step
        middle = stop - signed(n_small)
        for place in range(stop - middle):
            order[unsigned(middle + place)] = spare[place]
        ranges[2 * kept + 1], ranges[2 * added], ranges[2 * added + 1] = middle, middle, stop
    if not counts:
        return
    rows, tally = order[ranges[2 * added] : ranges[2 * added + 1]], data.tallies[shard]
    codes, pairs, width = data.codes, data.pairs, len(data.bundle_sizes)
    for bundle in range(width):
        for word in range(2 * data.bundle_sizes[bundle]):
            tally[unsigned(2 * STRIDE * bundle + word)] = 0
    for place in range(len(rows)):
        if place + _ROWS_AHEAD < len(rows):
            ahead = signed(rows[place + _ROWS_AHEAD])
            prefetch(codes, ahead * width)
            prefetch(pairs, 2 * ahead)
        row = rows[place]
        slope, curvature, at = (
            pairs[unsigned(2 * signed(row))],
            pairs[unsigned(2 * signed(row) + 1)],
            signed(row) * width,
        )
        for four in range(width >> 2):
            for lane in range(4):
                bundle = 4 * four + lane
                _add_pair(tally, STRIDE * bundle + codes[unsigned(at + bundle)], slope, curvature)
        for lane in range(width & 3):
            bundle = width - 1 - lane
            _add_pair(tally, STRIDE * bundle + codes[unsigned(at + bundle)], slope, curvature)


@uncounted
def gather(data: Binned, histogram: int, parent: int) -> None:
    """Sum the shards' tallies into a histogram, and take it from its parent's if it has one."""
    tally, slopes, curvatures = data.tallies[0], data.pool[histogram], data.pool[histogram + 1]
    for shard in range(1, len(data.tallies)):
        for bundle in range(len(data.bundle_sizes)):
            for cell in range(STRIDE * bundle, STRIDE * bundle + data.bundle_sizes[bundle]):
                _add_cell(tally, cell, data.tallies[shard], cell)
    for feature in range(len(data.homes)):
        home, start = data.homes[feature], data.cell_starts[feature]
        n_cells = data.cell_starts[feature + 1] - start
        # A column that shares a bundle is first unpacked, into the room after the last bundle.
        source = STRIDE * (len(data.bundle_sizes) if home >= 0 else -1 - home)
        if home >= 0:
            for word in range(2 * n_cells):
                tally[unsigned(2 * source + word)] = 0
            for cell in range(data.bundle_sizes[home]):
                _add_cell(
                    tally, source + data.bin_of_cell[feature, cell], tally, STRIDE * home + cell
                )
        slope = curvature = 0
        for cell in range(n_cells):
            slope += tally[unsigned(2 * (source + cell))]
            curvature += tally[unsigned(2 * (source + cell) + 1)]
            slopes[unsigned(start + cell)], curvatures[unsigned(start + cell)] = slope, curvature
    for line in range(2 if parent != histogram else 0):
        whole, part = data.pool[parent + line], data.pool[histogram + line]
        for cell in range(len(whole)):
            whole[cell] -= part[cell]


@uncounted
def apply_split(data: Binned, large: Any, small: Any) -> None:
    """Mark the bins that go to each of two new leaves, and share out their parent's sums."""
    n_bins = data.cell_starts[large.feature + 1] - data.cell_starts[large.feature] - 1
    cut, goes_small, large_is_left = large.cut, data.goes_small, large.is_left
    for code in range(n_bins):
        goes_small[code] = (code > cut) == large_is_left
    goes_small[n_bins] = large.missing_right == large_is_left
    small.slope = large.slope - large.left_slope if large.is_left else large.left_slope
    small.curvature = (
        large.curvature - large.left_curvature if large.is_left else large.left_curvature
    )
    large.slope -= small.slope
    large.curvature -= small.curvature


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


@uncounted
def search(data: Binned, edges: Floats, leaf: Any, limits: Any, steps: Steps) -> None:
    """Record a leaf's best split. The first column and bin win a tie."""
    slopes, packed = data.pool[leaf.start], data.pool[leaf.start + 1]
    count_bits, count_mask = unsigned(data.count_bits & 63), (1 << data.count_bits) - 1
    total_slope, total_packed = slopes[len(slopes) - 1], packed[len(packed) - 1]
    slope, curvature = float(total_slope), float(total_packed >> data.count_bits)
    l2, least = steps
    min_count, max_count = limits.min_leaf, leaf.count - limits.min_leaf
    unsplit = slope * slope / (curvature + l2)
    bar, leaf.gain = to_bits(unsplit * (1.0 + 1e-12)) | _BIN_MASK, NO_SPLIT
    n_features, wanted, state = len(data.homes), limits.max_features, leaf.stream
    for feature in range(n_features):
        if wanted < n_features - feature:
            state, ticket = draw_below(state, n_features - feature)
            if ticket >= wanted:
                continue
        wanted -= 1
        start, stop = data.cell_starts[feature], data.cell_starts[feature + 1] - 1
        own_slopes, own_packed = slopes[start:stop], packed[start:stop]
        has_missing = packed[stop - 1] != total_packed
        for missing_left in range(1 + has_missing):
            extra_slope = missing_left * (total_slope - slopes[stop - 1])
            extra_packed = missing_left * (total_packed - packed[stop - 1])
            # The bin rides in the score's last bits, so one maximum finds both.
            best, extra_count = 0, extra_packed & count_mask
            low, high = _cuts_between(
                own_packed, count_mask, min_count - extra_count, max_count - extra_count
            )
            for place in range(unsigned(low), unsigned(high)):
                cut = signed(place)
                both = own_packed[place] + extra_packed
                left = as_float(unsigned(both) >> count_bits)
                left_slope = as_float(own_slopes[place] + extra_slope)
                right, right_slope = curvature - left, slope - left_slope
                is_allowed = (left >= least) & (right >= least)
                left, right = left + l2, right + l2
                score = left_slope * left_slope * right + right_slope * right_slope * left
                key = ((to_bits(score / (left * right)) | _BIN_MASK) - cut) * is_allowed
                best = key if key > best else best
            if best > bar:
                bar, cut = best | _BIN_MASK, _BIN_MASK - (best & _BIN_MASK)
                leaf.feature, leaf.cut, leaf.threshold = feature, cut, edges[feature, cut]
                leaf.left_count = (own_packed[cut] + extra_packed) & count_mask
                is_right_larger = 2 * leaf.left_count <= leaf.count
                leaf.missing_right = missing_left == 0 if has_missing else is_right_larger
                leaf.left_slope = own_slopes[cut] + extra_slope
                leaf.left_curvature = (own_packed[cut] + extra_packed) >> data.count_bits
                left, left_slope = float(leaf.left_curvature), float(leaf.left_slope)
                right_slope = slope - left_slope
                score = right_slope * right_slope / (curvature - left + l2)
                leaf.gain = score + left_slope * left_slope / (left + l2) - unsplit
