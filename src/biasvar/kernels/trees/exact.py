"""The exact search, which scans a leaf's rows in the order of each column.

Every column stays sorted within each leaf, so a leaf costs time in proportion to its rows, however
few. A column that is constant in a leaf is skipped from then on. If a node tries only a few of many
columns, it sorts those instead.

Where a column's lowest value fills most rows, as 0 does in a one-hot column, its entries all name
one blank row of no weight. Only the other entries are then scanned and moved.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.compiling import exact_helper, inlined, uncounted
from biasvar.kernels.streams import draw_below
from biasvar.kernels.trees.columns import (
    MISSING_RANK,
    RANK_SHIFT,
    ROW_MASK,
    sort_by_rank,
    threshold_between,
)
from biasvar.kernels.trees.grower import NO_SPLIT
from biasvar.kernels.trees.words import signed

# A split must win by this share of the leaf's impurity, so that rounding does not decide ties.
TIE = 1e-11
WEIGHT, COUNT, SUMS = range(3)
# Gini impurity of two classes is twice the variance of their codes, so it runs as VARIANCE.
VARIANCE, GINI, ENTROPY = range(3)


class Sorted(NamedTuple):
    """The rows of one tree."""

    X: Floats
    targets: Floats
    criterion: int
    ranks: np.ndarray  # Columns × rows of all sets, if nodes sort for themselves; or else empty.
    first: int  # Where this set starts in `ranks`.
    # A line of entries for each column, unless nodes sort, and a last line that names every row.
    # Each leaf owns the same range of every line.
    lists: Ints
    lowest: Floats  # Each column's lowest value, which the blank row stands for.
    # Rows, and the blank one × (weight, count, then the class or each weighted, centred target).
    terms: Floats
    sums: Floats  # A leaf and a left child × (weight, count, then each class or target).
    features: Ints
    goes_right: np.ndarray
    spare: Ints


@inlined
def _x_log_x(x: float) -> float:
    return x * math.log2(x) if x > 0.0 else 0.0


@exact_helper
def _centred(target: float, origin: float, shift: float) -> float:
    """Subtract the mean in two steps, so that a large offset costs no digits."""
    return (target - origin) - shift


@uncounted
def blank_lowest(data: Sorted, feature: int, size: int) -> None:
    """Let the blank row stand for a column's lowest value, if that fills most of its entries."""
    entries = data.lists[feature]
    rank = entries[0] >> RANK_SHIFT
    data.lowest[feature] = data.X[entries[0] & ROW_MASK, feature]
    for place in range(size if entries[size >> 1] >> RANK_SHIFT == rank else 0):
        if entries[place] >> RANK_SHIFT == rank:
            entries[place] = rank << RANK_SHIFT | len(data.X)


@uncounted
def summarise(data: Sorted, leaf: Any, value: Floats) -> float:
    """Fill in a leaf's value and its rows' terms, and return its impurity times its weight."""
    targets, terms, sums = data.targets, data.terms, data.sums
    entries = data.lists[-1, leaf.start : leaf.stop]
    impurity = weight = 0.0
    for k in range(sums.shape[1]):
        sums[0, k] = 0.0
    if data.criterion != VARIANCE:
        for place in range(len(entries)):
            row = entries[place] & ROW_MASK
            terms[row, SUMS] = SUMS + targets[row, 0]
            sums[0, int(terms[row, SUMS])] += terms[row, WEIGHT]
        for k in range(len(value)):
            weight += sums[0, SUMS + k]
        for k in range(len(value)):
            value[k] = share = sums[0, SUMS + k] / weight
            impurity += share * (1.0 - share) if data.criterion == GINI else -_x_log_x(share)
        sums[0, WEIGHT] = weight
        return impurity * weight
    for k in range(len(value)):
        origin = targets[entries[0] & ROW_MASK, k]
        weight = plain = shifted = 0.0
        for place in range(len(entries)):
            row = entries[place] & ROW_MASK
            weight += terms[row, WEIGHT]
            plain += terms[row, WEIGHT] * targets[row, k]
            shifted += terms[row, WEIGHT] * (targets[row, k] - origin)
        shift = shifted / weight
        for place in range(len(entries)):
            row = entries[place] & ROW_MASK
            term = _centred(targets[row, k], origin, shift)
            terms[row, SUMS + k] = terms[row, WEIGHT] * term
            impurity += terms[row, WEIGHT] * term * term
        value[k] = origin if shifted == 0.0 else plain / weight
    sums[0, WEIGHT] = weight
    return impurity


@inlined
def _move_left(terms: Floats, row: int, by_class: bool, sums: Floats, sign: float) -> None:
    for k in range(SUMS if by_class else terms.shape[1]):
        sums[1, k] += sign * terms[row, k]
    if by_class:
        sums[1, int(terms[row, SUMS])] += sign * terms[row, WEIGHT]


