"""The terms that an exact tree adds up, and each leaf's totals of them.

A leaf rounds its rows' weights and centred targets to whole multiples of a tiny step. Their sums
are then exact and quick. A row's count rides in the low bits of its weight. Children keep their
parent's terms until too few digits would be left, so a split reads only its smaller child's rows.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.compiling import exact_helper, inlined
from biasvar.kernels.lanes import window
from biasvar.kernels.trees.lists import Lists
from biasvar.kernels.trees.outputs import (
    Others,
    centred,
    round_others,
    sum_others,
    summarise_others,
)
from biasvar.kernels.trees.words import SUM_BITS, bit_length, scale_below, unsigned

# Gini impurity of two classes is twice the variance of their codes, so it runs as VARIANCE.
VARIANCE, GINI, ENTROPY = range(3)
# Terms are rounded anew once a leaf has under this share of the weight or impurity they began with.
_WORN = 2.0**-6
# How a leaf's terms were rounded, and two of their sums.
ROUNDING = np.dtype(
    [
        ("count_bits", "i8"),
        ("unit", "f8"),  # Of gains, apart from the leaf's own weight.
        ("min_weight", "f8"),  # Of a child.
        ("worn_weight", "f8"),
        ("worn_impurity", "f8"),
        ("weight", "i8"),
        ("squares", "f8"),  # Σ term² / weight, over all outputs.
    ]
)


class Targets(NamedTuple):
    """What one tree is fitted to."""

    criterion: int
    pairs: Floats  # Each row's (weight, target). These three are the last output's.
    terms: Ints  # Each row's rounded (weight and count, weighted target or class).
    centre: Floats  # A target in the leaf, and the mean's distance from it.
    others: Others
    roundings: np.ndarray  # For each slot.
    sums: Ints  # Slots × classes or outputs: the totals of the leaf's terms.
    running: Ints  # The same for a run, so far.
    block: Ints


class Totals(NamedTuple):
    """A leaf's totals, in the units of its terms."""

    slot: int
    count_bits: int
    weight: float
    min_weight: float
    impurity: float  # In the unit of gains.
    drift: float  # The last output's sum, per unit of weight.
    unit: float  # Turns a gain into a fall in the real impurity times the real weight.
    is_worn: bool


@inlined
def x_log_x(x: float) -> float:
    """Return x log₂ x, which is 0 at 0."""
    return x * math.log2(x) if x > 0.0 else 0.0


@exact_helper
def _add(total: float, term: float) -> float:
    """Add in order. A loop over a small leaf is slower when it is vectorised."""
    return total + term


@inlined
def summarise(targets: Targets, lists: Lists, leaf: Any, value: Floats) -> tuple[float, float]:
    """Return a leaf's weight, and a bound on its sums that is 0 if it is pure.

    Fills in its value, except for the shares of mixed classes, which follow from its terms.
    """
    members, mask = (
        window(lists.words, leaf.start, leaf.start + leaf.size),
        (1 << lists.row_bits) - 1,
    )
    pairs, others = targets.pairs, targets.others
    origin = pairs[unsigned(2 * (members[0] & mask) + 1)]
    weight = plain = shifted = spread = 0.0
    for place in range(len(members)):
        at = 2 * (members[place] & mask)
        own, target = pairs[unsigned(at)], pairs[unsigned(at + 1)]
        step = own * (target - origin)
        weight, plain = _add(weight, own), plain + own * target
        shifted, spread = shifted + step, spread + abs(step)
    targets.centre[0], targets.centre[1] = origin, shifted / weight
    value[len(value) - 1] = origin if shifted == 0.0 else plain / weight
    for k in range(0 if targets.criterion == VARIANCE else len(value)):
        value[k] = k == origin
    spread += summarise_others(others.values, others, members, mask, pairs, weight, value)
    return weight, spread


