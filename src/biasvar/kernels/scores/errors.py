"""Sums behind the regression scores."""

import math

import numpy as np

from biasvar.kernels.arrays import Floats
from biasvar.kernels.compiling import helper, kernel, uncounted
from biasvar.kernels.parallel import Team, for_each
from biasvar.kernels.scores.scope import BLOCK_ROWS, Scope, row_and_weight, task_sets

# Σ w·(y − c)² exceeds the spread by Σ w·(c − mean)². Beyond this share, subtracting it would lose
# over two digits, so the centre c is corrected and the pass repeated.
MAX_EXCESS = 0.99
# The second pass finds a constant target exactly, and the third gives it a spread of exactly 0.
MAX_PASSES = 3
_CACHE_LINE = 8  # Floats. Two threads' sums must not share one.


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
    # sets and passes, that took over twice as long.
    rows, starts, stops, offsets, weights, are_resamples, sets_per_task, n_tasks, _ = scope
    model, first = task // n_tasks, task % n_tasks * sets_per_task
    is_mean = model == predicted.shape[0]
    index, passes, centre = first, 1, 0.0
    while index < first + sets_per_task and index < starts.size:
        start, offset = starts[index], offsets[index]
        total = shift = square = size = 0.0
        for step in range(stops[index] - start):
            row = rows[start + step] if rows.size else start + step
            weight = weights[index * are_resamples, row] if weights.size else 1.0
            guess = centre if is_mean else predicted[model, offset + step, 0]
            error = targets[row, 0] - guess if weight > 0.0 else 0.0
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
            means[index, 0] = centre
        squares[model, index, 0], sizes[model, index, 0] = square, size
        if model == 0:
            totals[index] = total
        index, passes, centre = index + 1, 1, 0.0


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
    """Fill in Σ w·e² and Σ w·|e| as models × sets × 1, and Σ w.

    If they have room for one more model, that one predicts each set's mean target, which is
    written to `means`. Its squared error is the spread that R² divides by.
    """
    arguments = (scope, targets, predicted, squares, sizes, totals, means)
    for_each(team, _error_task, squares.shape[0] * scope.n_tasks, arguments)


@uncounted
def _add_outputs(
    scope: Scope, index: int, targets: Floats, guesses: Floats, is_mean: bool, sums: Floats
) -> float:
    """Add each output's w·e² and w·|e| to `sums`, and return Σ w.

    With `is_mean`, all rows share the first guess, and the second sum keeps its signs.
    """
    total, squares, sizes = 0.0, sums[0], sums[1]
    for step in range(scope.stops[index] - scope.starts[index]):
        row, weight = row_and_weight(scope, index, step)
        truth, guess = targets[row], guesses[0 if is_mean else scope.offsets[index] + step]
        total += weight
        for j in range(len(truth) if weight > 0.0 else 0):
            error = truth[j] - guess[j]
            squares[j] += weight * error * error
            sizes[j] += weight * (error if is_mean else abs(error))
    return total


@helper
def _output_task(
    task: int,
    scope: Scope,
    targets: Floats,
    predicted: Floats,
    squares: Floats,
    sizes: Floats,
    totals: Floats,
    means: Floats,
) -> None:
    model, first, last = task_sets(scope, task)
    is_mean, width = model == len(predicted), targets.shape[1]
    for index in range(first, last):
        centres = np.zeros((1, width))
        guesses = centres if is_mean else predicted[model]
        for _ in range(MAX_PASSES):
            sums = np.zeros((2, width + _CACHE_LINE))
            total, is_far = _add_outputs(scope, index, targets, guesses, is_mean, sums), False
            for j in range(width * is_mean):
                centres[0, j] += sums[1, j] / total
                excess = sums[1, j] * (sums[1, j] / total)
                is_far |= excess > MAX_EXCESS * sums[0, j]
                sums[0, j], means[index, j] = sums[0, j] - excess, centres[0, j]
            if not is_far:
                break
        for j in range(width):
            squares[model, index, j], sizes[model, index, j] = sums[0, j], sums[1, j]
        if model == 0:
            totals[index] = total


@kernel
def sum_output_errors(
    team: Team,
    scope: Scope,
    targets: Floats,
    predicted: Floats,
    squares: Floats,
    sizes: Floats,
    totals: Floats,
    means: Floats,
) -> None:
    """`sum_errors` for several outputs, which are summed side by side as each row is read."""
    arguments = (scope, targets, predicted, squares, sizes, totals, means)
    for_each(team, _output_task, squares.shape[0] * scope.n_tasks, arguments)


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
