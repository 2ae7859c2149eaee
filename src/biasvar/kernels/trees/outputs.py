"""A tree's outputs before the last, which are summed side by side as each row is read.

`terms` and `impurity` sum the last output in registers, and call these for the rest. `values` is
`Others.values`, passed again so that a tree of one output compiles none of this.
"""

from typing import Any, NamedTuple

from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.compiling import exact_helper, uncounted
from biasvar.kernels.trees.words import as_float, to_bits, unsigned


class Others(NamedTuple):
    values: Floats | None  # The targets of all sets' rows, or None if there is one output.
    first: int  # Where this set's rows begin.
    terms: Ints  # Rows × outputs.
    shifts: Floats  # Each mean's distance from the target of the leaf's first row.
    drifts: Floats


@exact_helper
def centred(target: float, origin: float, shift: float) -> float:
    """Subtract the mean in two steps, so that a large offset costs no digits."""
    return (target - origin) - shift


@uncounted
def summarise_others(
    values: Any, others: Others, members: Ints, mask: int, pairs: Floats, weight: float, out: Floats
) -> float:
    """Put a leaf's means in `out`, and return a bound on its sums."""
    spread = 0.0
    if values is not None:
        shifts, origins = others.shifts, values[others.first + (members[0] & mask)]
        for k in range(len(shifts)):
            out[k] = shifts[k] = 0.0
        for word in members:
            own, targets = pairs[2 * (word & mask)], values[others.first + (word & mask)]
            for k in range(len(shifts)):
                step = own * (targets[k] - origins[k])
                out[k] += own * targets[k]
                shifts[k] += step
                spread += abs(step)
        for k in range(len(shifts)):
            out[k] = origins[k] if shifts[k] == 0.0 else out[k] / weight
            shifts[k] /= weight
    return spread


@uncounted
def round_others(
    values: Any, others: Others, members: Ints, mask: int, pairs: Floats, scale: float
) -> None:
    """Fill in the terms of a leaf that was just summarised."""
    if values is not None:
        shifts, origins = others.shifts, values[others.first + (members[0] & mask)]
        for word in members:
            own, targets = pairs[2 * (word & mask)], values[others.first + (word & mask)]
            terms = others.terms[word & mask]
            for k in range(len(terms)):
                terms[k] = int(own * (centred(targets[k], origins[k], shifts[k]) * scale))


@uncounted
def sum_others(
    values: Any, others: Others, members: Ints, mask: int, packed: Ints, count_bits: int, sums: Ints
) -> float:
    """Fill in the totals of a leaf's terms, and return Σ term² / weight."""
    squares = 0.0
    if values is not None:
        for k in range(others.terms.shape[1]):
            sums[k] = 0
        for word in members:
            terms, own = others.terms[word & mask], 0.0
            for k in range(len(terms)):
                sums[k] += terms[k]
                own += as_float(terms[k]) * as_float(terms[k])
            squares += own / (packed[2 * (word & mask)] >> count_bits)
    return squares


@uncounted
def scan_others(
    values: Any,
    others: Others,
    words: Ints,
    bits: tuple[int, int],
    sums: Ints,
    weight: float,
    packed: Ints,
    running: Ints,
    out: Ints,
) -> None:
    """Put in `out` the bits of Σ excess² up to each word, given the runs' `packed` weights.

    An excess is how far an output's running sum is ahead of its share of the leaf's `sums`.
    """
    if values is not None:
        (row_bits, count_bits), drifts = bits, others.drifts
        for k in range(len(drifts)):
            drifts[k] = sums[k] / weight
        for place in range(len(out)):
            terms = others.terms[unsigned(words[place] & (1 << row_bits) - 1)]
            upper, squares = as_float(packed[place] >> count_bits), 0.0
            goes_on = -((words[place] ^ words[place + 1]) >> 2 * row_bits == 0)
            for k in range(len(terms)):
                total = running[k] + terms[k]
                excess = as_float(total) - upper * drifts[k]
                running[k], squares = total & goes_on, squares + excess * excess
            out[place] = to_bits(squares)
