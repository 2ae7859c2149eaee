"""The losses of a block of rows. `scores` is scores × rows, so that each loop vectorises."""

import numpy as np

from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.compiling import kernel, uncounted
from biasvar.kernels.elementary import log_above_one
from biasvar.kernels.losses import log_loss_terms, softmax_numerators


@uncounted
def binary_losses(weights: Floats, codes: Floats, scores: Floats, bends: Floats) -> float:
    """Return the summed loss. Replace each score by its weighted slope, and write p(1 − p)."""
    total = 0.0
    for i in range(len(weights)):
        value, slope, bends[i] = log_loss_terms(codes[i], scores[i])
        total += weights[i] * value
        scores[i] = weights[i] * slope
    return total


@uncounted
def multinomial_losses(weights: Floats, codes: Floats, scores: Floats, bends: Floats) -> float:
    """Like `binary_losses`, with probabilities for bends. `bends` has three spare rows."""
    n_scores, count, total = len(scores), len(weights), 0.0
    tops, sums = bends[n_scores], bends[n_scores + 1]
    softmax_numerators(scores, count, tops, bends)
    wholes = bends[n_scores + 2]
    for i in range(count):
        sums[i] = wholes[i] = 0.0
    for k in range(n_scores):
        own, shares = scores[k], bends[k]
        for i in range(count):
            wholes[i] += shares[i]
            # The true class stays out, since p − 1 would lose the digits of a confident row.
            sums[i] += 0.0 if codes[i] == k else shares[i]
            total += weights[i] * (tops[i] - own[i]) if codes[i] == k else 0.0
    for i in range(count):
        total += weights[i] * log_above_one(wholes[i])
        tops[i] = 1.0 / wholes[i]
        sums[i] *= -tops[i]
    for k in range(n_scores):
        own, shares = scores[k], bends[k]
        for i in range(count):
            shares[i] *= tops[i]
        for i in range(count):  # Both are loaded before the choice, or it would not vectorise.
            share, rest = shares[i], sums[i]
            own[i] = weights[i] * (rest if codes[i] == k else share)
    return total


@kernel
def binary_steps(codes: Ints, scores: Floats, spreads: Floats) -> tuple[Floats, Floats]:
    """Return each row's leverage, and the Newton step of its one score if it is left out."""
    leverages, steps = np.empty(len(codes)), np.empty((len(codes), 1))
    for i in range(len(codes)):
        _, slope, bend = log_loss_terms(float(codes[i]), scores[i, 0])
        leverages[i] = spreads[i, 0, 0] * bend
        steps[i, 0] = spreads[i, 0, 0] * slope / (1.0 - leverages[i])
    return leverages, steps
