"""Scores of predicted probabilities."""

import math
import sys

from biasvar.kernels.arrays import Floats
from biasvar.kernels.compiling import kernel, uncounted
from biasvar.kernels.parallel import Team, for_each
from biasvar.kernels.scores.scope import Scope, row_and_weight, task_sets

LOG_LOSS, BRIER, WEIGHT = range(3)
LEAST_PROBABILITY = sys.float_info.epsilon  # scikit-learn's log loss clips here too.


@uncounted
def _loss_task(
    task: int, scope: Scope, actual: Floats, chances: Floats, floor: float, sums: Floats
) -> None:
    model, first, last = task_sets(scope, task)
    n_columns = chances.shape[2]
    for index in range(first, last):
        offset = scope.offsets[index]
        log_loss = brier = total = 0.0
        for step in range(scope.stops[index] - scope.starts[index]):
            row, weight = row_and_weight(scope, index, step)
            truth = int(actual[row])
            if n_columns == 1:
                error = truth - chances[model, offset + step, 0]
                chance = chances[model, offset + step, 0] if truth else 1.0 + error
                brier += 2.0 * weight * error * error
            else:
                chance = chances[model, offset + step, truth]
                for label in range(n_columns):
                    error = (label == truth) - chances[model, offset + step, label]
                    brier += weight * error * error
            if floor > 0.0:
                chance = floor if chance < floor else chance  # Written so that NaN stays NaN.
                log_loss -= weight * math.log(1.0 - floor if chance > 1.0 - floor else chance)
            total += weight
        sums[LOG_LOSS, model, index], sums[BRIER, model, index] = log_loss, brier
        sums[WEIGHT, model, index] = total


@kernel
def sum_probability_losses(
    team: Team, scope: Scope, actual: Floats, chances: Floats, floor: float, sums: Floats
) -> None:
    """Fill in the weighted sums of log loss, of squared error and of 1, as 3 × models × sets.

    `chances` is models × rows × classes; a single column is the second of two classes. The log
    loss clips them to [floor, 1 − floor], and a floor of 0 skips it.
    """
    for_each(team, _loss_task, len(chances) * scope.n_tasks, (scope, actual, chances, floor, sums))


@kernel
def largest_excess(chances: Floats) -> float:
    """Return how far from 1 the sum of any row is."""
    largest = 0.0
    for row in range(chances.shape[0]):
        excess = -1.0
        for label in range(chances.shape[1]):
            excess += chances[row, label]
        largest = abs(excess) if abs(excess) > largest else largest
    return largest
