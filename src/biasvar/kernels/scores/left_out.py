"""Kernels for a score with each row left out in turn, in time linear in the rows."""

import math

from biasvar.kernels.arrays import Bools, Floats, Ints
from biasvar.kernels.compiling import kernel
from biasvar.kernels.scores.classes import ACTUAL, HITS, PREDICTED, SEEN, average_tallies

# A geometric series whose ratio is below the limit reaches rounding within this many terms.
SERIES_LIMIT, SERIES_TERMS = 1 / 8, 17


@kernel
def left_out_f_scores(
    actual: Ints,
    predicted: Ints,
    weights: Floats,
    recipe: Floats,
    positive: int,
    tallies: Floats,
    scores: Floats,
) -> None:
    """Fill in the score without each row. `tallies` are those of all rows, and are changed."""
    beta, average, fill = recipe[0], int(recipe[1]), recipe[2]
    for label in range(len(tallies)):
        tallies[label, SEEN] = tallies[label, PREDICTED] + tallies[label, ACTUAL]
    for row in range(len(actual)):
        truth, guess, weight = actual[row], predicted[row], weights[row]
        hits, size, guesses = (
            tallies[truth, HITS],
            tallies[truth, ACTUAL],
            tallies[guess, PREDICTED],
        )
        # The second round restores the table, which adding the weight back would only round to.
        for removed in (weight, 0.0):
            tallies[truth, HITS] = hits - removed * (truth == guess)
            tallies[truth, ACTUAL], tallies[guess, PREDICTED] = size - removed, guesses - removed
            for label in (truth, guess):
                tallies[label, SEEN] = tallies[label, PREDICTED] + tallies[label, ACTUAL]
            if removed == weight:
                scores[row] = average_tallies(tallies, beta, average, fill, positive)


@kernel
def precision_shifts(
    levels: Ints,
    weights: Floats,
    is_positive: Bools,
    gains: Floats,
    precisions: Floats,
    totals: Floats,
    series: Floats,
    shifts: Floats,
) -> None:
    """Fill in how Σ gain × precision changes when a row leaves the precisions at and below it.

    The first three arrays are per ranked row, and the next three per threshold. Without a row of
    weight w and class y, a precision p among T rows becomes p + (p − y)·Σₘ (w/T)ᵐ. `series` is
    2 × `SERIES_TERMS` zeros, and gathers each power's factors from the lowest threshold up.
    """
    level, total = len(totals), math.inf
    for place in range(len(levels) - 1, -1, -1):
        if levels[place] != level:
            level = levels[place]
            power, ratio = 1.0, totals[level] / total if total > 0.0 else 0.0
            total = totals[level]
            for term in range(SERIES_TERMS):
                power *= ratio
                series[0, term] = series[0, term] * power + gains[level] * precisions[level]
                series[1, term] = series[1, term] * power + gains[level]
        shift, share = 0.0, weights[place] / total if total > 0.0 else 0.0
        for term in range(SERIES_TERMS - 1, -1, -1):
            shift = (shift + series[0, term] - is_positive[place] * series[1, term]) * share
        shifts[place] = shift
