"""Ridge on a sparse table that is too large to factorise."""

from typing import Any

import numpy as np
from scipy.sparse import issparse
from scipy.sparse.linalg import LinearOperator, lsqr

from biasvar.kernels.arrays import Floats

_TOLERANCE = 1e-12
_MAX_DIRECT_SIZE = 4000
# Dense multiply-adds that cost as much, per stored value, as a well-converged iteration does.
_WORK_PER_VALUE = 1e5
_ITERATION_LIMIT_REACHED = 7


def needs_iteration(X: Any) -> bool:
    """Return whether X is sparse and so large that iterating beats a direct solution."""
    if not issparse(X):
        return False
    small, large = sorted(X.shape)
    work = float(small) * small * large
    return bool(small > _MAX_DIRECT_SIZE or work > _WORK_PER_VALUE * max(X.nnz, 10_000))


def solve_iteratively(
    X: Any, centred_y: Floats, weights: Floats, centre: Floats, alpha: float
) -> tuple[Floats, bool]:
    """Return the coefficients (targets × columns) by LSQR, and whether it converged."""
    (n, p), root, transposed = X.shape, np.sqrt(weights), X.T
    # Scaling columns speeds the iteration, but with no penalty it would change the least norm.
    units = np.ones(p)
    if alpha:
        scatters = np.abs(transposed.power(2) @ weights - weights.sum() * centre**2)
        units = 1.0 / np.sqrt(scatters + alpha)

    def forward(scaled: Floats) -> Floats:
        coef = scaled * units
        return np.concatenate([root * (X @ coef - centre @ coef), np.sqrt(alpha) * coef])

    def backward(residual: Floats) -> Floats:
        pull = root * residual[:n]
        return units * (transposed @ pull - centre * pull.sum() + np.sqrt(alpha) * residual[n:])

    operator = LinearOperator((n + p, p), forward, backward, dtype=np.float64)
    options = {"atol": _TOLERANCE, "btol": _TOLERANCE, "conlim": 0, "iter_lim": 10 * min(n, p)}
    runs = [lsqr(operator, np.append(root * y, np.zeros(p)), **options) for y in centred_y.T]
    converged = all(run[1] != _ITERATION_LIMIT_REACHED for run in runs)
    return np.array([run[0] * units for run in runs]), converged
