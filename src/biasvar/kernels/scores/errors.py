"""Sums behind the regression scores."""

from biasvar.kernels.arrays import Floats
from biasvar.kernels.compiling import helper, kernel
from biasvar.kernels.parallel import Team, for_each
from biasvar.kernels.scores.scope import Scope, row_at, task_sets, weight_of


@helper
def _error_task(
    task: int, scope: Scope, targets: Floats, predicted: Floats, squares: Floats, sizes: Floats
) -> None:
    model, first, last = task_sets(scope, task)
    is_plain = scope.rows.size + scope.weights.size == 0 and targets.shape[1] == 1
    for index in range(first, last):
        start, stop, offset = scope.starts[index], scope.stops[index], scope.offsets[index]
        for output in range(targets.shape[1]):
            square = size = 0.0
            if is_plain:  # Without gathers or signed offsets, this loop vectorises.
                truth, guess = targets[start:stop], predicted[model, offset:]
                for step in range(len(truth)):
                    error = truth[step, 0] - guess[step, 0]
                    square += error * error
                    size += abs(error)
            else:
                for step in range(stop - start):
                    row = row_at(scope, start + step)
                    weight = weight_of(scope, index, row)
                    error = targets[row, output] - predicted[model, offset + step, output]
                    square += weight * error * (error if weight > 0.0 else 0.0)
                    size += weight * abs(error)
            squares[model, index, output] = square
            if sizes.size:
                sizes[model, index, output] = size


@kernel
def sum_errors(
    team: Team, scope: Scope, targets: Floats, predicted: Floats, squares: Floats, sizes: Floats
) -> None:
    """Fill in Σ w·e² and, unless `sizes` is empty, Σ w·|e|. Both are models × sets × outputs."""
    n_tasks = len(predicted) * scope.n_tasks
    for_each(team, _error_task, n_tasks, (scope, targets, predicted, squares, sizes))


@helper
def _spread_task(
    task: int, scope: Scope, targets: Floats, totals: Floats, means: Floats, spreads: Floats
) -> None:
    _, first, last = task_sets(scope, task)
    for index in range(first, last):
        start, stop = scope.starts[index], scope.stops[index]
        for output in range(targets.shape[1]):
            # Each pass corrects the centre. A constant target thus gets a spread of exactly 0.
            centre = total = spread = 0.0
            for _ in range(3):
                total = shift = spread = 0.0
                for place in range(start, stop):
                    row = row_at(scope, place)
                    weight = weight_of(scope, index, row)
                    gap = targets[row, output] - centre if weight > 0.0 else 0.0
                    total += weight
                    shift += weight * gap
                    spread += weight * gap * gap
                centre += shift / total
                excess = shift * shift / total
                if excess <= 0.99 * spread:  # Subtracting it loses at most two digits.
                    spread -= excess
                    break
            totals[index], means[index, output], spreads[index, output] = total, centre, spread


@kernel
def sum_spreads(
    team: Team, scope: Scope, targets: Floats, totals: Floats, means: Floats, spreads: Floats
) -> None:
    """Fill in each set's Σ w, and its means and Σ w·(y − mean)², which are sets × outputs."""
    for_each(team, _spread_task, scope.n_tasks, (scope, targets, totals, means, spreads))
