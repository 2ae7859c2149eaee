"""Coordinate descent on a quadratic with an elastic-net penalty.

The lasso is one such problem, and each Newton step of L1 logistic regression is another. Sweeps
find which coefficients are not zero. Between sweeps, a Newton step on those coefficients removes
the slow zigzag that correlated columns cause, and ends at the exact minimum. Its Cholesky factor
is updated as coefficients come and go, so it carries over along a path of penalties.
"""

import math
from typing import NamedTuple

import numpy as np

from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.compiling import helper, inlined, uncounted
from biasvar.kernels.native import fortran
from biasvar.kernels.parallel import Team, stopped
from biasvar.kernels.penalties import soft_threshold
from biasvar.kernels.vectors import add_scaled, inner

# Added to the factor's diagonal, relatively. Among dependent columns the Newton step then runs
# along the null space until a coefficient reaches zero.
_DAMPING = 1e-12
# A larger factor is built only once the sweeps have cost as much as it would.
_CHEAP_FACTOR = 512
_MANY_MEMBERS, _MANY_UPDATES = 64, 16
# A relative margin under which a tie between columns cannot be ruled out.
_TIE = 1e-7

# How a fit ended. AMBIGUOUS: it is exact, but another start might have given another minimum.
EXACT, AMBIGUOUS, CLOSE, UNFINISHED = range(4)


class Quadratic(NamedTuple):
    """½·wᵀGw − bᵀw + Σ l1ⱼ|wⱼ| + ½·l2ⱼwⱼ², on the leading coordinates of these arrays."""

    gram: Floats
    coef: Floats
    pull: Floats  # b − Gw: for the lasso, each column's product with the residual.
    l1: Floats
    l2: Floats
    positive: bool
    factor: Floats  # Upper Cholesky factor of G + diag(l2), for the coordinates in `members`.
    members: Ints
    n_members: Ints  # One number. Whoever changes `gram` or `l2` sets it to 0.
    work: Floats


@helper
def new_quadratic(gram: Floats, positive: bool) -> Quadratic:
    """Return a problem on this Gram matrix, with all else at zero."""
    size = len(gram)
    vectors = np.zeros((4, size))
    return Quadratic(
        gram,
        vectors[0],
        vectors[1],
        vectors[2],
        vectors[3],
        positive,
        np.empty((size, size)),
        np.zeros(size, np.int64),
        np.zeros(1, np.int64),
        np.zeros((3, size)),
    )


@inlined
def best_coefficient(
    old: float, pull: float, curvature: float, l1: float, l2: float, positive: bool
) -> float:
    """Return the minimum along one coordinate."""
    target = pull + curvature * old
    # Rounding alone must not bring in a copy of a column that is already in.
    if curvature <= 0.0 or (positive and target < 0.0) or abs(target) <= l1 * (1.0 + 1e-11):
        return 0.0
    return soft_threshold(target, l1) / (curvature + l2)


@inlined
def move_coefficient(problem: Quadratic, size: int, j: int, value: float) -> None:
    """Set one coefficient, and keep `pull` true."""
    if value != problem.coef[j]:
        add_scaled(problem.pull[:size], problem.coef[j] - value, problem.gram[j])
        problem.coef[j] = value


@uncounted
def _solve_lower(factor: Floats, count: int, values: Floats) -> None:
    for i in range(count):
        values[i] /= factor[i, i]
        add_scaled(values[i + 1 : count], -values[i], factor[i, i + 1 : count])


@uncounted
def _add_member(problem: Quadratic, j: int) -> None:
    count, column = problem.n_members[0], problem.work[0]
    for i in range(count):
        column[i] = problem.gram[j, problem.members[i]]
    _solve_lower(problem.factor, count, column)
    diagonal = problem.gram[j, j] + problem.l2[j]
    rest = diagonal
    for i in range(count):
        problem.factor[i, count] = column[i]
        rest -= column[i] * column[i]
    problem.factor[count, count] = math.sqrt(abs(rest) + _DAMPING * diagonal)
    problem.members[count] = j
    problem.n_members[0] = count + 1


@uncounted
def _factorise_at_once(problem: Quadratic, size: int) -> None:
    """Make a large first factor by LAPACK, which is quicker, unless rounding prevents it."""
    factor, members, count = problem.factor, problem.members, 0
    for j in range(size):
        members[count] = j
        count += problem.coef[j] != 0.0
    if count < _MANY_MEMBERS:
        return
    for i in range(count):
        j = members[i]
        for k in range(i, count):
            factor[i, k] = problem.gram[j, members[k]]
        factor[i, i] = (factor[i, i] + problem.l2[j]) * (1.0 + _DAMPING)
    fortran("dpotrf", ("L", count, factor, len(factor), problem.n_members))
    problem.n_members[0] = 0 if problem.n_members[0] else count  # It held LAPACK's error code.


@uncounted
def _drop_member(problem: Quadratic, place: int) -> None:
    """Delete a column of the factor, and rotate pairs of rows to make it triangular again."""
    factor, count = problem.factor, problem.n_members[0] - 1
    for i in range(count + 1):
        row = factor[i, max(place, i - 1) : count + 1]
        for k in range(len(row) - 1):
            row[k] = row[k + 1]
    for i in range(place, count):
        problem.members[i] = problem.members[i + 1]
        upper, lower = factor[i, i:count], factor[i + 1, i:count]
        length = math.sqrt(upper[0] * upper[0] + lower[0] * lower[0])
        cos, sin = upper[0] / length, lower[0] / length
        for k in range(len(upper)):
            upper[k], lower[k] = cos * upper[k] + sin * lower[k], cos * lower[k] - sin * upper[k]
    problem.n_members[0] = count


