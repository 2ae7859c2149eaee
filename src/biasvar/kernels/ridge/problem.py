"""One table's ridge problem: picks the method that is accurate for it, and keeps shared work."""

from typing import Any, NamedTuple

import numpy as np

from biasvar._lazy import cached_property
from biasvar.kernels.arrays import Floats, frozen
from biasvar.kernels.ridge.cholesky import MAX_CONDITION, Solved, is_constant, solve_ridge
from biasvar.kernels.ridge.compensated import gradient_of
from biasvar.kernels.ridge.dual import DualProblem
from biasvar.kernels.ridge.iterative import needs_iteration, solve_iteratively
from biasvar.kernels.ridge.orthogonal import Factorisation, Whitener, triangular_factor
from biasvar.kernels.scatter import Moments, total_moments
from biasvar.kernels.table import NO_WEIGHTS, as_table
from biasvar.kernels.threads import single_blas_thread

_EPSILON = float(np.finfo(np.float64).eps)
# Up to this condition number of the moments, refinement from their factor converges quickly.
_MAX_REFINABLE_CONDITION = 1e10
# Refining a small table costs little, so it is done as soon as three digits are at risk.
_SMALL_TABLE, _SMALL_TABLE_CONDITION = 100_000, 1e3
_MAX_REFINEMENTS = 10
_MIN_BLOCK_TARGETS = 128


class NotFiniteError(ValueError):
    """X holds NaN or infinity, or values whose squares overflow."""


class LinearFit(NamedTuple):
    coef: Floats  # Targets × columns.
    intercept: Floats
    converged: bool = True


def target_blocks(y: Floats, n_columns: int) -> list[Floats]:
    """Cut many targets into blocks, since moments grow with the square of their number."""
    step = max(2 * min(len(y), n_columns), _MIN_BLOCK_TARGETS)
    return [frozen(y[:, start : start + step]) for start in range(0, y.shape[1], step)]


