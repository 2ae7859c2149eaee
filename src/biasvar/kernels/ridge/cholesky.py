"""Ridge and least squares from moments, by Cholesky's method, with a measure of their accuracy."""

import math
from typing import NamedTuple

import numpy as np

from biasvar.kernels.arrays import Floats, frozen
from biasvar.kernels.compiling import helper, kernel
from biasvar.kernels.native import fortran
from biasvar.kernels.parallel import Team, alone, for_each
from biasvar.kernels.threads import run

# Moments square the condition number. Up to this one, a solution keeps about ten digits.
MAX_CONDITION = 1e6
# Below this, a bound on the condition number serves as well as a costlier estimate.
_HARMLESS_CONDITION = 1e3

# A system of at least this many tiles a side is factorised tile by tile, which threads can share.
_TILE, _MIN_TILES = 128, 4

NO_NULLS = frozen(np.empty((0, 0, 0, 0)))


class Solved(NamedTuple):
    coefs: Floats  # Sets × fits × targets × columns.
    conditions: Floats  # Sets × fits; infinite where the system is singular or not finite.
    whiteners: Floats  # On request, for each system A: the lower triangular T with TᵀT = A⁻¹.


@helper
def _inverse_bound(factor: Floats, p: int, work: Floats) -> float:
    """Bound ‖(LLᵀ)⁻¹‖₁ by solving for ones with every term of L turned against it."""
    for i in range(p):
        total = 1.0
        for j in range(i):
            total += abs(factor[i, j]) * work[j]
        work[i] = total / factor[i, i]
    bound = 0.0
    for i in range(p - 1, -1, -1):
        value = work[i] / factor[i, i]
        for j in range(i):
            work[j] += abs(factor[i, j]) * value
        if not value <= bound:
            bound = value
    return bound


@helper
def _scale_columns(matrix: Floats, units: Floats) -> None:
    for row in range(len(matrix)):
        for j in range(len(units)):
            matrix[row, j] *= units[j]


@helper
def _finish_tile(task: int, left: int, A: Floats, info: np.ndarray) -> None:
    """Find the factor's tile in the columns from `left`, and take it off its diagonal tile."""
    p, top = A.shape[1], left + (task + 1) * _TILE
    rows, tile, corner = min(_TILE, p - top), A[top, left:], A[top, top:]
    fortran("dgemm", ("T", "N", _TILE, rows, left, -1.0, A[left], p, A[top], p, 1.0, tile, p))
    fortran("dtrsm", ("L", "U", "T", "N", _TILE, rows, 1.0, A[left, left:], p, tile, p))
    fortran("dsyrk", ("U", "T", rows, _TILE, -1.0, tile, p, 1.0, corner, p))
    if task == 0:
        fortran("dpotrf", ("U", rows, corner, p, info))


