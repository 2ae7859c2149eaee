"""The exact search: every column stays sorted within each leaf, so no node sorts or bins anything.

A leaf costs time in proportion to its rows, however few. A column that is constant in a leaf is
skipped from then on, which is what keeps one-hot columns cheap.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.compiling import exact_helper, uncounted
from biasvar.kernels.streams import draw_below
from biasvar.kernels.trees.columns import MISSING_RANK, RANK_SHIFT, ROW_MASK, threshold_between
from biasvar.kernels.trees.grower import NO_SPLIT

# A split must win by this share of the leaf's impurity, so that rounding does not decide ties.
TIE = 1e-11
WEIGHT, COUNT, SUMS = range(3)


class Sorted(NamedTuple):
    """The rows of one tree."""

    X: Floats
    targets: Floats
    lists: Ints  # Columns × entries. Each leaf owns the same range of every column.
    terms: Floats  # Rows × (weight, count, then a weighted target for each column of targets).
    sums: Floats  # The same layout, twice: totals of a leaf, and of a left child.
    features: Ints
    goes_right: np.ndarray
    spare: Ints
    entropy: bool


@uncounted
def _x_log_x(x: float) -> float:
    return x * math.log2(x) if x > 0.0 else 0.0


@exact_helper
def _centred(target: float, origin: float, shift: float) -> float:
    """Subtract the mean in two steps, so that a large offset costs no digits."""
    return (target - origin) - shift


@uncounted
def summarise(data: Sorted, leaf: Any, value: Floats) -> float:
    """Fill in a leaf's value and its rows' terms, and return its impurity times its weight."""
    targets, terms, totals = data.targets, data.terms, data.sums[0]
    # The parent's split column is sure to list the leaf's rows; a constant one is out of date.
    entries = data.lists[leaf.feature, leaf.start : leaf.stop]
    impurity = 0.0
    for k in range(len(value)):
        origin = targets[entries[0] & ROW_MASK, k]
        weight = plain = shifted = squares = 0.0
        for place in range(len(entries)):
            row = entries[place] & ROW_MASK
            weight += terms[row, WEIGHT]
            plain += terms[row, WEIGHT] * targets[row, k]
            shifted += terms[row, WEIGHT] * (targets[row, k] - origin)
        shift = shifted / weight
        for place in range(len(entries)):
            row = entries[place] & ROW_MASK
            term = targets[row, k] if data.entropy else _centred(targets[row, k], origin, shift)
            terms[row, SUMS + k] = terms[row, WEIGHT] * term
            squares += terms[row, SUMS + k] * term
        value[k] = origin if shifted == 0.0 else plain / weight
        totals[WEIGHT], totals[SUMS + k] = weight, plain
        impurity += -weight * _x_log_x(value[k]) if data.entropy else squares
    return impurity


@uncounted
def _gain(data: Sorted, impurity: float) -> float:
    """Return the fall in impurity from the left child in `sums`, for any number of targets."""
    sums = data.sums
    left, right = sums[1, WEIGHT], sums[0, WEIGHT] - sums[1, WEIGHT]
    total = 0.0
    if data.entropy:
        for k in range(SUMS, sums.shape[1]):
            total += _x_log_x(sums[1, k]) + _x_log_x(sums[0, k] - sums[1, k])
        return impurity + total - _x_log_x(left) - _x_log_x(right)
    for k in range(SUMS, sums.shape[1]):
        total += sums[1, k] * sums[1, k]
    return total * sums[0, WEIGHT] / (left * right)


@uncounted
def search(
    data: Sorted, leaf: Any, limits: Any, impurity: float, min_weight: float, state: np.uint64
) -> np.uint64:
    """Record a leaf's best split, trying columns in random order. Return the stream's state."""
    terms, sums, features = data.terms, data.sums, data.features
    width, total = terms.shape[1], sums[0, WEIGHT]
    min_count, max_count = limits.min_leaf, leaf.count - limits.min_leaf
    leaf.gain, bar, any_varies = NO_SPLIT, -TIE * impurity, False
    for tried in range(len(features)):
        if (any_varies and tried >= limits.max_features) or bar > impurity:
            break
        state, ahead = draw_below(state, len(features) - tried)
        feature = features[tried + ahead]
        features[tried + ahead], features[tried] = features[tried], feature
        entries = data.lists[feature, leaf.start : leaf.stop]
        size = present = len(entries)
        if entries[0] >> RANK_SHIFT == entries[size - 1] >> RANK_SHIFT:
            continue
        any_varies = True
        while entries[present - 1] >> RANK_SHIFT == MISSING_RANK:
            present -= 1
        # Missing values sort last, so they go right. A second pass starts with them on the left.
        for missing_left in range(1 + (present < size)):
            for k in range(width):
                sums[1, k] = 0.0
            for place in range(present, size if missing_left else present):
                for k in range(width):
                    sums[1, k] += terms[entries[place] & ROW_MASK, k]
            weight, count, centred = sums[1, WEIGHT], sums[1, COUNT], sums[1, SUMS]
            place, end = 0, present - (missing_left | (present == size))
            while place < end:
                if width == SUMS + 1:
                    # The hot loop: run to the next split that beats the bar, with no division.
                    scaled_bar, wins = bar / total, False
                    while place < end and not wins:
                        entry = entries[np.uint64(place)]
                        place += 1
                        row = entry & ROW_MASK
                        weight += terms[row, WEIGHT]
                        count += terms[row, COUNT]
                        centred += terms[row, SUMS]
                        wins = (centred * centred > scaled_bar * weight * (total - weight)) & (
                            (entry ^ entries[np.uint64(place)]) > ROW_MASK
                        )
                    if not wins:
                        break
                    gain = centred * centred * total / (weight * (total - weight))
                else:
                    entry = entries[place]
                    place += 1
                    for k in range(width):
                        sums[1, k] += terms[entry & ROW_MASK, k]
                    if (entry ^ entries[place]) <= ROW_MASK:
                        continue
                    weight, count, gain = sums[1, WEIGHT], sums[1, COUNT], _gain(data, impurity)
                is_heavy = (
                    (weight >= min_weight) & (total - weight >= min_weight) & (weight < total)
                )
                if (gain > bar) & (count >= min_count) & (count <= max_count) & is_heavy:
                    bar = gain + TIE * impurity
                    leaf.gain = gain if gain > 0.0 else 0.0
                    leaf.feature, leaf.cut, leaf.left_count = feature, place - 1, int(count)
                    is_right_larger = 2 * count <= leaf.count
                    leaf.missing_right = missing_left == 0 if present < size else is_right_larger
    if leaf.gain != NO_SPLIT:
        low = data.lists[leaf.feature, leaf.start + leaf.cut] & ROW_MASK
        high = data.lists[leaf.feature, leaf.start + leaf.cut + 1] & ROW_MASK
        leaf.threshold = threshold_between(data.X[low, leaf.feature], data.X[high, leaf.feature])
    return state


@uncounted
def divide(data: Sorted, large: Any, small: Any, all_columns: bool) -> None:
    """Share a leaf's rows between its children, in order, in every column or the split's alone."""
    goes_right, spare, start, stop = data.goes_right, data.spare, large.start, large.stop
    entries, middle = data.lists[large.feature, start:stop], stop
    for place in range(len(entries)):
        is_placed = (entries[place] >> RANK_SHIFT != MISSING_RANK) | (large.missing_right != 0)
        goes_right[entries[place] & ROW_MASK] = (place > large.cut) & is_placed
        middle -= (place > large.cut) & is_placed
    first, last = (0, len(data.lists)) if all_columns else (large.feature, large.feature + 1)
    for feature in range(first, last):
        entries = data.lists[feature, start:stop]
        if (entries[0] ^ entries[len(entries) - 1]) <= ROW_MASK:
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
