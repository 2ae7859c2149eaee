"""Ridge with more columns than rows, from the rows' inner products K."""

import math
from typing import NamedTuple

import numpy as np
from scipy import linalg

from biasvar.kernels.arrays import Floats, Ints, frozen
from biasvar.kernels.compiling import helper, kernel
from biasvar.kernels.parallel import Team, alone, for_each
from biasvar.kernels.ridge.cholesky import MAX_CONDITION, Solved, solve_one, solve_ridge
from biasvar.kernels.scatter import SMALLEST_VARIANCE
from biasvar.kernels.threads import run

# An eigendecomposition costs as much as inverting for this many penalties.
_FEW_PENALTIES = 10


class DualFits(NamedTuple):
    """Predictions are level + Σ dual × K(row, x)."""

    duals: Floats  # Sets × fits × targets × rows.
    levels: Floats  # Sets × fits × targets.
    conditions: Floats  # Sets × fits, counting the digits that centring K cancels.


@kernel
def _centred_system(
    products: Floats, rows: Ints, weights: Floats, has_intercept: bool
) -> tuple[Floats, Floats, float]:
    """Return these rows' √w K √w (as one set), K's row means, and the factor that is cancelled.

    With an intercept K is centred, which makes √w a null direction. Filling that in leaves
    solutions as they are.
    """
    n, total = len(rows), weights.sum()
    system, means, roots = np.empty((1, n, n)), np.empty(n), np.empty(n)
    before, taken = 0.0, 0.0
    for i in range(n):
        mean = 0.0
        for j in range(n):
            system[0, i, j] = products[np.uint64(rows[i]), np.uint64(rows[j])]
        for j in range(n if has_intercept else 0):
            mean += weights[j] * system[0, i, j]
        means[i], roots[i] = mean / total, math.sqrt(weights[i])
        before += weights[i] * system[0, i, i]
        taken += weights[i] * means[i]
    after = before - taken
    filling = (taken + after / max(n - 1, 1) * has_intercept) / total
    for i in range(n):
        for j in range(i + 1):
            system[0, i, j] = (
                (system[0, i, j] - means[i] - means[j] + filling) * roots[i] * roots[j]
            )
    return system, means, before / after if after > SMALLEST_VARIANCE * total else math.inf


@helper
def _fit_set(
    index: int,
    team: Team,
    products: Floats,
    y: Floats,
    row_weights: Floats,
    alphas: Floats,
    has_intercept: bool,
    out: DualFits,
) -> None:
    n, total = 0, 0.0
    rows, weights = np.empty(len(y), np.int64), np.empty(len(y))
    for row in range(len(y)):
        rows[n], weights[n] = row, row_weights[index, row]
        total += weights[n]
        n += weights[n] > 0.0
    if n == 0:
        return
    own = products[index % len(products)]
    system, means, cancelled = _centred_system(own, rows[:n], weights[:n], has_intercept)
    n_fits, n_targets = len(alphas), y.shape[1]
    penalties, level = np.empty((1, n_fits, n)), np.zeros(n_targets)
    nothing = np.empty((0, 0, 0, 0))
    solved = Solved(np.empty((1, n_fits, n_targets, n)), np.empty((1, n_fits)), nothing)
    for i in range(n if has_intercept else 0):
        for target in range(n_targets):
            level[target] += weights[i] / total * y[rows[i], target]
    for fit in range(n_fits):
        duals, is_regular = solved.coefs[0, fit], True
        for i in range(n):
            penalties[0, fit, i] = alphas[fit]
            is_regular &= system[0, i, i] + alphas[fit] > 0.0
            for target in range(n_targets):
                duals[target, i] = (y[rows[i], target] - level[target]) * math.sqrt(weights[i])
        solve_one(fit, team, system, penalties, nothing, solved)
        if is_regular:
            out.conditions[index, fit] = solved.conditions[0, fit] * cancelled
        for target in range(n_targets):
            excess, shift = 0.0, 0.0
            for i in range(n):
                duals[target, i] *= math.sqrt(weights[i])
                excess += duals[target, i] * has_intercept
            for i in range(n):
                dual = duals[target, i] - excess / total * weights[i]
                out.duals[index, fit, target, rows[i]] = dual
                shift += dual * means[i]
            out.levels[index, fit, target] = level[target] - shift


