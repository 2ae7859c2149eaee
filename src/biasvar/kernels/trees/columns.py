"""Sorted columns, and the bins that a resample's own rows cut them into.

An entry of a sorted column is one word: the rank of a value, and below it the value's row.
"""

from typing import NamedTuple

import numpy as np

from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.compiling import kernel, uncounted
from biasvar.kernels.rows import RowSets
from biasvar.kernels.trees.words import signed

RANK_SHIFT = 32
ROW_MASK = 2**RANK_SHIFT - 1
MISSING_RANK = 2**31 - 1
RADIX = 256
_FEW_ENTRIES = 48
_FEW_RANKS = 4


class Samples(NamedTuple):
    """The training rows of some resamples, each drawn from a span of rows that is sorted."""

    X: Floats
    targets: Floats
    weights: Floats
    sets: RowSets  # Rows of weight 0 are left out.
    entries: Ints  # Columns × rows, sorted within each span. Rows count from the span's start.
    spans: Ints  # Sets × (start, stop).


@kernel
def rank_entries(values: Floats, order: Ints) -> None:
    """Turn each line of `order`, which has sorted that line of `values`, into entries.

    Infinity stands for a missing value.
    """
    for line in range(len(order)):
        rank, previous = 0, -np.inf
        for place in range(order.shape[1]):
            row, value = order[line, place], values[line, place]
            rank += value != previous
            previous = value
            order[line, place] = (MISSING_RANK if value == np.inf else rank) << RANK_SHIFT | row


@kernel
def fill_ranks(entries: Ints, starts: Ints, ranks: np.ndarray) -> None:
    """Write each entry's rank at its row. `starts` gives the start of each place's span."""
    for line in range(len(entries)):
        for place in range(len(starts)):
            entry = entries[line, place]
            ranks[line, starts[place] + (entry & ROW_MASK)] = entry >> RANK_SHIFT


@uncounted
def select_entries(column: Ints, counts: Ints, max_bins: int, out: Ints) -> int:
    """Copy the entries of the rows that have a count, and return how many. `out` needs one spare.

    If `max_bins` is not 0, each rank is replaced by a bin. Bins hold nearly equal counts, and every
    value has its own if there are enough.
    """
    size = 0
    for place in range(len(column)):
        out[np.uint64(size)] = column[place]
        size += counts[column[place] & ROW_MASK] > 0
    if max_bins == 0:
        return size
    present, values_left, count_left, previous = 0, 0, 0, -1
    while present < size and out[present] >> RANK_SHIFT != MISSING_RANK:
        values_left += out[present] >> RANK_SHIFT != previous
        previous = out[present] >> RANK_SHIFT
        count_left += counts[out[present] & ROW_MASK]
        present += 1
    current, filled, previous = 0, 0, -1
    for place in range(present):
        rank, row = out[place] >> RANK_SHIFT, out[place] & ROW_MASK
        if rank != previous:
            bins_left = max_bins - current
            if filled > 0 and (filled * bins_left >= count_left or values_left < bins_left):
                current, count_left, filled = current + 1, count_left - filled, 0
            values_left, previous = values_left - 1, rank
        filled += counts[row]
        out[place] = current << RANK_SHIFT | row
    return size


@uncounted
def sort_by_rank(entries: Ints, ranks: np.ndarray, spare: Ints) -> None:
    """Give entries their rows' ranks, and sort them. `spare` needs RADIX more places than they."""
    size, any_bits, all_bits, least = len(entries), 0, -1, MISSING_RANK
    for place in range(size):
        row = entries[place] & ROW_MASK
        rank = signed(ranks[row])
        entries[place] = spare[place] = rank << RANK_SHIFT | row
        any_bits, all_bits = any_bits | rank, all_bits & rank
        least = rank if rank < least else least
    varying = any_bits ^ all_bits
    if 0 < varying < _FEW_RANKS:
        # The zeros of a one-hot column would all queue for one counter, so they go first.
        rest = np.uint64(0)
        for place in range(size):
            entry = entries[place]
            entries[np.uint64(place) - rest] = spare[rest] = entry
            rest += np.uint64(entry >> RANK_SHIFT != least)
        entries, size = entries[size - signed(rest) :], signed(rest)
        varying = 0
        for place in range(size):
            entries[place] = spare[place]
            varying |= (spare[place] ^ spare[0]) >> RANK_SHIFT
    if varying and size <= _FEW_ENTRIES:
        # Counting the smaller entries takes more steps than inserting, but none is a branch.
        for place in range(size):
            smaller = 0
            for other in range(size):
                smaller += spare[other] < spare[place]
            entries[np.uint64(smaller)] = spare[place]
        return
    starts, shift = spare[size:], RANK_SHIFT
    while varying:
        for digit in range(RADIX):
            starts[digit] = 0
        for place in range(size):
            spare[place] = entry = entries[place]
            starts[entry >> shift & RADIX - 1] += 1
        total = 0
        for digit in range(RADIX):
            starts[digit], total = total, total + starts[digit]
        for place in range(size):
            digit = spare[place] >> shift & RADIX - 1
            entries[np.uint64(starts[digit])] = spare[place]
            starts[digit] += 1
        varying, shift = varying >> 8, shift + 8


@uncounted
def threshold_between(low: float, high: float) -> float:
    """Return a threshold that keeps `low` on the left, and not `high`, which may be missing."""
    if high != high:
        return np.inf
    middle = 0.5 * low + 0.5 * high
    # Between neighbouring floats the middle can round up.
    return middle if low <= middle < high else low
