"""Sums behind the regression scores."""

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
def _plain_task(block: int, targets: Floats, predicted: Floats, sums: Floats) -> None:
    truth = targets[block * BLOCK_ROWS : (block + 1) * BLOCK_ROWS]
    guess, centre = predicted[block * BLOCK_ROWS :], targets[0]
    square = size = shift = spread = 0.0
    for row in range(len(truth)):
        error, gap = truth[row] - guess[row], truth[row] - centre
        square += error * error
        size += abs(error)
        shift += gap
        spread += gap * gap
    sums[block, 0], sums[block, 1], sums[block, 2], sums[block, 3] = square, size, shift, spread


@kernel
def sum_plain_errors(team: Team, targets: Floats, predicted: Floats, sums: Floats) -> None:
    """Fill in Σ e², Σ |e|, Σ (y − y₀) and Σ (y − y₀)² for each block of two vectors.

    With no weights and no list of rows, the loop vectorises and runs at the speed of memory.
    """
    for_each(team, _plain_task, len(sums), (targets, predicted, sums))
