"""Moments, ridge and leverages on plain arrays, callable from Python or from compiled code.

They check their arguments, and run on the calling thread.
"""

import numpy as np

from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.compiling import helper, kernel
from biasvar.kernels.native import cython
from biasvar.kernels.parallel import Team
from biasvar.kernels.ridge.cholesky import MAX_CONDITION, Solved, solve_all
from biasvar.kernels.ridge.leverage import LeftOut, Smoother, leave_out_all
from biasvar.kernels.scatter import SMALLEST_VARIANCE, is_flat
from biasvar.kernels.table import Table, dense_table


@helper
def _checked_table(X: Floats) -> Table:
    if np.finfo(X.dtype).bits < 32 or X.shape[1] == 0:
        raise ValueError("The table must have float32 or float64 columns.")
    return dense_table(X)


@helper
def _checked_weights(weights: Floats | None, n_rows: int) -> Floats:
    if weights is None:
        return np.empty(0)
    if len(weights) != n_rows or not (weights >= 0).all():
        raise ValueError("weights must hold one number, not below 0, for each row.")
    return weights.astype(np.float64)


@helper
def _checked_rows(rows: Ints | None, n_rows: int) -> Ints:
    if rows is None:
        return np.arange(n_rows)
    if not ((rows >= 0) & (rows < n_rows)).all():
        raise ValueError("rows holds a position that is not in the table.")
    return rows.astype(np.int64)


@kernel
def weighted_moments(
    Z: Floats, weights: Floats | None = None, rows: Ints | None = None
) -> tuple[float, Floats, Floats]:
    """Return Σ w, the weighted mean, and the scatter Σ w (z - mean)(z - mean)ᵀ.

    `Z` is float32 or float64 in any layout, and is not copied. `rows` picks rows, repeats included.
    """
    table, width = _checked_table(Z), Z.shape[1]
    chosen, row_weights = _checked_rows(rows, len(Z)), _checked_weights(weights, len(Z))
    shift, offset, scatter = np.empty(width), np.empty(width), np.empty((width, width))
    total = cython(
        "accumulate_moments",
        (table, None, chosen, len(chosen), row_weights, shift, offset, scatter),
    )
    if total < 0:
        raise MemoryError("Out of memory while summing moments.")
    for i in range(width):
        for j in range(i):
            scatter[j, i] = scatter[i, j]
    return total, shift + offset, scatter


@helper
def _solve(total: float, mean: Floats, scatter: Floats, p: int, alpha: float) -> Solved:
    if not alpha >= 0:
        raise ValueError("alpha must be at least 0.")
    width, penalties = len(mean), np.empty((1, 1, p))
    for j in range(p):
        is_constant = is_flat(mean[j], scatter[j, j] / total)
        if is_constant and alpha == 0 and 0.0 < abs(mean[j]) < SMALLEST_VARIANCE**0.5:
            raise ValueError("A column is so small that its squares underflow. Rescale it.")
        penalties[0, 0, j] = np.inf if is_constant else alpha
    out = Solved(np.empty((1, 1, width - p, p)), np.empty((1, 1)), np.zeros((1, 1, p, p)))
    for target in range(width - p):
        for j in range(p):
            out.coefs[0, 0, target, j] = scatter[p + target, j]
    scatters = scatter.astype(np.float64).copy().reshape(1, width, width)
    solve_all(Team(1, 0), scatters, penalties, np.empty((0, 0, 0, 0)), out)
    if not (total > 0 and np.trace(scatter) < np.inf and out.conditions[0, 0] <= MAX_CONDITION):
        raise ValueError(
            "These moments are empty, not finite or too close to singular. Raise alpha, or use "
            "biasvar.Ridge and biasvar.leverage, which then factorise X itself."
        )
    return out


@kernel
def ridge_solve(moments: tuple[float, Floats, Floats], alpha: float) -> tuple[Floats, float]:
    """Return ridge's coefficients and intercept from `weighted_moments`, whose last column is y.

    It raises ValueError rather than return fewer than about ten correct digits.
    """
    total, mean, scatter = moments
    p = len(mean) - 1
    if p < 1 or scatter.shape != (p + 1, p + 1):
        raise ValueError("moments must be those of at least one feature, followed by the target.")
    coef = _solve(total, mean, scatter, p, float(alpha)).coefs[0, 0, 0]
    return coef, mean[p] - (coef * mean[:p]).sum()


@kernel
def ridge_leverages(X: Floats, alpha: float, weights: Floats | None = None) -> Floats:
    """Return the diagonal of the hat matrix of ridge with an intercept.

    It raises ValueError rather than return fewer than about ten correct digits.
    """
    (n, p), (total, mean, scatter) = X.shape, weighted_moments(X, weights)
    basis = _solve(total, mean, scatter, p, float(alpha)).whiteners[0, 0]
    smoother = Smoother(
        mean, basis, True, np.ones((1, p)), 1 / total, np.empty(0), np.empty((0, p))
    )
    errors = np.empty((1, 0))
    out = LeftOut(np.empty(n), np.empty((0, n)), errors, np.ones(n, np.bool_))
    row_weights = _checked_weights(weights, n)
    leave_out_all(Team(1, 0), dense_table(X), np.empty((0, n)), row_weights, smoother, 0.0, out)
    return out.leverages
