"""The impurity of a leaf, and the running sums from which the gain of each split follows.

A leaf rounds its rows' weights and centred targets to whole multiples of a tiny step. Their running
sums are then exact and quick. A row's count rides in the low bits of its weight.
"""

import math
from typing import Any, NamedTuple

from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.compiling import exact_helper, inlined, uncounted
from biasvar.kernels.trees.lists import Lists
from biasvar.kernels.trees.words import (
    SUM_BITS,
    as_float,
    bit_length,
    choose,
    from_bits,
    scale_below,
    to_bits,
    unsigned,
)

# Gini impurity of two classes is twice the variance of their codes, so it runs as VARIANCE.
VARIANCE, GINI, ENTROPY = range(3)
# Words are scanned this many at a time. A block has these parts, with a place for each word: the
# run's weight and count so far; its sum of the last output; and two floats. With weights u and l
# on its two sides, a split gains (SUMS² + OTHERS) / ul.
BLOCK = 256
WEIGHTS, SUMS, OTHERS, GAINS, BLOCK_WORDS = range(0, 5 * BLOCK, BLOCK)
_TOTAL, _RUNNING = range(2)


class Targets(NamedTuple):
    """What one tree is fitted to."""

    criterion: int
    pairs: Floats  # Outputs × each row's (weight, target).
    terms: Ints  # Outputs × each row's rounded (weight and count, weighted target or class).
    centres: Floats  # Outputs × (a target in the leaf, and the mean's distance from it).
    sums: Ints  # Of terms: (the leaf's total, the sum so far) × classes or outputs.
    block: Ints


class Rounded(NamedTuple):
    """A leaf's totals, in the units of its terms."""

    count_bits: int
    weight: float
    impurity: float  # In the unit of gains.
    drift: float  # What rounding left of the last output's sum, per unit of weight.
    unit: float  # Turns a gain into a fall in the real impurity times the real weight.


@inlined
def _x_log_x(x: float) -> float:
    return x * math.log2(x) if x > 0.0 else 0.0


@exact_helper
def _centred(target: float, origin: float, shift: float) -> float:
    """Subtract the mean in two steps, so that a large offset costs no digits."""
    return (target - origin) - shift


@exact_helper
def _add(total: float, term: float) -> float:
    """Add in order. A loop over a small leaf is slower when it is vectorised."""
    return total + term


@inlined
def summarise(targets: Targets, lists: Lists, leaf: Any, value: Floats) -> tuple[float, float]:
    """Return a leaf's weight, and a bound on its sums that is 0 if it is pure.

    Fills in its value, except for the shares of mixed classes, which follow from its terms.
    """
    words, mask = lists.words, (1 << lists.row_bits) - 1
    weight = spread = origin = 0.0
    for k in range(len(targets.pairs)):
        pairs = targets.pairs[k]
        origin = pairs[unsigned(2 * (words[unsigned(leaf.start)] & mask) + 1)]
        weight = plain = shifted = 0.0
        for place in range(unsigned(leaf.start), unsigned(leaf.start + leaf.size)):
            at = 2 * (words[place] & mask)
            own, target = pairs[unsigned(at)], pairs[unsigned(at + 1)]
            step = own * (target - origin)
            weight, plain = _add(weight, own), plain + own * target
            shifted, spread = shifted + step, spread + abs(step)
        targets.centres[k, 0], targets.centres[k, 1] = origin, shifted / weight
        value[k] = origin if shifted == 0.0 else plain / weight
    for k in range(0 if targets.criterion == VARIANCE else len(value)):
        value[k] = k == origin
    return weight, spread


@inlined
def _round_weight(weight: float, count: int, count_bits: int) -> int:
    whole = int(weight)
    return whole + (whole == 0) << (count_bits & 63) | count