@inlined
def _gain(sums: Floats, criterion: int, impurity: float) -> float:
    """Return the fall in impurity if the left child is the one in `sums`."""
    whole, left, total = sums[0, WEIGHT], sums[1, WEIGHT], 0.0
    if criterion == ENTROPY:
        for k in range(SUMS, sums.shape[1]):
            total += _x_log_x(sums[1, k]) + _x_log_x(sums[0, k] - sums[1, k])
        return impurity + total - _x_log_x(left) - _x_log_x(whole - left)
    for k in range(SUMS, sums.shape[1]):
        excess = sums[1, k] * whole - sums[0, k] * left
        total += excess * excess
    return total / (whole * left * (whole - left))


@inlined
def _run_values(
    entries: Ints, place: int, end: int, terms: Floats, sums: Floats, bar: float
) -> int:
    """Move rows left until a split beats the bar. Return the next place, or 0 if none does."""
    whole, weight, count, centred = sums[0, WEIGHT], sums[1, WEIGHT], sums[1, COUNT], sums[1, SUMS]
    for last in range(np.uint64(place), np.uint64(end)):
        row = entries[last] & ROW_MASK
        weight += terms[row, WEIGHT]
        count += terms[row, COUNT]
        centred += terms[row, SUMS]
        wins = centred * centred * whole > bar * weight * (whole - weight)
        if wins & ((entries[last] ^ entries[last + np.uint64(1)]) > ROW_MASK):
            sums[1, WEIGHT], sums[1, COUNT], sums[1, SUMS] = weight, count, centred
            return signed(last) + 1
    return 0


@inlined
def _run_classes(
    entries: Ints, place: int, end: int, terms: Floats, sums: Floats, bar: float
) -> int:
    """Like `_run_values`, for Gini impurity. A row changes one class, however many there are."""
    whole, weight, count = sums[0, WEIGHT], sums[1, WEIGHT], sums[1, COUNT]
    left_squares = right_squares = squares = 0.0
    for k in range(SUMS, sums.shape[1]):
        left_squares += sums[1, k] * sums[1, k]
        right_squares += (sums[0, k] - sums[1, k]) * (sums[0, k] - sums[1, k])
        squares += sums[0, k] * sums[0, k]
    needed = bar + squares / whole
    for last in range(np.uint64(place), np.uint64(end)):
        row = entries[last] & ROW_MASK
        own, label = terms[row, WEIGHT], np.uint64(int(terms[row, SUMS]))
        step = own * (2.0 * sums[1, label] + own)
        left_squares += step
        right_squares += step - 2.0 * own * sums[0, label]
        sums[1, label] += own
        weight += own
        count += terms[row, COUNT]
        right = whole - weight
        wins = left_squares * right + right_squares * weight > needed * weight * right
        if wins & ((entries[last] ^ entries[last + np.uint64(1)]) > ROW_MASK):
            sums[1, WEIGHT], sums[1, COUNT] = weight, count
            return signed(last) + 1
    return 0


@uncounted
def _in_order(data: Sorted, leaf: Any, feature: int) -> int:
    """Return the line of `lists` that has a leaf's rows in the order of a column."""
    if len(data.ranks) == 0:
        return feature
    sort_by_rank(
        data.lists[0, leaf.start : leaf.stop], data.ranks[feature, data.first :], data.spare
    )
    return 0


