"""The running sums from which the gain of each split follows, for each kind of impurity."""

from biasvar.kernels.arrays import Ints
from biasvar.kernels.compiling import inlined, uncounted
from biasvar.kernels.lanes import window
from biasvar.kernels.trees.outputs import scan_others
from biasvar.kernels.trees.terms import GINI, Targets, Totals, x_log_x
from biasvar.kernels.trees.words import as_float, choose, from_bits, stay_a_call, to_bits, unsigned

# Words are scanned this many at a time. A block has these parts, with a place for each word: the
# run's weight and count so far; its sum of the last output; and two floats. With weights u and l
# on its two sides, a split gains (SUMS² + OTHERS) / ul.
BLOCK = 256
WEIGHTS, SUMS, OTHERS, GAINS, BLOCK_WORDS = range(0, 5 * BLOCK, BLOCK)
# A block is padded to a multiple of this, so that its loops run in whole vectors.
PADDING = 8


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
    targets: Targets, words: Ints, size: int, row_bits: int, totals: Totals, carried: int
) -> int:
    """Fill in a block of words, given the weight and count that its first run has so far.

    Return those for the next block.
    """
    block, sums, running = targets.block, targets.sums[totals.slot], targets.running
    last, others = len(running) - 1, targets.others
    packed, running[last] = _sum_values(
        words, size, row_bits, targets.terms, block, carried, running[last]
    )
    bits, out = (row_bits, totals.count_bits), window(block, OTHERS, OTHERS + size)
    weights = window(block, WEIGHTS, WEIGHTS + size)
    scan_others(others.values, others, words, bits, sums, totals.weight, weights, running, out)
    return packed


@uncounted
def _sum_squares(
    words: Ints,
    size: int,
    row_bits: int,
    count_bits: int,
    terms: Ints,
    total: Ints,
    running: Ints,
    block: Ints,
    carried: tuple[int, float, float],
) -> tuple[int, float, float]:
    """With class weights L so far and T in all, put Σ L² in OTHERS and Σ LT in GAINS."""
    stay_a_call()
    mask, run_mask, following = (1 << row_bits) - 1, (1 << 2 * row_bits) - 1, words[0]
    packed, squares, cross = carried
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
    totals: Totals,
    carried: tuple[int, float, float],
) -> tuple[int, float, float]:
    """Like `sum_outputs`. A row changes one class, however many there are."""
    block, terms, whole = targets.block, targets.terms, totals.weight
    sums, running = targets.sums[totals.slot], targets.running
    if targets.criterion == GINI:
        carried = _sum_squares(
            words, size, row_bits, totals.count_bits, terms, sums, running, block, carried
        )
        unsplit = whole - totals.impurity
        for place in range(size + PADDING - 1 & -PADDING):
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
        own, above = term >> (totals.count_bits & 63), running[label]
        below, packed, running[label] = (
            sums[label] - above,
            packed + term,
            above + own,
        )
        change += x_log_x((above + own) * share) - x_log_x(above * share)
        change += x_log_x((below - own) * share) - x_log_x(below * share)
        block[WEIGHTS + place] = packed
        upper = upper_weight(block, place, totals.count_bits)
        gain = change - x_log_x(upper * share) - x_log_x((whole - upper) * share)
        block[OTHERS + place] = to_bits(
            gain * whole * upper * (whole - upper) if gain > 0.0 else 0.0
        )
        if (words[place] ^ words[place + 1]) >> 2 * row_bits:
            packed, change = 0, 0.0
            for k in range(len(sums)):
                running[k] = 0
    return packed, change, 0.0
