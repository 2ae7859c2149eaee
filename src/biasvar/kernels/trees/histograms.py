"""The rows of a boosted tree's leaves, and the histograms that sum them up.

Slopes and curvatures are rounded to whole multiples of a tiny step. Their sums are then exact, so
they do not depend on how work is shared between threads, a sibling's histogram follows by
subtraction, and equal splits tie exactly. A row's count rides in the low bits of its curvature.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from biasvar.kernels.arrays import Ints
from biasvar.kernels.compiling import inlined, uncounted
from biasvar.kernels.memory import prefetch
from biasvar.kernels.trees.words import signed, unsigned

_ROWS_AHEAD = 12
# Cells from one bundle's tally to the next. A power of two would crowd them into few cache sets.
STRIDE = 260


class Binned(NamedTuple):
    """The rows of one boosted model. Each thread divides its own shard of them between leaves."""

    columns: np.ndarray  # Columns × rows of all sets.
    first: int  # Where this set starts in `columns`.
    codes: np.ndarray  # Rows × bundles, flat.
    bundle_sizes: Ints
    pairs: Ints  # Each row's (slope, curvature and count).
    order: np.ndarray  # The rows, leaf by leaf within each shard; then as much spare room.
    ranges: Ints  # Shards × (start, stop for each leaf).
    tallies: Ints  # Threads × (slope, curvature and count for each cell of some bundles).
    count_bits: int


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
def add_cell(tally: Ints, cell: int, source: Ints, other: int) -> None:
    """Add a cell of `source` to a cell of `tally`."""
    _add_pair(tally, cell, source[unsigned(2 * other)], source[unsigned(2 * other + 1)])


@uncounted
def tally_rows(data: Binned, slot: int, ranges: Ints, first: int, last: int, tally: Ints) -> None:
    """Sum a leaf's rows, in the shards with these ranges, by their cells in a range of bundles."""
    codes, pairs, row_step, width = data.codes, data.pairs, len(data.bundle_sizes), last - first
    for bundle in range(width):
        for word in range(2 * data.bundle_sizes[first + bundle]):
            tally[unsigned(2 * STRIDE * bundle + word)] = 0
    for shard in range(len(ranges)):
        rows = data.order[0, ranges[shard, 2 * slot] : ranges[shard, 2 * slot + 1]]
        for place in range(len(rows)):
            if place + _ROWS_AHEAD < len(rows):
                ahead = signed(rows[place + _ROWS_AHEAD])
                prefetch(codes, ahead * row_step + first)
                prefetch(codes, ahead * row_step + last - 1)
                prefetch(pairs, 2 * ahead)
            row = signed(rows[place])
            slope, curvature = pairs[unsigned(2 * row)], pairs[unsigned(2 * row + 1)]
            at = row * row_step + first
            for four in range(width >> 2):
                for lane in range(4):
                    bundle = 4 * four + lane
                    cell = STRIDE * bundle + codes[unsigned(at + bundle)]
                    _add_pair(tally, cell, slope, curvature)
            for lane in range(width & 3):
                bundle = width - 1 - lane
                _add_pair(tally, STRIDE * bundle + codes[unsigned(at + bundle)], slope, curvature)


@uncounted
def divide_shard(
    shard: int,
    data: Binned,
    goes_small: np.ndarray,
    feature: int,
    kept: int,
    added: int,
    tallies: bool,
) -> None:
    """Divide a shard's rows between two new leaves, and if it `tallies`, sum those of the smaller.

    `goes_small` is 1 for each bin of `feature` that joins it. Slot 0 as `added` is the root.
    """
    ranges, order = data.ranges[shard], data.order[0]
    if added:
        start, stop = ranges[2 * kept], ranges[2 * kept + 1]
        column = data.columns[feature, data.first :]
        rows, spare = order[start:stop], data.order[1, start:stop]
        n_small = n_large = unsigned(0)
        for place in range(len(rows)):
            row = rows[place]
            step = unsigned(goes_small[column[row]])
            rows[n_large] = spare[n_small] = row
            n_large, n_small = n_large + (step ^ unsigned(1)), n_small + step
        middle = stop - signed(n_small)
        for place in range(stop - middle):
            order[unsigned(middle + place)] = spare[place]
        ranges[2 * kept + 1], ranges[2 * added], ranges[2 * added + 1] = middle, middle, stop
    if tallies:
        own, width = data.ranges[shard : shard + 1], len(data.bundle_sizes)
        tally_rows(data, added, own, signed(0), width, data.tallies[shard])
