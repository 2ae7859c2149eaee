"""Ridge with more columns than rows, through the rows' inner products."""

from typing import Any

import numpy as np
from scipy import linalg, sparse

from biasvar.kernels.arrays import Bools, Floats, Ints, frozen
from biasvar.kernels.compiling import helper, kernel
from biasvar.kernels.native import fortran
from biasvar.kernels.parallel import Team, for_each
from biasvar.kernels.ridge.cholesky import MAX_CONDITION, solve_ridge
from biasvar.kernels.table import BLOCK_ROWS, Table, as_table, pack_rows
from biasvar.kernels.threads import run

_PARTS = 2


@helper
def _sum_products(part: int, columns: Table, centre: Floats, sums: Floats) -> None:
    n, p = columns.n_columns, columns.n_rows
    block, zeros = np.empty((BLOCK_ROWS, n)), np.zeros(n)
    stop = (part + 1) * p // len(sums)
    for start in range(part * p // len(sums), stop, BLOCK_ROWS):
        count = min(BLOCK_ROWS, stop - start)
        pack_rows(columns, np.arange(start, start + count), zeros, block)
        for j in range(count):
            for i in range(n):
                block[j, i] -= centre[start + j]
        fortran("dsyrk", ("U", "N", n, count, 1.0, block, n, 1.0, sums[part], n))


@kernel
def _sum_all_products(team: Team, columns: Table, centre: Floats, sums: Floats) -> None:
    for_each(team, _sum_products, len(sums), (columns, centre, sums))


class DualProblem:
    """Fits on any rows of one wide table, from a single pass over it."""

    def __init__(self, X: Any, y: Floats, centre: Floats | None) -> None:
        """`centre` is any point near the rows, or None for a model with no intercept."""
        n, p = X.shape
        self._y, self._has_intercept = y, centre is not None
        if sparse.issparse(X):
            self._products = (X @ X.T).toarray()
            return
        sums, shift = np.zeros((_PARTS, n, n)), frozen(np.zeros(p) if centre is None else centre)
        run(_sum_all_products, as_table(X.T), shift, sums, seconds=n * n * p * 3e-11)
        lower = sums.sum(axis=0)
        self._products = lower + np.tril(lower, -1).T

    def _system(self, rows: Ints, weights: Floats) -> tuple[Floats, Floats, Floats, float]:
        """Return √w K √w with √w y under it, y's level, K's row means, and the digits cancelled.

        With an intercept K is centred, which makes √w a null direction. Filling that in leaves
        solutions as they are.
        """
        n, root = len(rows), np.sqrt(weights)
        system = np.zeros((n + self._y.shape[1],) * 2)
        products = system[:n, :n]
        products[:] = self._products[rows].take(rows, axis=1)
        shares = weights / weights.sum() * self._has_intercept
        level, means, before = (
            shares @ self._y[rows],
            products @ shares,
            weights @ products.diagonal(),
        )
        after = before - weights @ means
        filling = after / max(n - 1, 1) / weights.sum() * self._has_intercept
        products -= means[:, None]
        products -= means - shares @ means - filling
        if (weights != 1).any():
            products *= root * root[:, None]
        system[n:, :n] = (self._y[rows] - level).T * root
        return system, level, means, before / after if after > 0 else np.inf

    def solve(self, rows: Ints, weights: Floats, alphas: Floats) -> tuple[Floats, Floats, Bools]:
        """Fit on distinct rows of positive weight, so that y = level + Σ dual K(row, x).

        Return the duals (fits × targets × rows), the levels, and which fits are accurate.
        """
        system, level, means, cancelled = self._system(rows, weights)
        solved = solve_ridge(system[None], np.repeat(alphas, len(rows)).reshape(1, -1, len(rows)))
        duals = solved.coefs[0] * np.sqrt(weights)
        if self._has_intercept:
            duals -= duals.sum(axis=2, keepdims=True) * (weights / weights.sum())
        is_regular = (system.diagonal()[: len(rows)] + alphas[:, None] > 0).all(axis=1)
        accurate = is_regular & (solved.conditions[0] * cancelled <= MAX_CONDITION)
        return duals, level - duals @ means, accurate

    def predict(self, rows: Ints, duals: Floats, levels: Floats, test: Ints) -> Floats:
        """Return fits × test rows × targets."""
        return (duals @ self._products[test].take(rows, axis=1).T + levels[..., None]).swapaxes(
            1, 2
        )

    def leave_one_out(self, weights: Floats, alphas: Floats) -> Floats | None:
        """Return fits × targets × rows of left-out predictions, or None if they would be inexact.

        A residual is (G y)ᵢ / Gᵢᵢ for G = (K + αI)⁻¹, so nothing cancels even at leverage 1.
        """
        n = len(weights)
        system, _, _, cancelled = self._system(np.arange(n), weights)
        if not (weights.all() and np.isfinite(cancelled)):
            return None
        values, vectors = linalg.eigh(system[:n, :n], driver="evd", check_finite=False)
        if not (values[-1] + alphas.min()) * cancelled < (values[0] + alphas.min()) * MAX_CONDITION:
            return None
        gains = 1.0 / (values + alphas[:, None])
        diagonals = gains @ (vectors**2).T
        if self._has_intercept:
            diagonals -= weights / weights.sum() / (values.mean() + alphas[:, None])
        pulls = (gains[:, None] * (system[n:, :n] @ vectors)).reshape(-1, n) @ vectors.T
        scales = (diagonals * np.sqrt(weights))[:, None]
        return self._y.T - pulls.reshape(len(alphas), -1, n) / scales