@inlined
def round_terms(
    targets: Targets, lists: Lists, leaf: Any, value: Floats, weight: float, spread: float
) -> Rounded:
    """Fill in the terms of a leaf that was just summarised."""
    words, row_bits, mask = lists.words, lists.row_bits & 63, (1 << lists.row_bits) - 1
    start, stop, sums = unsigned(leaf.start), unsigned(leaf.start + leaf.size), targets.sums
    count_bits = bit_length(float(leaf.count))
    weight_scale, scale = scale_below(weight, 62 - count_bits), scale_below(spread, SUM_BITS - 1)
    whole = impurity = 0.0
    packed = 0
    if targets.criterion != VARIANCE:
        pairs, terms = targets.pairs[0], targets.terms[0]
        for k in range(sums.shape[1]):
            sums[_TOTAL, k] = sums[_RUNNING, k] = 0
        for place in range(start, stop):
            count, at = words[place] >> row_bits, 2 * (words[place] & mask)
            own = _round_weight(pairs[unsigned(at)] * weight_scale, count, count_bits)
            label = int(pairs[unsigned(at + 1)])
            terms[unsigned(at)], terms[unsigned(at + 1)] = own, label
            sums[_TOTAL, unsigned(label)] += own >> (count_bits & 63)
            packed += own
        whole = float(packed >> (count_bits & 63))
        for k in range(sums.shape[1]):
            value[k] = share = sums[_TOTAL, k] / whole
            impurity += share * (1.0 - share) if targets.criterion == GINI else -_x_log_x(share)
        return Rounded(count_bits, whole, impurity * whole, 0.0, 1.0 / weight_scale)
    drift = 0.0
    for k in range(sums.shape[1]):
        pairs, terms = targets.pairs[k], targets.terms[k]
        origin, shift, packed, total = targets.centres[k, 0], targets.centres[k, 1], 0, 0
        for place in range(start, stop):
            count, at = words[place] >> row_bits, 2 * (words[place] & mask)
            row_weight = pairs[unsigned(at)]
            distance = _centred(pairs[unsigned(at + 1)], origin, shift) * scale
            own = _round_weight(row_weight * weight_scale, count, count_bits)
            term = row_weight * distance
            terms[unsigned(at)], terms[unsigned(at + 1)] = own, int(term)
            packed, total, impurity = (
                packed + own,
                total + int(term),
                _add(impurity, term * distance),
            )
        whole = float(packed >> (count_bits & 63))
        sums[_TOTAL, k], sums[_RUNNING, k], drift = total, 0, total / whole
    ratio = weight_scale * whole
    return Rounded(count_bits, whole, impurity / ratio, drift, ratio / scale / scale)


@uncounted
def _sum_values(
    words: Ints, size: int, row_bits: int, terms: Ints, block: Ints, packed: int, total: int
) -> tuple[int, int]:
    mask, run_mask, following = (1 << row_bits) - 1, (1 << 2 * row_bits) - 1, words[0]
    for place in range(size):
        word, following = following, words[place + 1]
        at = 2 * (word & mask)
        packed, total = packed + terms[unsigned(at)], total + terms[unsigned(at + 1)]
        block[WEIGHTS + place], block[SUMS + place] = packed, total
        ends = word ^ following > run_mask
        packed, total = choose(ends, 0, packed), choose(ends, 0, total)
    return packed, total


@inlined
def upper_weight(block: Ints, place: int, count_bits: int) -> float:
    """Return the weight of a run up to a word."""
    return as_float(unsigned(block[WEIGHTS + place]) >> unsigned(count_bits & 63))


@inlined
def sum_outputs(
    targets: Targets, words: Ints, size: int, row_bits: int, totals: Rounded, carried: int
) -> int:
    """Fill in a block of words, given the weight and count that its first run has so far.

    Return those for the next block.
    """
    block, sums, packed = targets.block, targets.sums, 0
    for k in range(sums.shape[1]):
        total = sums[_RUNNING, k]
        packed, total = _sum_values(words, size, row_bits, targets.terms[k], block, carried, total)
        sums[_RUNNING, k] = total
        if k + 1 < sums.shape[1]:
            drift = sums[_TOTAL, k] / totals.weight
            for place in range(size):
                upper = upper_weight(block, place, totals.count_bits)
                excess, earlier = (
                    as_float(block[SUMS + place]) - upper * drift,
                    block[OTHERS + place],
                )
                block[OTHERS + place] = to_bits(excess * excess + from_bits(earlier if k else 0))
    return packed


