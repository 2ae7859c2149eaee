"""The rows of each leaf of an exactly grown tree, listed once and then in each column's order.

A leaf owns one range of words: its members, and then a *run* for each column, from the highest
value down. A word holds its run, its value's rank (for a member, its count) and its row. So one
loop scans all columns, and one loop divides them between two children, however small the leaf.

A run leaves out its column's lowest value, so the zeros of a one-hot column cost nothing. Column c
has run 2c + 1, which starts with the missing values. If there are any, run 2c lists the column
without them, which puts them on the low side of every split.
"""

from typing import Any, NamedTuple

import numpy as np

from biasvar.kernels.arrays import Ints
from biasvar.kernels.compiling import inlined, uncounted
from biasvar.kernels.streams import draw_below
from biasvar.kernels.trees.columns import MISSING_RANK, RANK_SHIFT, ROW_MASK
from biasvar.kernels.trees.ordering import count_larger
from biasvar.kernels.trees.words import signed, unsigned


def fits_words(n_rows: int, n_features: int) -> bool:
    """Return whether a word has room for the runs, ranks and rows of a table."""
    return 2 * (n_rows + 1).bit_length() + (2 * n_features).bit_length() <= 63


class Lists(NamedTuple):
    words: Ints
    row_bits: int  # The rank has as many.
    lowest: Ints  # For each column, a row that has the value that its runs leave out.
    features: Ints  # 0, 1, 2...
    sides: (
        np.ndarray
    )  # For each row: 1 if the best split of its leaf sends it to the smaller child.
    spare: Ints


class Sorting(NamedTuple):
    """What a leaf needs to sort the columns that it tries, in a tree that keeps no runs."""

    entries: Ints  # Columns × rows of all sets.
    places: np.ndarray  # Likewise: each row's place in `entries`. Empty if the tree keeps runs.
    first: int  # This set's span in both.
    last: int
    work: np.ndarray  # Three lines of int32.
    bitmap: Ints


@uncounted
def write_runs(entries: Ints, feature: int, row_bits: int, lowest: Ints, out: Ints, at: int) -> int:
    """Write the runs of a column whose entries are sorted, and return where they end."""
    size = present = len(entries)
    while present and entries[present - 1] >> RANK_SHIFT == MISSING_RANK:
        present -= 1
    skipped = 1
    while skipped < size and entries[skipped] ^ entries[0] <= ROW_MASK:
        skipped += 1
    lowest[feature] = entries[skipped - 1] & ROW_MASK
    shift, mask = row_bits & 63, (1 << row_bits) - 1
    for side in range(present == size, 2):
        top, run = size if side else present, 2 * feature + side << 2 * shift
        for place in range(top - skipped):
            entry = entries[unsigned(top - 1 - place)]
            out[unsigned(at + place)] = run | (entry >> RANK_SHIFT & mask) << shift | entry & mask
        at += top - skipped if top > skipped else 0
    return at


@inlined
def _copy_runs(lists: Lists, leaf: Any, feature: int, at: int) -> int:
    """Copy a leaf's runs of one column to `spare`, and return where they end."""
    words, shift = lists.words, 2 * lists.row_bits + 1 & 63
    place, span = leaf.start + leaf.size - 1, leaf.stop - leaf.start - leaf.size + 1
    while span > 1:  # Finds the last word before the column.
        half = span >> 1
        place += half & (words[unsigned(place + half)] >> shift) - feature >> 63
        span -= half
    for source in range(unsigned(place + 1), unsigned(leaf.stop)):
        if words[source] >> shift != feature:
            break
        lists.spare[unsigned(at)] = words[source]
        at += 1
    return at


@uncounted
def _sort_run(
    members: Ints,
    row_bits: int,
    run: int,
    places: np.ndarray,
    work: np.ndarray,
    bitmap: Ints,
    out: Ints,
) -> int:
    """Write a run in which places stand for ranks, and return its length."""
    keys, rows, order, size = work[0], work[1], work[2], unsigned(0)
    shift, mask = row_bits & 63, (1 << row_bits) - 1
    for place in range(len(members)):
        row = members[place] & mask
        key = places[unsigned(row)]
        keys[size], rows[size] = key, row
        size += unsigned(key != 0)
    count_larger(keys, signed(size), bitmap, order)
    for place in range(signed(size)):
        out[unsigned(order[place])] = run << 2 * shift | signed(keys[place]) << shift | rows[place]
    return signed(size)


@inlined
def _sort_runs(lists: Lists, sorting: Sorting, leaf: Any, feature: int, at: int) -> int:
    """Like `_copy_runs`, for a leaf that has none."""
    column, places = (
        sorting.entries[feature, sorting.first : sorting.last],
        sorting.places[feature, sorting.first :],
    )
    members, out = lists.words[leaf.start : leaf.start + leaf.size], lists.spare[at:]
    shift, mask = lists.row_bits & 63, (1 << lists.row_bits) - 1
    size = _sort_run(members, shift, 2 * feature + 1, places, sorting.work, sorting.bitmap, out)
    if column[len(column) - 1] >> RANK_SHIFT == len(column):  # No value is tied or missing.
        return at + size
    n_missing = 0
    for place in range(size):
        rank = column[unsigned(out[place] >> shift & mask)] >> RANK_SHIFT & mask
        out[place] = out[place] & ~(mask << shift) | rank << shift
        n_missing += rank == mask
    for place in range(size - n_missing if n_missing else 0):
        out[unsigned(size + place)] = out[unsigned(n_missing + place)] ^ 1 << 2 * shift
    return at + size + (size - n_missing if n_missing else 0)


@inlined
def draw_runs(lists: Lists, sorting: Sorting, leaf: Any, wanted: int) -> int:
    """Put the runs of random columns in `spare`, and return where they end.

    Columns that are constant in the leaf count as drawn, but drawing goes on until one varies.
    """
    features, spare, size, mask = lists.features, lists.spare, leaf.size, (1 << lists.row_bits) - 1
    state, drawn, end = leaf.stream, 0, signed(0)
    while drawn < len(features) and (drawn < wanted or end == 0):
        state, ahead = draw_below(state, len(features) - drawn)
        feature = features[drawn + ahead]
        features[drawn + ahead], features[drawn] = features[drawn], feature
        drawn += 1
        if len(sorting.places):
            stop = _sort_runs(lists, sorting, leaf, feature, end)
        else:
            stop = _copy_runs(lists, leaf, feature, end)
        if stop - end < size or spare[end] ^ spare[end + size - 1] > mask:
            end = stop
    for place in range(drawn):
        if features[place] >= drawn:
            features[features[place]] = features[place]
        features[place] = place
    return end


@uncounted
def _partition(words: Ints, mask: int, sides: np.ndarray, spare: Ints) -> int:
    kept = moved = unsigned(0)
    for place in range(len(words)):
        word = words[place]
        side = unsigned(sides[unsigned(word & mask)])
        words[kept] = spare[moved] = word
        kept, moved = kept + (side ^ unsigned(1)), moved + side
    for place in range(signed(moved)):
        words[kept + unsigned(place)] = spare[place]
    return signed(kept)


@inlined
def divide(lists: Lists, large: Any, small: Any, with_runs: bool) -> None:
    """Share a leaf's words between its children, in order. The larger keeps the leaf's start."""
    start, stop = large.start, large.stop if with_runs else large.start + large.size
    mask = (1 << lists.row_bits) - 1
    middle = start + _partition(lists.words[start:stop], mask, lists.sides, lists.spare)
    small.size = large.cut if large.is_left else large.size - large.cut
    large.size -= small.size
    large.stop, small.start, small.stop = middle, middle, stop
