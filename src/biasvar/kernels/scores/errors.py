"""Sums behind the regression scores."""

import math

import numpy as np

from biasvar.kernels.arrays import Floats
from biasvar.kernels.compiling import kernel, uncounted
from biasvar.kernels.parallel import Team, for_each
from biasvar.kernels.scores.scope import BLOCK_ROWS, Scope

# Σ w·(y − c)² exceeds the spread by Σ w·(c − mean)². Beyond this share, subtracting it would lose
# over two digits, so the centre c is corrected and the pass repeated.
MAX_EXCESS = 0.99
# The second pass finds a constant target exactly, and the third gives it a spread of exactly 0.
MAX_PASSES = 3


@uncounted
def _error_task(
    task: int,
    scope: Scope,
    targets: Floats,
    predicted: Floats,
    squares: Floats,
    sizes: Floats,
    totals: Floats,
    means: Floats,
) -> None:
    # Every regression job waits for this to compile. With the scope's helpers and a loop each for
    # sets, outputs and passes, that took over twice as long.
    rows, starts, stops, offsets, weights, are_resamples, sets_per_task, n_tasks, _ = scope
    model, first = task // n_tasks, task % n_tasks * sets_per_task
    is_mean = model == predicted.shape[0]
    index, output, passes, centre = first, 0, 1, 0.0
    while index < first + sets_per_task and index < starts.size:
        start, offset = starts[index], offsets[index]
        total = shift = square = size = 0.0
        for step in range(stops[index] - start):
            row = rows[start + step] if rows.size else start + step
            weight = weights[index * are_resamples, row] if weights.size else 1.0
            guess = centre if is_mean else predicted[model, offset + step, output]
            error = targets[row, output] - guess if weight > 0.0 else 0.0
            total += weight
            shift += weight * error
            square += weight * error * error
            size += weight * abs(error)
        if is_mean:
            centre += shift / total
            excess = shift * (shift / total)
            if excess > MAX_EXCESS * square and passes < MAX_PASSES:
                passes += 1
                continue
            square -= excess
            means[index, output] = centre
        elif sizes.size:
            sizes[model, index, output] = size
        squares[model, index, output] = square
        if model == 0:
            totals[index] = total
        output, passes, centre = output + 1, 1, 0.0
        if output == targets.shape[1]:
            index, output = index + 1, 0


@kernel
def sum_errors(
    team: Team,
    scope: Scope,
    targets: Floats,
    predicted: Floats,
    squares: Floats,
    sizes: Floats,
    totals: Floats,
    means: Floats,
) -> None:
    """Fill in Σ w·e² and Σ w·|e| (unless `sizes` is empty) as models × sets × outputs, and Σ w.

    If `squares` has room for one more model, that one predicts each set's mean target, which is
    written to `means`. Its squared error is the spread that R² divides by.
    """
    arguments = (scope, targets, predicted, squares, sizes, totals, means)
    for_each(team, _error_task, squares.shape[0] * scope.n_tasks, arguments)


@uncounted
def _plain_task(
    block: int, targets: np.ndarray, predicted: np.ndarray, weights: Floats, sums: Floats
) -> None:
    start, centre = block * BLOCK_ROWS, np.float64(targets[0])
    truth, guess, own = targets[start : start + BLOCK_ROWS], predicted[start:], weights[start:]
    total = negative = square = size = shift = spread = 0.0
    for row in range(len(truth)):
        weight, value = own[row] if len(weights) else 1.0, np.float64(truth[row])
        error, gap = value - np.float64(guess[row]), value - centre
        total += weight
        negative += weight < 0.0
        square += weight * (error * error)
        size += weight * abs(error)
        shift += weight * gap
        spread += weight * (gap * gap)
    sums[block, 0] = total if negative == 0.0 else math.nan
    sums[block, 1], sums[block, 2], sums[block, 3], sums[block, 4] = square, size, shift, spread


@kernel
def mean_plain_errors(
    team: Team, targets: np.ndarray, predicted: np.ndarray, weights: Floats, sums: Floats
) -> tuple[float, float, float]:
    """Return the means of e² and |e| and the targets' variance, from one vectorised pass.

    `weights` may be empty, and `sums` is blocks × 5. Bad input gives figures that are not finite,
    and so does a variance whose digits one pass would lose.
    """
    for_each(team, _plain_task, len(sums), (targets, predicted, weights, sums))
    for block in range(1, len(sums)):
        for column in range(5):
            sums[0, column] += sums[block, column]
    total = sums[0, 0] if sums[0, 0] < math.inf else math.nan
    excess, spread = (sums[0, 3] / total) ** 2, sums[0, 4] / total
    variance = spread - excess if excess <= MAX_EXCESS * spread else math.nan
    return sums[0, 1] / total, sums[0, 2] / total, variance
