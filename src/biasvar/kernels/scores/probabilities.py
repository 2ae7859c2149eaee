"""Scores of predicted probabilities."""

import math

from biasvar.kernels.arrays import Floats
from biasvar.kernels.compiling import helper, kernel
from biasvar.kernels.parallel import Team, for_each
from biasvar.kernels.scores.scope import Scope, row_at, task_sets, weight_of

LOG_LOSS, BRIER = range(2)


@helper
def _loss_task(
    task: int, scope: Scope, actual: Floats, chances: Floats, floor: float, sums: Floats
) -> None:
    model, first, last = task_sets(scope, task)
    n_columns = chances.shape[2]
    for index in range(first, last):
        start, offset = scope.starts[index], scope.offsets[index]
        log_loss = brier = 0.0
        for step in range(scope.stops[index] - start):
            row = row_at(scope, start + step)
            weight, truth = weight_of(scope, index, row), int(actual[row])
            if n_columns == 1:
                chance = abs(1 - truth - chances[model, offset + step, 0])
                brier += 2.0 * weight * (truth - chances[model, offset + step, 0]) ** 2
            else:
                chance = chances[model, offset + step, truth]
                for label in range(n_columns):
                    brier += weight * ((label == truth) - chances[model, offset + step, label]) ** 2
            if floor > 0.0:
                log_loss -= weight * math.log(min(max(chance, floor), 1.0 - floor))
        sums[LOG_LOSS, model, index], sums[BRIER, model, index] = log_loss, brier


@kernel
def sum_probability_losses(
    team: Team, scope: Scope, actual: Floats, chances: Floats, floor: float, sums: Floats
) -> None:
    """Fill in the weighted sums of log loss and of squared error, as 2 × models × sets.

    `chances` is models × rows × classes; a single column is the second of two classes. The log
    loss clips them to [floor, 1 − floor], and a floor of 0 skips it.
    """
    for_each(team, _loss_task, len(chances) * scope.n_tasks, (scope, actual, chances, floor, sums))