@uncounted
def _newton_step(problem: Quadratic, size: int) -> bool:
    """Minimise over the coefficients that are not zero, keeping their signs.

    Return whether the minimum was reached, which damping prevents on nearly dependent columns.
    """
    coef, members, factor = problem.coef, problem.members, problem.factor
    step, slope, trial = problem.work[0], problem.work[1], problem.work[2]
    count, kept, support = problem.n_members[0], 0, 0
    for place in range(count):
        kept += coef[members[place]] != 0.0
    for j in range(size):
        support += coef[j] != 0.0
    if count == 0 or count + support - 2 * kept > _MANY_UPDATES + support // 16:
        problem.n_members[0] = 0
        _factorise_at_once(problem, size)
    for j in range(size):
        trial[j] = coef[j]
    for place in range(problem.n_members[0] - 1, -1, -1):
        trial[members[place]] = 0.0
        if coef[members[place]] == 0.0:
            _drop_member(problem, place)
    for j in range(size):
        if trial[j] != 0.0:
            _add_member(problem, j)
        trial[j] = coef[j]
        slope[j] = problem.pull[j] - problem.l2[j] * coef[j] - math.copysign(problem.l1[j], coef[j])

    while True:
        count = problem.n_members[0]
        for i in range(count):
            step[i] = slope[members[i]]
        _solve_lower(factor, count, step)
        for i in range(count - 1, -1, -1):
            known = inner(factor[i, i + 1 : count], step[i + 1 : count])
            step[i] = (step[i] - known) / factor[i, i]
        length, blocker = 1.0, -1
        for i in range(count):
            j = members[i]
            has_kink = problem.l1[j] > 0.0 or problem.positive
            if has_kink and step[i] * coef[j] < 0.0 and abs(trial[j]) < length * abs(step[i]):
                length, blocker = abs(trial[j] / step[i]), i
        gain = damped = scale = 0.0
        for i in range(count):
            j = members[i]
            trial[j] += length * step[i]
            gain += step[i] * slope[j]
            damped += _DAMPING * problem.gram[j, j] * step[i] * step[i]
            scale += problem.gram[j, j] * trial[j] * trial[j]
            slope[j] *= 1.0 - length
        if blocker < 0:
            break
        trial[members[blocker]] = 0.0
        _drop_member(problem, blocker)

    for j in range(size):
        move_coefficient(problem, size, j, trial[j])
    return damped <= 1e-8 * gain or gain <= 1e-18 * scale


@uncounted
def _rounding(problem: Quadratic, size: int, j: int) -> float:
    """Bound the rounding error of a pull. Coefficients of that order could come and go for ever."""
    total = 0.0
    for i in range(size):
        total += abs(problem.gram[j, i] * problem.coef[i])
    return 1e-13 * total


@inlined
def is_tied(coef: float, pull: float, l1: float, l2: float) -> bool:
    """Return whether a coefficient at zero could take over part of another's work at no cost."""
    return coef == 0.0 and l2 == 0.0 and abs(pull) > (1.0 - _TIE) * l1


@uncounted
def _is_unique(problem: Quadratic, size: int) -> bool:
    """Return whether an exact minimum is the only one, and so cannot depend on the start."""
    for j in range(size):
        if is_tied(problem.coef[j], problem.pull[j], problem.l1[j], problem.l2[j]):
            return False
    for i in range(problem.n_members[0]):
        j = problem.members[i]
        if problem.factor[i, i] * problem.factor[i, i] < _TIE * problem.gram[j, j]:
            return False
    return True


@uncounted
def minimise(
    team: Team, problem: Quadratic, size: int, enough: float, max_sweeps: int
) -> tuple[int, int]:
    """Descend from `coef`. Return the number of sweeps, and how it ended.

    It ends as CLOSE if a sweep gains at most `enough` while a factor would still cost too much.
    """
    coef, settled, waited = problem.coef, False, 0
    for sweep in range(1, max_sweeps + 1):
        gain, support, changes, waited = 0.0, 0, 0, waited + 1
        for j in range(size):
            old, curvature = coef[j], problem.gram[j, j]
            new = best_coefficient(
                old, problem.pull[j], curvature, problem.l1[j], problem.l2[j], problem.positive
            )
            move_coefficient(problem, size, j, new)
            gain += curvature * (new - old) * (new - old)
            support += new != 0.0
            if (new == 0.0) != (old == 0.0) or new * old < 0.0:
                changes += 1
                settled = settled and abs(new - old) * curvature <= _rounding(problem, size, j)
        if settled or support == 0 == gain:
            return sweep, EXACT if _is_unique(problem, size) else AMBIGUOUS
        if support <= _CHEAP_FACTOR or 8 * sweep >= support - problem.n_members[0]:
            # Each wrong sign costs a large Newton step as much as a sweep, which mends many.
            if support <= _MANY_MEMBERS or changes <= waited:
                settled, waited = _newton_step(problem, size), 0
        elif gain <= enough:
            return sweep, CLOSE
        if stopped(team):
            break
    return max_sweeps, UNFINISHED
