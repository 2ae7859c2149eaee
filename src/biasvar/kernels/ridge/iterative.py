"""Ridge on a sparse table that is too large to factorise, by conjugate gradients."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from biasvar.kernels.arrays import Bools, Floats, frozen
from biasvar.kernels.compiling import exact_helper, helper, kernel, uncounted
from biasvar.kernels.parallel import Team, alone, for_each, stopped
from biasvar.kernels.scatter import SMALLEST_VARIANCE
from biasvar.kernels.threads import run

_TOLERANCE = 1e-11
_MAX_DIRECT_SIZE = 4000
# Dense multiply-adds that cost as much, per stored value, as a well-converged iteration does.
_WORK_PER_VALUE = 1e5
# Centring leaves rounding noise in a column's scatter, so it counts as at least this share.
_MIN_CENTRED_SHARE = 1e-8
_MIN_PART_VALUES, _MAX_PARTS = 20_000, 8


class _Rows(NamedTuple):
    """CSR arrays. The positions are unsigned, so that indexing needs no test for a negative."""

    values: Floats
    columns: np.ndarray
    starts: np.ndarray


class _Systems(NamedTuple):
    y: Floats  # Targets × rows.
    weights: Floats  # Sets × rows.
    alphas: Floats
    has_intercept: bool
    n_parts: int  # Ranges of rows that threads share.


class SparseFits(NamedTuple):
    coefs: Floats  # Sets × fits × targets × columns.
    intercepts: Floats
    converged: Bools


def needs_iteration(X: Any) -> bool:
    """Return whether X is sparse and so large that iterating beats a direct solution."""
    if not issparse(X):
        return False
    small, large = sorted(X.shape)
    work = float(small) * small * large
    return bool(small > _MAX_DIRECT_SIZE or work > _WORK_PER_VALUE * max(X.nnz, 10_000))


def has_tiny_values(X: Any) -> bool:
    """Return whether the square of some stored value underflows."""
    return bool(((X.data**2 < SMALLEST_VARIANCE) & (X.data != 0)).any())


@uncounted
def _sum_columns(
    part: int, X: _Rows, weights: Floats, y: Floats, level: float, sums: Floats
) -> None:
    """Sum w x, w x² and w x (y - level) for each column, over one range of rows."""
    own, n = sums[part], len(weights)
    for row in range(part * n // len(sums), (part + 1) * n // len(sums)):
        weight, gap = weights[row], y[row] - level
        if weight:
            for entry in range(X.starts[row], X.starts[row + 1]):
                column, value = X.columns[entry], X.values[entry]
                own[column, 0] += weight * value
                own[column, 1] += weight * value * value
                own[column, 2] += weight * value * gap


@uncounted
def _multiply(
    part: int, X: _Rows, weights: Floats, vector: Floats, origin: float, sums: Floats
) -> None:
    """Sum u x, and last u alone, for u = w (x·vector - origin), reading each row once."""
    own, n, total = sums[part], len(weights), 0.0
    for j in range(len(own)):
        own[j] = 0.0
    for row in range(part * n // len(sums), (part + 1) * n // len(sums)):
        if weights[row]:
            pull = _row_product(X, row, vector) - origin
            pull *= weights[row]
            total += pull
            for entry in range(X.starts[row], X.starts[row + 1]):
                own[X.columns[entry]] += pull * X.values[entry]
    own[len(vector)] = total


@exact_helper  # Reordered, it would use gather instructions, which are slower on short rows.
def _row_product(X: _Rows, row: int, vector: Floats) -> float:
    total = 0.0
    for entry in range(X.starts[row], X.starts[row + 1]):
        total += X.values[entry] * vector[X.columns[entry]]
    return total


@helper
def _choose_gains(scatters: Floats, n_rows: int, alpha: float, gains: Floats) -> None:
    """Write the preconditioner. With no penalty there is none, as it would change the least norm.

    A wide table's rows are nearly orthogonal as they are, so only its heavy columns are scaled.
    """
    n_used, logs = 0, 0.0
    for scatter in scatters:
        n_used += scatter > 0.0
    for j in range(len(scatters) if n_used > n_rows else 0):
        logs += math.log(scatters[j]) if scatters[j] > 0.0 else 0.0
    floor = 4.0 * math.exp(logs / n_used) * n_used / n_rows if n_used > n_rows else 0.0
    for j in range(len(gains)):
        gains[j] = 1.0 / (max(scatters[j], floor) + alpha) if alpha else 1.0


@helper
def _solve(task: int, team: Team, X: _Rows, systems: _Systems, out: SparseFits) -> None:
    _, n_fits, n_targets, p = out.coefs.shape
    index, fit, target = task // (n_fits * n_targets), task // n_targets % n_fits, task % n_targets
    y, weights, alpha = systems.y[target], systems.weights[index], systems.alphas[fit]
    n_rows, total, level = 0, 0.0, 0.0
    for row in range(len(y)):
        n_rows += weights[row] > 0.0
        total += weights[row]
        level += weights[row] * y[row] * systems.has_intercept
    level /= total
    excess, spread = 0.0, 0.0
    for row in range(len(y)):
        excess += weights[row] * (y[row] - level)
        spread += weights[row] * (y[row] - level) ** 2 if weights[row] else 0.0

    sums, work = np.zeros((systems.n_parts, p, 3)), np.zeros((5, p))
    for_each(team, _sum_columns, len(sums), (X, weights, y, level, sums))
    centre, units, gains, residual, direction = work[0], work[1], work[2], work[3], work[4]
    for part in range(len(sums)):
        for j in range(p):
            centre[j] += sums[part, j, 0] / total * systems.has_intercept
            units[j] += sums[part, j, 1]
            residual[j] += sums[part, j, 2]
    for j in range(p):
        units[j] = max(units[j] - total * centre[j] ** 2, _MIN_CENTRED_SHARE * units[j])
        residual[j] -= centre[j] * excess
    _choose_gains(units, n_rows, alpha, gains)
    # The residual is judged with each column at unit length, whatever the preconditioner.
    size, error = 0.0, 0.0
    for j in range(p):
        units[j] = 1.0 / (units[j] + alpha) if units[j] else 0.0
        size += gains[j] * residual[j] ** 2
        error += units[j] * residual[j] ** 2
    goal, carried = _TOLERANCE**2 * max(error, _MIN_CENTRED_SHARE * spread), 0.0

    coef, images = out.coefs[index, fit, target], np.empty((systems.n_parts, p + 1))
    image = images[0]
    for _ in range(10 * min(n_rows, p)):
        if not error > goal or stopped(team):
            break
        origin, curvature = 0.0, 0.0
        for j in range(p):
            direction[j] = gains[j] * residual[j] + carried * direction[j]
            origin += centre[j] * direction[j]
        for_each(team, _multiply, len(images), (X, weights, direction, origin, images))
        for part in range(1, len(images)):
            for j in range(p + 1):
                image[j] += images[part, j]
        pulled = image[p]
        for j in range(p):
            image[j] += alpha * direction[j] - pulled * centre[j]
            curvature += direction[j] * image[j]
        step, before, size, error = size / curvature, size, 0.0, 0.0
        for j in range(p):
            coef[j] += step * direction[j]
            residual[j] -= step * image[j]
            size += gains[j] * residual[j] ** 2
            error += units[j] * residual[j] ** 2
        carried = size / before
    for j in range(p):
        level -= centre[j] * coef[j]
    # Values that are not finite, or whose squares overflow, leave no trace but in `error`.
    out.intercepts[index, fit, target] = level + 0.0 * (error + goal)
    out.converged[index, fit, target] = error <= goal


@kernel
def _solve_all(team: Team, X: _Rows, systems: _Systems, out: SparseFits) -> None:
    outer, inner = (alone(team), team) if systems.n_parts > 1 else (team, alone(team))
    for_each(outer, _solve, out.converged.size, (inner, X, systems, out))


def solve_iteratively(
    X: Any, y: Floats, weights: Floats, alphas: Floats, has_intercept: bool
) -> SparseFits:
    """Fit each set of row weights with each penalty. An intercept is NaN if X is not finite."""
    p, shape = X.shape[1], (len(weights), len(alphas), y.shape[1])
    out = SparseFits(np.zeros((*shape, p)), np.empty(shape), np.zeros(shape, bool))
    unsigned = f"u{X.indices.itemsize}"
    positions = (frozen(part.view(unsigned), unsigned) for part in (X.indices, X.indptr))
    pairs = min(X.nnz // (2 * (p + _MIN_PART_VALUES)), _MAX_PARTS // 2)
    n_parts = 2 * pairs if pairs and out.converged.size < _MAX_PARTS else 1
    systems = _Systems(*map(frozen, (y.T, weights, alphas)), bool(has_intercept), int(n_parts))
    seconds = out.converged.size * (X.nnz + 3 * p) * 1e-7
    run(_solve_all, _Rows(frozen(X.data), *positions), systems, out, seconds=seconds)
    return out