@uncounted
def _sum_squares(
    words: Ints,
    size: int,
    row_bits: int,
    count_bits: int,
    terms: Ints,
    sums: Ints,
    block: Ints,
    carried: tuple[int, float, float],
) -> tuple[int, float, float]:
    """With class weights L so far and T in all, put Σ L² in OTHERS and Σ LT in GAINS."""
    mask, run_mask, following = (1 << row_bits) - 1, (1 << 2 * row_bits) - 1, words[0]
    (packed, squares, cross), total, running = carried, sums[_TOTAL], sums[_RUNNING]
    for place in range(size):
        word, following = following, words[place + 1]
        at = 2 * (word & mask)
        term, label = terms[unsigned(at)], unsigned(terms[unsigned(at + 1)])
        own, before = term >> (count_bits & 63), running[label]
        running[label] = after = before + own
        packed, squares, cross = (
            packed + term,
            squares + float(own) * (before + after),
            cross + float(own) * total[label],
        )
        block[WEIGHTS + place] = packed
        block[OTHERS + place], block[GAINS + place] = to_bits(squares), to_bits(cross)
        if word ^ following > run_mask:
            packed, squares, cross = 0, 0.0, 0.0
            for k in range(len(running)):
                running[k] >>= 63  # A plain 0 would become a slow call to `memset`.
    return packed, squares, cross


@inlined
def sum_classes(
    targets: Targets,
    words: Ints,
    size: int,
    row_bits: int,
    totals: Rounded,
    carried: tuple[int, float, float],
) -> tuple[int, float, float]:
    """Like `sum_outputs`. A row changes one class, however many there are."""
    block, sums, terms, whole = targets.block, targets.sums, targets.terms[0], totals.weight
    if targets.criterion == GINI:
        carried = _sum_squares(
            words, size, row_bits, totals.count_bits, terms, sums, block, carried
        )
        unsplit = whole - totals.impurity
        for place in range(size + 7 & -8):
            upper, above = (
                upper_weight(block, place, totals.count_bits),
                from_bits(block[OTHERS + place]),
            )
            lower, below = (
                whole - upper,
                unsplit * whole + above - 2.0 * from_bits(block[GAINS + place]),
            )
            # Where the lower side is very light, rounding is all that is left of its sum.
            below = below if below < lower * lower else lower * lower
            gain = above * lower + (below - unsplit * lower) * upper
            block[OTHERS + place] = to_bits(gain if gain > 0.0 else 0.0)
        return carried
    (packed, change, _), mask, share = carried, (1 << row_bits) - 1, 1.0 / whole
    for place in range(size):
        at = 2 * (words[place] & mask)
        term, label = terms[unsigned(at)], unsigned(terms[unsigned(at + 1)])
        own, above = term >> (totals.count_bits & 63), sums[_RUNNING, label]
        below, packed, sums[_RUNNING, label] = (
            sums[_TOTAL, label] - above,
            packed + term,
            above + own,
        )
        change += _x_log_x((above + own) * share) - _x_log_x(above * share)
        change += _x_log_x((below - own) * share) - _x_log_x(below * share)
        block[WEIGHTS + place] = packed
        upper = upper_weight(block, place, totals.count_bits)
        gain = change - _x_log_x(upper * share) - _x_log_x((whole - upper) * share)
        block[OTHERS + place] = to_bits(
            gain * whole * upper * (whole - upper) if gain > 0.0 else 0.0
        )
        if (words[place] ^ words[place + 1]) >> 2 * row_bits:
            packed, change = 0, 0.0
            for k in range(sums.shape[1]):
                sums[_RUNNING, k] = 0
    return packed, change, 0.0