@kernel
def _fit_sets(
    team: Team,
    products: Floats,
    y: Floats,
    weights: Floats,
    alphas: Floats,
    has_intercept: bool,
    out: DualFits,
) -> None:
    inner = team if len(weights) == 1 else alone(team)
    for_each(
        team, _fit_set, len(weights), (inner, products, y, weights, alphas, has_intercept, out)
    )


def fit_duals(
    products: Floats, y: Floats, weights: Floats, alphas: Floats, has_intercept: bool
) -> DualFits:
    """Fit each set of row weights with each penalty. The sets share one K, or each has its own."""
    (n, k), shape = y.shape, (len(weights), len(alphas))
    out = DualFits(np.zeros((*shape, k, n)), np.zeros((*shape, k)), np.full(shape, np.inf))
    seconds = out.conditions.size * (5e-6 + n * n * (n + 400 + 4 * k) * 1.5e-11)
    inputs = map(frozen, (products, y, weights, alphas))
    run(_fit_sets, *inputs, bool(has_intercept), out, seconds=seconds)
    return out


def _inverted(system: Floats, sides: Floats, alphas: Floats) -> tuple[Floats, Floats, float]:
    """Return G × sides and G's diagonal for each G = (system + αI)⁻¹, and the worst condition."""
    n = len(system)
    if len(alphas) <= _FEW_PENALTIES:
        penalties = np.repeat(alphas, n).reshape(1, -1, n)
        pulls, conditions, roots = solve_ridge(system[None], penalties, sides=sides, whiten=True)
        is_regular = system.diagonal().min() + alphas.min() > 0
        if is_regular and conditions.max() <= MAX_CONDITION:
            return pulls[0], np.einsum("fij,fij->fj", roots[0], roots[0]), conditions.max()
    values, vectors = linalg.eigh(system, driver="evd", check_finite=False)
    gains, least = 1.0 / (values + alphas[:, None]), values[0] + alphas.min()
    pulls = (gains[:, None] * (sides @ vectors)).reshape(-1, n) @ vectors.T
    condition = (values[-1] + alphas.min()) / least if least > 0 else np.inf
    return pulls.reshape(len(alphas), -1, n), gains @ (vectors**2).T, condition


def leave_duals_out(
    products: Floats, y: Floats, weights: Floats, alphas: Floats, has_intercept: bool
) -> Floats | None:
    """Return fits × targets × rows of left-out predictions, or None if they would be inexact.

    A residual is (G y)ᵢ / Gᵢᵢ for G = (K + αI)⁻¹, so nothing cancels even at leverage 1.
    """
    rows, idle = np.flatnonzero(weights), np.flatnonzero(weights == 0)
    roots, shares = np.sqrt(weights[rows]), weights[rows] / weights.sum() * has_intercept
    system, means, cancelled = _centred_system(frozen(products), rows, weights[rows], has_intercept)
    if not cancelled <= MAX_CONDITION:
        return None
    level = shares @ y[rows]
    pulls, diagonals, condition = _inverted(system[0], (y[rows] - level).T * roots, alphas)
    if not condition * cancelled <= MAX_CONDITION:
        return None
    # Take out the direction that was filled, whose eigenvalue is the others' mean.
    diagonals -= shares / (system[0].diagonal().mean() + alphas[:, None])
    left_out = y[rows].T - pulls / (diagonals * roots)[:, None]
    if len(idle) == 0:
        return left_out
    # Leaving out a row of weight 0 leaves the fit as it is.
    predictions, duals = np.empty((*pulls.shape[:2], len(y))), pulls * roots
    duals -= duals.sum(axis=2, keepdims=True) * shares
    predictions[..., rows] = left_out
    predictions[..., idle] = duals @ (products[np.ix_(idle, rows)] - means).T + level[:, None]
    return predictions