class RidgeProblem:
    """Minimises Σ w (y - b - x·coef)² + alpha ‖coef‖², taking the least norm among ties."""

    def __init__(self, X: Any, y: Floats, weights: Floats | None, fit_intercept: bool) -> None:
        self.X, self.y, self.fit_intercept = X, y, fit_intercept
        self.weights = NO_WEIGHTS if weights is None else weights
        self.n_rows, self.n_columns = X.shape
        self.is_wide = self.n_columns > self.n_rows

    def by_targets(self) -> list["RidgeProblem"]:
        """Return the same problem for each of `target_blocks`."""
        blocks = target_blocks(self.y, self.n_columns)
        return [RidgeProblem(self.X, y, self.weights, self.fit_intercept) for y in blocks]

    @cached_property
    def row_weights(self) -> Floats:
        return self.weights if len(self.weights) else np.ones(self.n_rows)

    @cached_property
    def total_weight(self) -> float:
        return float(self.weights.sum() if len(self.weights) else self.n_rows)

    @cached_property
    def moments(self) -> Moments:
        moments = total_moments(as_table(self.X), self.y, self.weights)
        if not np.isfinite(moments.variance).all():
            raise NotFiniteError
        return moments if self.fit_intercept else moments.about_origin()

    @cached_property
    def centres(self) -> tuple[Floats, Floats]:
        """The means of X and y, or zeros if there is no intercept."""
        if not (self.is_wide or needs_iteration(self.X)):
            mean = self.moments.mean[0]
            return mean[: self.n_columns], mean[self.n_columns :]
        shares = self.row_weights / self.total_weight * self.fit_intercept
        with np.errstate(invalid="ignore"):
            centre = shares @ self.X
        if not np.isfinite(centre).all():
            raise NotFiniteError
        return centre, shares @ self.y

    @cached_property
    def dual(self) -> DualProblem:
        centre = self.centres[0]
        return DualProblem(self.X, self.y, centre if self.fit_intercept else None)

    @cached_property
    def factorisation(self) -> Factorisation:
        centre = self.centres[0]
        factor = triangular_factor(self.X, self.weights, centre if self.fit_intercept else None)
        factor = factor[1:, 1:] if self.fit_intercept else factor
        if not np.isfinite(np.square(factor).sum()):
            raise NotFiniteError
        return Factorisation(factor, np.abs(centre) * np.sqrt(self.total_weight))

    def _by_moments(self, alpha: float, *, whiten: bool = False) -> Solved:
        # Under any penalty such a column has no effect, but least squares would need it.
        if alpha == 0 and (tiny := self.moments.has_underflow[0, : self.n_columns]).any():
            raise ValueError(
                f"Column {tiny.argmax()} of X is so small that its squares underflow. Rescale it."
            )
        penalty = np.where(is_constant(self.moments)[:, None, : self.n_columns], np.inf, alpha)
        return solve_ridge(self.moments.scatter, penalty, whiten=whiten)

    def whitener(self, alpha: float, max_condition: float) -> Whitener:
        """Factorise the moments if their condition number allows it, and else X itself."""
        if not self.is_wide:
            solved = self._by_moments(alpha, whiten=True)
            if solved.conditions.item() <= max_condition:
                return Whitener(solved.whitener, solved.conditions.item() ** 0.5, True)
        return self.factorisation.whitener(alpha)

    @single_blas_thread
    def fit(self, alpha: float) -> LinearFit:
        (centre, level), converged = self.centres, True
        coef: Floats | None
        if needs_iteration(self.X):
            problem = self.X, self.y - level, self.row_weights, centre, alpha
            coef, converged = solve_iteratively(*problem)
        else:
            coef = self._fit_dual(alpha) if self.is_wide else self._fit_primal(alpha)
        if coef is None:
            return self._refined_fit(alpha)
        return LinearFit(coef, level - coef @ centre, converged)

    def _fit_primal(self, alpha: float) -> Floats | None:
        (centre, level), solved = self.centres, self._by_moments(alpha)
        coef, condition = solved.coefs[0, 0], solved.conditions.item()
        if not condition <= MAX_CONDITION:
            return None
        if self.n_rows * self.n_columns > _SMALL_TABLE:
            return coef
        # The intercept is a difference, which cancels further digits.
        at_risk = condition * (np.abs(coef) @ np.abs(centre))
        keeps_intercept = (at_risk <= _SMALL_TABLE_CONDITION * np.abs(level - coef @ centre)).all()
        return coef if keeps_intercept and condition <= _SMALL_TABLE_CONDITION else None

    def _fit_dual(self, alpha: float) -> Floats | None:
        rows = np.flatnonzero(self.row_weights)
        duals, _, accurate = self.dual.solve(rows, self.row_weights[rows], np.array([alpha]))
        if not accurate[0]:
            return None
        pulls = np.zeros((self.y.shape[1], self.n_rows))
        pulls[:, rows] = duals[0]
        return pulls @ self.X - np.outer(pulls.sum(axis=1), self.centres[0])

    def _refined_fit(self, alpha: float) -> LinearFit:
        whitener = self.whitener(alpha, _MAX_REFINABLE_CONDITION)
        fits = np.array([self._refine(whitener, alpha, t) for t in range(self.y.shape[1])])
        return LinearFit(fits[:, :-1].copy(), fits[:, -1].copy())

    def _refine(self, whitener: Whitener, alpha: float, target: int) -> Floats:
        """Return (coef, intercept), by Newton steps on a gradient of twice the precision."""
        (basis, condition, from_moments), centre = whitener, self.centres[0]
        data = as_table(self.X), self.y[:, target], self.weights
        fit = np.append(np.zeros(self.n_columns), self.centres[1][target])
        contraction = _EPSILON * condition ** (1 + from_moments)
        sizes: list[float] = []
        for _ in range(_MAX_REFINEMENTS):
            gradient = gradient_of(*data, fit, centre)
            whitened = basis @ (gradient[:-1] - alpha * fit[:-1])
            step = whitened @ basis
            fit[:-1] += step
            fit[-1] += gradient[-1] / self.total_weight * self.fit_intercept - centre @ step
            sizes.append(float(np.linalg.norm(whitened)))
            is_exact = sizes[-1] * contraction * condition <= 1e-3 * _EPSILON * sizes[0]
            if is_exact or (len(sizes) > 2 and sizes[-1] > sizes[-2] / 2):
                break
        return fit
