"""Logistic regression with an L1 part in its penalty.

Each round minimises the loss's quadratic approximation plus the penalty, which is a lasso. With few
parameters that uses the whole Hessian. With many, it uses working sets.
"""

import math
from typing import Any

import numpy as np

from biasvar.kernels.compiling import helper, kernel, uncounted
from biasvar.kernels.design import dot, row_span
from biasvar.kernels.lasso.coordinate import CLOSE, EXACT, minimise, new_quadratic
from biasvar.kernels.lasso.working_set import (
    Regression,
    descend,
    measure,
    new_regression,
    reset_members,
    scan,
)
from biasvar.kernels.logistic.likelihood import (
    Labelled,
    evaluate,
    fill_hessian,
    row_weight,
)
from biasvar.kernels.logistic.search import (
    AMBIGUOUS,
    CONVERGED,
    NEGLIGIBLE,
    STEADY,
    STILL,
    UNFINISHED,
    Fits,
    Schedule,
    Search,
    copy_bends,
    drift,
    line_search,
    new_search,
    take_last_step,
)
from biasvar.kernels.losses import log_loss_terms
from biasvar.kernels.parallel import Team, alone, for_each, stopped

# Early approximations are not worth solving well, so the sweeps double from round to round.
_FIRST_SWEEPS, _MAX_SWEEPS = 6, 500


@helper
def _joint_direction(team: Team, data: Labelled, search: Search, enough: float, sweeps: int) -> int:
    """Find the direction from the whole Hessian. Return how its lasso ended."""
    size, last = len(search.theta), data.X.width
    problem = new_quadratic(np.empty((size, size)), False)
    fill_hessian(team, data, search.sample, search.point.bends, problem.gram)
    if data.n_scores > 1:
        problem.gram[last, last] *= 2.0  # Shifting all intercepts alike changes nothing: pin one.
    for j in range(size):
        problem.coef[j], problem.pull[j] = search.theta[j], -search.point.sums[j]
        problem.l1[j], problem.l2[j] = search.l1[j], search.l2[j]
    ending = minimise(team, problem, size, enough, sweeps)[1]
    for j in range(size):
        search.direction[j] = problem.coef[j] - search.theta[j]
    return ending


@uncounted
def _weigh_rows(data: Labelled, search: Search, problem: Regression) -> None:
    """Set up the weighted lasso that approximates the loss."""
    X, theta = data.X, search.theta
    for row in search.sample.rows:
        weight, code = row_weight(data, search.sample, row), data.codes[row]
        for k in range(data.n_scores if weight else 0):
            bend, place = search.point.bends[row, k], k * len(data.codes) + row
            if data.n_scores == 1:
                start, stop = row_span(X.starts, X.width, row)
                raw = dot(X.values[start:stop], X.columns, start, theta) + theta[X.width]
                slope = log_loss_terms(float(code), raw)[1]
            else:
                slope, problem.chances[k, row] = bend - (code == k), bend
            problem.weights[place] += weight * bend
            problem.residuals[place] -= weight * slope


@helper
def _working_set_direction(
    team: Team, data: Labelled, XT: Any, search: Search, enough: float, sweeps: int
) -> int:
    problem = new_regression(XT, data.X.width + 1, data.n_scores, False, True)
    _weigh_rows(data, search, problem)
    measure(team, problem, 0.0, False)
    for j in range(len(search.theta)):
        problem.coef[j] = search.theta[j] if problem.norms[j] else 0.0
        problem.l1[j], problem.l2[j] = search.l1[j], search.l2[j]
    reset_members(problem)
    scan(team, problem)
    ending = descend(team, problem, 0.0, enough, sweeps)[1]
    for j in range(len(search.theta)):
        search.direction[j] = problem.coef[j] - search.theta[j]
    return ending


@uncounted
def _promise(search: Search) -> float:
    """Return the fall of the objective along the direction, were the loss linear."""
    fall = 0.0
    for j in range(len(search.theta)):
        old, step = search.theta[j], search.direction[j]
        sign = math.copysign(1.0, old)
        growth = sign * step if sign * (old + step) >= 0.0 else abs(old + step) - abs(old)
        fall -= (search.point.sums[j] + search.l2[j] * old) * step + search.l1[j] * growth
    return fall


@helper
def _fit(index: int, team: Team, data: Labelled, XT: Any, fits: Fits, schedule: Schedule) -> None:
    search = new_search(data, fits, index)
    evaluate(team, data, search.sample, search.theta, search.point)
    first, promise, inner = 0.0, 1e-2 * search.total_weight, EXACT
    fits.endings[index] = UNFINISHED
    for number in range(schedule.max_rounds):
        fits.rounds[index], enough = number + 1, 1e-5 * abs(promise)
        sweeps = min(_FIRST_SWEEPS << min(number, 10), _MAX_SWEEPS)
        if XT is None:
            inner = _joint_direction(team, data, search, enough, sweeps)
        if XT is not None:
            inner = _working_set_direction(team, data, XT, search, enough, sweeps)
        promise = _promise(search)
        decrement = math.sqrt(abs(promise) / search.total_weight)
        first = first or decrement
        is_small = decrement <= schedule.tol * min(first, 1.0)
        change = drift(search) if number else math.inf
        is_solved = inner <= CLOSE or sweeps == _MAX_SWEEPS
        if is_solved and (decrement <= NEGLIGIBLE or change <= (STEADY if is_small else STILL)):
            take_last_step(team, data, search, promise)
            fits.endings[index] = AMBIGUOUS if schedule.is_guarded and inner != EXACT else CONVERGED
            return
        copy_bends(search.sample.rows, search.point.bends, search.old_bends)
        if stopped(team) or line_search(team, data, search, promise) == 0.0:
            return


@kernel
def fit_l1(team: Team, data: Labelled, XT: Any, fits: Fits, schedule: Schedule) -> None:
    """Minimise each fit's loss plus Σ l1ⱼ|θⱼ| + l2ⱼθⱼ²/2.

    `XT` is the `Design` of X's columns and then the intercept's, or None to use the whole Hessian.
    """
    count = len(fits.thetas)
    within = team if count == 1 else alone(team)
    for_each(team, _fit, count, (within, data, XT, fits, schedule))