@inlined
def _sum_terms(targets: Targets, lists: Lists, leaf: Any, slot: int) -> None:
    members, mask = (
        window(lists.words, leaf.start, leaf.start + leaf.size),
        (1 << lists.row_bits) - 1,
    )
    rounding, sums = targets.roundings[slot], targets.sums[slot]
    has_classes, count_bits = targets.criterion != VARIANCE, rounding.count_bits & 63
    terms, others, whole, total, squares = targets.terms, targets.others, 0, 0, 0.0
    for k in range(has_classes * len(sums)):
        sums[k] = 0
    for place in range(len(members)):
        at = 2 * (members[place] & mask)
        own, term = terms[unsigned(at)] >> count_bits, terms[unsigned(at + 1)]
        if has_classes:
            sums[unsigned(term)] += own
        else:
            total, squares = total + term, _add(squares, float(term) * term / own)
        whole += own
    if not has_classes:
        sums[len(sums) - 1] = total
    squares += sum_others(others.values, others, members, mask, terms, count_bits, sums)
    rounding.weight, rounding.squares = whole, squares


@inlined
def round_terms(
    targets: Targets,
    lists: Lists,
    leaf: Any,
    slot: int,
    weight: float,
    spread: float,
    min_weight: float,
    value: Floats,
) -> None:
    """Fill in the terms and sums of a leaf that was just summarised."""
    members = window(lists.words, leaf.start, leaf.start + leaf.size)
    row_bits, mask = lists.row_bits & 63, (1 << lists.row_bits) - 1
    rounding, has_classes = targets.roundings[slot], targets.criterion != VARIANCE
    rounding.count_bits = count_bits = bit_length(float(leaf.count))
    weight_scale, scale = scale_below(weight, 62 - count_bits), scale_below(spread, SUM_BITS - 1)
    pairs, terms, others = targets.pairs, targets.terms, targets.others
    origin, shift = targets.centre[0], targets.centre[1]
    for place in range(len(members)):
        count, at = members[place] >> row_bits, 2 * (members[place] & mask)
        row_weight, target = pairs[unsigned(at)], pairs[unsigned(at + 1)]
        own = int(row_weight * weight_scale)
        term = target if has_classes else row_weight * (centred(target, origin, shift) * scale)
        terms[unsigned(at)] = own + (own == 0) << (count_bits & 63) | count
        terms[unsigned(at + 1)] = int(term)
    round_others(others.values, others, members, mask, pairs, scale)
    _sum_terms(targets, lists, leaf, slot)
    for k in range(has_classes * len(value)):
        value[k] = targets.sums[slot, k] / rounding.weight
    rounding.unit = 1.0 / weight_scale if has_classes else weight_scale / scale / scale
    rounding.min_weight = min_weight / weight * rounding.weight
    rounding.worn_weight, rounding.worn_impurity = _WORN * rounding.weight, _WORN * rounding.squares


@inlined
def share_sums(targets: Targets, lists: Lists, small: Any, kept: int, added: int) -> None:
    """Sum the terms of the smaller of two new leaves, and take them from their parent's."""
    roundings, sums = targets.roundings, targets.sums
    roundings[added] = parent = roundings[kept]
    _sum_terms(targets, lists, small, added)
    for k in range(sums.shape[1]):
        sums[kept, k] -= sums[added, k]
    parent.weight -= roundings[added].weight
    parent.squares -= roundings[added].squares


@inlined
def leaf_totals(targets: Targets, slot: int) -> Totals:
    """Return the totals of a leaf whose sums are known."""
    rounding, sums = targets.roundings[slot], targets.sums[slot]
    weight, impurity, mean = float(rounding.weight), rounding.squares, 0.0
    for k in range(len(sums)):
        mean = sums[k] / weight
        if targets.criterion == VARIANCE:
            impurity = _add(impurity, -mean * sums[k])
        else:
            impurity += (
                sums[k] * (1.0 - mean) if targets.criterion == GINI else -weight * x_log_x(mean)
            )
    is_worn = (weight < rounding.worn_weight) | (impurity <= rounding.worn_impurity)
    if targets.criterion != VARIANCE:
        return Totals(
            slot,
            rounding.count_bits,
            weight,
            rounding.min_weight,
            impurity,
            0.0,
            rounding.unit,
            is_worn,
        )
    return Totals(
        slot,
        rounding.count_bits,
        weight,
        rounding.min_weight,
        impurity / weight,
        mean,
        rounding.unit * weight,
        is_worn,
    )
