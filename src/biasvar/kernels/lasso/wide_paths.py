"""Elastic-net fits along a list of penalties, by working sets."""

import math
from typing import NamedTuple

import numpy as np

from biasvar.kernels.arrays import Floats
from biasvar.kernels.compiling import helper, kernel, uncounted
from biasvar.kernels.design import Design
from biasvar.kernels.lasso.paths import (
    Path,
    PathFits,
    duality_gap,
    first_enough,
    needs_more,
    set_penalties,
)
from biasvar.kernels.lasso.working_set import (
    Regression,
    descend,
    measure,
    new_regression,
    reset_members,
    scan,
    shift_residuals,
)
from biasvar.kernels.parallel import Team, alone, for_each, stopped
from biasvar.kernels.rows import RowSets, rows_of
from biasvar.kernels.vectors import inner, set_scaled


class WideData(NamedTuple):
    XT: Design
    targets: Floats  # Rows × targets.
    weights: Floats
    has_intercept: bool
    is_scaled: bool  # Whether a penalty applies to coef × standard deviation.


@uncounted
def _squared_error(problem: Regression) -> float:
    total = 0.0
    for row in range(len(problem.weights)):
        if problem.weights[row]:
            total += problem.residuals[row] * problem.residuals[row] / problem.weights[row]
    return total


@uncounted
def _restart(team: Team, problem: Regression, centred: Floats, start: Floats) -> None:
    for j in range(len(start)):
        problem.coef[j], problem.members[j] = 0.0, j
        start[j] = start[j] if problem.norms[j] else 0.0
    set_scaled(problem.residuals, 1.0, centred)
    shift_residuals(problem, problem.members, start)
    reset_members(problem)
    scan(team, problem)


@helper
def _follow_path(
    task: int, team: Team, data: WideData, sets: RowSets, path: Path, out: PathFits
) -> None:
    n_targets, p = out.coefs.shape[2:]
    index, target = task // n_targets, task % n_targets
    problem = new_regression(data.XT, p, 1, path.positive, False)
    rows, y, total, mean, spread = rows_of(sets, index), data.targets[:, target], 0.0, 0.0, 0.0
    for row in rows:
        problem.weights[row] += data.weights[row]
        total += data.weights[row]
    if total == 0.0:
        return
    for _ in range(2 * data.has_intercept):  # The second pass corrects the first one's rounding.
        excess = 0.0
        for row in rows:
            excess += data.weights[row] * (y[row] - mean)
        mean += excess / total
    centred, scales = np.zeros(len(y)), np.zeros(p)
    for row in rows:
        centred[row] = problem.weights[row] * (y[row] - mean)
        spread += data.weights[row] * (y[row] - mean) * (y[row] - mean) if centred[row] else 0.0
    measure(team, problem, total, data.has_intercept)
    for j in range(p):
        scales[j] = math.sqrt(problem.norms[j] / total) if data.is_scaled else 1.0
    for place in range(len(path.alphas)):
        result = out.coefs[index, place, target]
        if place == 0 or not path.is_followed:
            _restart(team, problem, centred, result)
        set_penalties(path, place, total, scales, problem.l1, problem.l2)
        enough, used = first_enough(path, spread), 0
        while True:
            sweeps, ending = descend(team, problem, total, enough, path.max_sweeps - used)
            used, error = used + sweeps, _squared_error(problem)
            gap = duality_gap(
                problem.coef, problem.pull, problem.l1, problem.l2, path.positive, error
            )
            if not needs_more(path, ending, gap, enough, spread):
                break
            enough *= 1e-2
        set_scaled(result, 1.0, problem.coef)
        out.levels[index, place, target] = mean - inner(problem.coef, problem.means)
        out.gaps[index, place, target] = gap / total
        out.sweeps[index, place, target], out.endings[index, place, target] = used, ending
        if stopped(team):
            return


@kernel
def fit_from_columns(team: Team, data: WideData, sets: RowSets, path: Path, out: PathFits) -> None:
    """Fit each target on each set of rows."""
    count = len(sets.starts) * out.coefs.shape[2]
    within = team if count == 1 else alone(team)
    for_each(team, _follow_path, count, (within, data, sets, path, out))
