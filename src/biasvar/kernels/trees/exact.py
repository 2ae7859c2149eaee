"""The exact search, which tries a split after every value in a leaf's runs."""

from typing import Any

import numpy as np

from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.compiling import inlined, uncounted
from biasvar.kernels.trees.columns import threshold_between
from biasvar.kernels.trees.impurity import (
    BLOCK,
    GAINS,
    OTHERS,
    PADDING,
    SUMS,
    WEIGHTS,
    sum_classes,
    sum_outputs,
    upper_weight,
)
from biasvar.kernels.trees.lists import Lists, Sorting, draw_runs
from biasvar.kernels.trees.terms import VARIANCE, Targets, Totals
from biasvar.kernels.trees.words import as_float, from_bits, signed, to_bits, unsigned

# Gains within this share of the leaf's impurity are equal, so that rounding does not decide ties.
TIE = 1e-11
_LOW_HALF = 2**32 - 1
_NO_RUN = 2**63 - 1


@inlined
def _luck(feature: int, seed: int) -> int:
    """Return a random number below 2³² that no other column gets from this seed."""
    mixed = (feature + seed & _LOW_HALF) * 0x7FEB352D & _LOW_HALF
    return (mixed ^ mixed >> 15) * 0x46CA68B5 & _LOW_HALF


@uncounted
def _fill_gains(
    words: Ints, size: int, mask: int, totals: Totals, limits: tuple[int, int, float], block: Ints
) -> int:
    """Fill in the bits of each split's gain, or -1 if it is not allowed. Return the largest."""
    (min_count, max_count, min_weight), top = limits, -1
    count_mask = (1 << totals.count_bits) - 1
    for place in range(size):
        count, upper = (
            block[WEIGHTS + place] & count_mask,
            upper_weight(block, place, totals.count_bits),
        )
        lower, excess = totals.weight - upper, as_float(block[SUMS + place]) - upper * totals.drift
        gain = (excess * excess + from_bits(block[OTHERS + place])) / (upper * lower)
        is_allowed = (
            (words[place] ^ words[place + 1] > mask) & (count >= min_count) & (count <= max_count)
        )
        is_allowed &= (upper if upper < lower else lower) >= min_weight
        block[GAINS + place] = key = to_bits(gain) | signed(is_allowed) - 1
        top = key if key > top else top
    return top


@inlined
def _record(lists: Lists, leaf: Any, words: Ints, cut: int, stop: int) -> None:
    """Record the split after `words[cut]`, and mark the side of each row."""
    mask, run_shift = (1 << lists.row_bits) - 1, 2 * lists.row_bits & 63
    is_left_larger = 2 * leaf.left_count >= leaf.count
    for place in range(unsigned(leaf.start), unsigned(leaf.start + leaf.size)):
        lists.sides[unsigned(lists.words[place] & mask)] = not is_left_larger
    run, head = words[cut] >> run_shift, cut
    while head >= 0 and words[unsigned(head)] >> run_shift == run:
        lists.sides[unsigned(words[unsigned(head)] & mask)] = is_left_larger
        head -= 1
    feature, has_next = run >> 1, (cut + 1 < stop) & (words[cut + 1] >> run_shift == run)
    low = words[cut + 1] & mask if has_next else lists.lowest[feature]
    leaf.feature, leaf.cut = feature, cut - head
    leaf.threshold = from_bits(low << 32 | words[cut] & mask)
    has_missing = words[head + 1] >> lists.row_bits & mask == mask
    leaf.missing_right = run & (has_missing | (2 * leaf.left_count <= leaf.count))


@inlined
def fill_thresholds(X: Floats, nodes: np.ndarray) -> None:
    """Give splits their thresholds in place of two row numbers. Here no load waits for another."""
    for index in range(len(nodes)):
        node = nodes[index]
        low, high = to_bits(node.threshold) >> 32, to_bits(node.threshold) & _LOW_HALF
        node.threshold = threshold_between(X[low, node.feature], X[high, node.feature])


@inlined
def search(
    targets: Targets,
    lists: Lists,
    sorting: Sorting,
    leaf: Any,
    limits: Any,
    totals: Totals,
) -> None:
    """Record a leaf's best split, if it has one. Of equal splits, a random column's lowest wins."""
    if limits.max_features < len(lists.features):
        words, stop = lists.spare, draw_runs(lists, sorting, leaf, limits.max_features)
    else:
        words, stop = lists.words[leaf.start + leaf.size :], leaf.stop - leaf.start - leaf.size
    block, row_bits, mask = targets.block, lists.row_bits, (1 << lists.row_bits) - 1
    allowed = (limits.min_leaf, leaf.count - limits.min_leaf, totals.min_weight)
    displaced, words[stop] = words[stop], _NO_RUN
    carried, seed = (signed(0), 0.0, 0.0), signed(leaf.stream)
    bar, gain, best_luck, cut = 0, -1, -1, -1
    for first in range(0, stop, BLOCK):
        own, size = words[unsigned(first) :], stop - first if stop - first < BLOCK else BLOCK
        padded = size + PADDING - 1 & -PADDING
        for place in range(PADDING):
            block[unsigned(WEIGHTS + padded - PADDING + place)] = 0
        if targets.criterion == VARIANCE:
            carried = (sum_outputs(targets, own, size, row_bits, totals, carried[0]), 0.0, 0.0)
        else:
            carried = sum_classes(targets, own, size, row_bits, totals, carried)
        top = _fill_gains(own, padded, mask, totals, allowed, block)
        if top < bar:
            continue
        raised = to_bits(from_bits(top) - TIE * totals.impurity)
        bar, luckiest = raised if raised > bar else bar, -1
        for place in range(padded):
            run = signed(unsigned(own[place]) >> unsigned(2 * row_bits & 63))
            luck = 2 * _luck(run >> 1, seed) | run & 1
            key = luck * BLOCK + place | block[GAINS + place] - bar >> 63
            luckiest = key if key > luckiest else luckiest
        if luckiest >= 0 and (gain < bar or luckiest // BLOCK >= best_luck):
            best_luck, place = luckiest // BLOCK, luckiest % BLOCK
            gain, cut = block[GAINS + place], first + place
            leaf.left_count = leaf.count - (block[WEIGHTS + place] & (1 << totals.count_bits) - 1)
    words[stop] = displaced
    if cut >= 0:
        leaf.gain = from_bits(gain) * totals.unit
        _record(lists, leaf, words, cut, stop)