@uncounted
def search(data: Sorted, leaf: Any, limits: Any, impurity: float, min_weight: float) -> None:
    """Record a leaf's best split, trying columns in random order."""
    terms, sums, features, criterion = data.terms, data.sums, data.features, data.criterion
    whole, by_class, is_sorted = sums[0, WEIGHT], criterion != VARIANCE, len(data.ranks) == 0
    min_count, max_count = limits.min_leaf, leaf.count - limits.min_leaf
    sums[0, COUNT] = leaf.count
    leaf.gain, bar, any_varies = NO_SPLIT, -TIE * impurity, False
    state = leaf.stream
    for feature in range(len(features)):
        features[feature] = feature
    for tried in range(len(features)):
        if (any_varies and tried >= limits.max_features) or bar > impurity:
            break
        state, ahead = draw_below(state, len(features) - tried)
        feature = features[tried + ahead]
        features[tried + ahead], features[tried] = features[tried], feature
        line = feature if is_sorted else _in_order(data, leaf, feature)
        entries = data.lists[line, leaf.start : leaf.stop]
        size = present = len(entries)
        if entries[0] >> RANK_SHIFT == entries[size - 1] >> RANK_SHIFT:
            continue
        any_varies = True
        while entries[present - 1] >> RANK_SHIFT == MISSING_RANK:
            present -= 1
        # Missing values sort last, so they go right. A second pass starts with them on the left.
        for missing_left in range(1 + (present < size)):
            end = present - (missing_left | (present == size))
            # A long run of the lowest value is stepped over: it is the whole less the rest.
            skips = entries[0] >> RANK_SHIFT == entries[size >> 1] >> RANK_SHIFT
            skips |= entries[0] & ROW_MASK == len(data.X)
            place = signed(0)
            if skips:
                place = present - 1
                while entries[place] >> RANK_SHIFT != entries[0] >> RANK_SHIFT:
                    place -= 1
            for k in range(sums.shape[1]):
                sums[1, k] = sums[0, k] * skips
            stop = size if skips != missing_left else present
            for other in range(place if skips else present, stop):
                _move_left(terms, entries[other] & ROW_MASK, by_class, sums, 1.0 - 2.0 * skips)
            while place < end:
                if criterion == VARIANCE and terms.shape[1] == SUMS + 1:
                    place = _run_values(entries, place, end, terms, sums, bar)
                elif criterion == GINI:
                    place = _run_classes(entries, place, end, terms, sums, bar)
                else:
                    _move_left(terms, entries[place] & ROW_MASK, by_class, sums, np.float64(1.0))
                    place += 1
                    if (entries[place - 1] ^ entries[place]) <= ROW_MASK:
                        continue
                if place == 0:
                    break
                weight, count, gain = (
                    sums[1, WEIGHT],
                    sums[1, COUNT],
                    _gain(sums, criterion, impurity),
                )
                is_heavy = (
                    (weight >= min_weight) & (whole - weight >= min_weight) & (weight < whole)
                )
                if (gain > bar) & (count >= min_count) & (count <= max_count) & is_heavy:
                    bar = gain + TIE * impurity
                    leaf.gain = gain if gain > 0.0 else 0.0
                    leaf.feature, leaf.cut, leaf.left_count = feature, place - 1, int(count)
                    is_right_larger = 2 * count <= leaf.count
                    leaf.missing_right = missing_left == 0 if present < size else is_right_larger
    if leaf.gain != NO_SPLIT:
        line = _in_order(data, leaf, leaf.feature)
        low = data.lists[line, leaf.start + leaf.cut] & ROW_MASK
        high = data.lists[line, leaf.start + leaf.cut + 1] & ROW_MASK
        below = data.X[low, leaf.feature] if low < len(data.X) else data.lowest[leaf.feature]
        leaf.threshold = threshold_between(below, data.X[high, leaf.feature])


@inlined
def _divide_named(entries: Ints, middle: int, goes_right: np.ndarray, spare: Ints) -> None:
    """Move the entries that follow the blank ones to the end of their child's range."""
    count, last = 0, len(entries) - 1
    while entries[last - count] != entries[0]:
        spare[count], entries[last - count] = entries[last - count], entries[0]
        count += 1
    last_left = middle - 1
    for place in range(count):
        right = signed(goes_right[spare[place] & ROW_MASK])
        entries[last if right else last_left] = spare[place]
        last, last_left = last - right, last_left - 1 + right


@uncounted
def divide(data: Sorted, large: Any, small: Any, all_columns: bool) -> None:
    """Share a leaf's rows between its children, in order, in every line or the last alone."""
    goes_right, spare, start, stop = data.goes_right, data.spare, large.start, large.stop
    entries, middle = data.lists[0 if len(data.ranks) else large.feature, start:stop], stop
    blank, n_lines = len(data.X), len(data.lists)
    for place in range(start, stop if entries[0] & ROW_MASK == blank else start):
        goes_right[data.lists[n_lines - 1, place] & ROW_MASK] = 0
    for place in range(len(entries)):
        is_placed = (entries[place] >> RANK_SHIFT != MISSING_RANK) | (large.missing_right != 0)
        goes_right[entries[place] & ROW_MASK] = (place > large.cut) & is_placed
        middle -= (place > large.cut) & is_placed
    for line in range(0 if all_columns else n_lines - 1, n_lines):
        entries = data.lists[line, start:stop]
        if (entries[0] ^ entries[len(entries) - 1]) <= ROW_MASK:
            continue
        if entries[0] & ROW_MASK == blank:
            _divide_named(entries, middle - start, goes_right, spare)
            continue
        n_right = np.uint64(0)
        for place in range(len(entries)):
            entry = entries[place]
            entries[np.uint64(place) - n_right] = spare[n_right] = entry
            n_right += goes_right[entry & ROW_MASK]
        for place in range(stop - middle):
            entries[np.uint64(middle - start + place)] = spare[place]
    large.start, large.stop = (start, middle) if large.is_left else (middle, stop)
    small.start, small.stop = (middle, stop) if large.is_left else (start, middle)
