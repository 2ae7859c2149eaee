"""Sorted columns, and the bins that a resample's own rows cut them into.

An entry of a sorted column is one word: the rank of a value, and below it the value's row.
"""

from typing import NamedTuple

import numpy as np

from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.compiling import inlined, kernel, uncounted
from biasvar.kernels.memory import prefetch
from biasvar.kernels.rows import RowSets
from biasvar.kernels.trees.words import bit_length, choose, signed, to_bits, unsigned

RANK_SHIFT = 32
ROW_MASK = 2**RANK_SHIFT - 1
MISSING_RANK = 2**31 - 1
_MAGNITUDE = 2**63 - 1
# Above infinity, and with no bits in the place of a row.
_MISSING_KEY = _MAGNITUDE & ~ROW_MASK
_ROWS_AHEAD = 16
# A threshold lies this share of its gap above the middle. A value in the very middle, as whole
# numbers often are, then goes left in any units, and not as rounding decides.
NUDGE = 1.37e-6


class Samples(NamedTuple):
    """The training rows of some resamples, each drawn from a span of rows that is sorted."""

    X: Floats
    targets: Floats
    weights: Floats
    sets: RowSets  # Rows of weight 0 are left out.
    entries: Ints  # Columns × rows, sorted within each span. Rows count from the span's start.
    spans: Ints  # Sets × (start, stop).


@inlined
def _key(value: float) -> int:
    """Return a word that orders as the value does, with missing values last."""
    bits = to_bits(value)
    return choose(value != value, _MISSING_KEY, choose(bits < 0, -(bits & _MAGNITUDE), bits))


@kernel
def fill_keys(X: Floats, first: int, start: int, stop: int, lines: Ints, lost: Ints) -> None:
    """Write words to sort, for a span of the columns from `first`: leading bits, then the row.

    `lost` gains the bits that each column's words leave out. Whole numbers and float32 have none.
    """
    mask = (1 << bit_length(float(stop - start))) - 1
    for row in range(stop - start):
        ahead = (start + row + _ROWS_AHEAD) * X.shape[1] + first
        prefetch(X, ahead)
        prefetch(X, ahead + len(lines) - 1)
        for line in range(len(lines)):
            key = _key(X[unsigned(start + row), unsigned(first + line)])
            lines[line, unsigned(start + row)] = key & ~mask | row
            lost[line] |= key & mask


@kernel
def rank_entries(X: Floats, first: int, start: int, stop: int, lines: Ints, lost: Ints) -> bool:
    """Turn those words, once sorted, into entries. Ranks count from 1.

    Values that share their leading bits are put in order here. Returns False if too many are not.
    """
    mask = (1 << bit_length(float(stop - start))) - 1
    for line in range(len(lines)):
        words, feature = lines[line, start:stop], unsigned(first + line)
        leading, top, patience = words[0] ^ mask + 1, 0, 4 * len(words)
        # First the rank's place holds 1 wherever the value rises.
        for place in range(len(words)):
            word, at = words[place], place
            entry = 1 << RANK_SHIFT | word & mask
            if word ^ leading | mask != mask:
                leading, top = word, at
            elif lost[line] == 0:
                entry = word & mask
            else:
                key = _key(X[unsigned(start + (word & mask)), feature])
                while at > top:
                    earlier = _key(X[unsigned(start + (words[at - 1] & mask)), feature])
                    if earlier <= key:
                        entry ^= signed(earlier == key) << RANK_SHIFT
                        break
                    words[at], at, patience = words[at - 1], at - 1, patience - 1
                if patience < 0:
                    return False
            words[unsigned(at)] = entry
        rank, present = 0, top if leading >= _MISSING_KEY else len(words)
        for place in range(len(words)):
            word = words[place]
            rank += word & ~ROW_MASK
            words[place] = word & ROW_MASK | (
                rank if place < present else MISSING_RANK << RANK_SHIFT
            )
    return True


@kernel
def fill_places(entries: Ints, spans: Ints, places: np.ndarray) -> None:
    """Write each entry's place in its span at its row, or 0 if it has the span's lowest value."""
    for line in range(len(places)):
        done = 0  # Sets may share a span.
        for span in range(len(spans)):
            start, stop = spans[span, 0], spans[span, 1]
            for place in range(unsigned(done), unsigned(stop)):
                entry = entries[line, place]
                is_higher = entry ^ entries[line, unsigned(start)] > ROW_MASK
                places[line, unsigned(start + (entry & ROW_MASK))] = (
                    signed(place) - start
                ) * is_higher
            done = stop


@uncounted
def select_entries(column: Ints, counts: Ints, max_bins: int, out: Ints) -> int:
    """Copy the entries of the rows that have a count, and return how many. `out` needs one spare.

    If `max_bins` is not 0, each rank is replaced by a bin. Bins hold nearly equal counts, and every
    value has its own if there are enough.
    """
    size = 0
    for place in range(len(column)):
        out[unsigned(size)] = column[place]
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


@inlined
def threshold_between(low: float, high: float) -> float:
    """Return a threshold that keeps `low` on the left, and not `high`, which may be missing."""
    if high != high:
        return np.inf
    middle = (0.5 - NUDGE) * low + (0.5 + NUDGE) * high
    # Between neighbouring floats the middle can round up.
    return middle if (low <= middle) & (middle < high) else low