@helper
def _factorise(team: Team, A: Floats, info: np.ndarray) -> None:
    """Replace a lower triangle by its Cholesky factor. `info[0]` is 0 if it has one."""
    p = A.shape[1]
    first = p if p < _MIN_TILES * _TILE else _TILE
    fortran("dpotrf", ("U", first, A, p, info))
    for left in range(0, p - first, _TILE):
        for_each(team, _finish_tile, 0 if info[0] else (p - left - 1) // _TILE, (left, A, info))


@helper
def solve_one(
    task: int, team: Team, scatters: Floats, penalties: Floats, nulls: Floats, out: Solved
) -> None:
    """Solve one fit of one set. Its `out.coefs` hold the right-hand sides on entry."""
    coefs, conditions, whiteners = out
    n_fits, n_targets, p = coefs.shape[1:]
    index, fit = task // n_fits, task % n_fits
    scatter, penalty, coef = scatters[index], penalties[index, fit], coefs[index, fit]
    work = np.empty((p + 5, p))
    integers = np.empty(p + 1, np.int32)
    units, sums = work[p], work[p + 1]
    # Scaling to a unit diagonal makes the condition number independent of the columns' units.
    for i in range(p):
        diagonal = scatter[i, i] + penalty[i]
        unit = 1.0 / math.sqrt(diagonal) if diagonal != 0.0 else 0.0
        for j in range(i):
            work[i, j] = scatter[i, j] * unit * units[j]
        units[i], work[i, i] = unit, 1.0
    if nulls.size:
        fortran("dsyrk", ("U", "N", p, nulls.shape[2], 1.0, nulls[index, fit], p, 1.0, work, p))
    for i in range(p):
        total = work[i, i]
        for j in range(i):
            total += abs(work[i, j])
            sums[j] += abs(work[i, j])
        sums[i] = total
    norm = 0.0
    for i in range(p):
        norm = max(norm, sums[i]) if sums[i] < math.inf else math.inf

    conditions[index, fit] = math.inf
    _factorise(team, work, integers)
    if integers[0] == 0 and norm < math.inf:
        conditions[index, fit] = norm * _inverse_bound(work, p, sums)
        if not conditions[index, fit] <= _HARMLESS_CONDITION:
            fortran("dpocon", ("U", p, work, p, norm, sums, work[p + 2], integers[1:], integers))
            conditions[index, fit] = 1.0 / sums[0]
    _scale_columns(coef, units)
    if n_targets == 1:
        fortran("dtrsv", ("U", "T", "N", p, work, p, coef, 1))
        fortran("dtrsv", ("U", "N", "N", p, work, p, coef, 1))
    else:
        fortran("dpotrs", ("U", p, n_targets, work, p, coef, p, integers))
    _scale_columns(coef, units)
    if whiteners.size:
        fortran("dtrtri", ("U", "N", p, work, p, integers))
        for i in range(p):
            for j in range(i + 1):
                whiteners[index, fit, i, j] = work[i, j] * units[j]


@kernel
def solve_all(team: Team, scatters: Floats, penalties: Floats, nulls: Floats, out: Solved) -> None:
    count = out.conditions.size
    inner = team if count == 1 else alone(team)
    for_each(team, solve_one, count, (inner, scatters, penalties, nulls, out))


def solve_ridge(
    scatters: Floats,
    penalties: Floats,
    nulls: Floats = NO_NULLS,
    *,
    sides: Floats | None = None,
    whiten: bool = False,
) -> Solved:
    """Solve (XᵀX + diag(penalty)) coef = Xᵀy for each set's scatter of (x, y) and each penalty.

    `penalties` is sets × fits × columns; an infinite one, or a zero diagonal, drops its column.
    `nulls` come from `null_rows`. `sides`, as targets × columns, stand in for the scatters' Xᵀy.
    """
    n_sets, n_fits, p = penalties.shape
    sides = scatters[:, None, p:, :p] if sides is None else sides
    coefs, conditions = np.empty((n_sets, n_fits, sides.shape[-2], p)), np.empty((n_sets, n_fits))
    coefs[:] = sides
    out = Solved(coefs, conditions, np.zeros((n_sets, n_fits, p * whiten, p)))
    seconds = conditions.size * (5e-6 + p * p * (p + 400) * 1.5e-11) + coefs.size * p * 6e-11
    run(solve_all, frozen(scatters), frozen(penalties), frozen(nulls), out, seconds=seconds)
    return out


def null_rows(scatters: Floats, penalties: Floats, directions: Floats) -> Floats:
    """Return rows that leave each solution unchanged, and make a singular system regular.

    `directions[set]` are orthogonal to that set's solutions. They come back scaled as its systems
    are, to a unit diagonal.
    """
    diagonals = scatters.diagonal(axis1=1, axis2=2)[:, None, : penalties.shape[2]]
    nulls = directions[:, None] / np.sqrt(diagonals + penalties)[:, :, None]
    nulls /= np.sqrt(np.vecdot(nulls, nulls))[..., None]
    return np.where(np.isfinite(nulls), nulls, 0.0)
