"""One table's ridge problem: picks the method that is accurate for it, and keeps shared work."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from biasvar._lazy import cached_property
from biasvar.kernels.arrays import Bools, Floats, Ints, frozen
from biasvar.kernels.predictions import linear_predictions
from biasvar.kernels.ridge.cholesky import MAX_CONDITION, Solved, null_rows, solve_ridge
from biasvar.kernels.ridge.compensated import gradient_of
from biasvar.kernels.ridge.cross import cross_products
from biasvar.kernels.ridge.dependencies import TiedColumns
from biasvar.kernels.ridge.dual import fit_duals
from biasvar.kernels.ridge.inner_products import InnerProducts, inner_products
from biasvar.kernels.ridge.iterative import (
    affordable_steps,
    has_tiny_values,
    is_too_large,
    solve_iteratively,
)
from biasvar.kernels.ridge.orthogonal import Factorisation, Whitener, triangular_factor
from biasvar.kernels.ridge.precision import Precision, typical_lengths
from biasvar.kernels.scatter import SMALLEST_VARIANCE, Moments, total_moments
from biasvar.kernels.table import NO_WEIGHTS, RemoteTable, as_table
from biasvar.kernels.threads import single_blas_thread

# Up to this condition number of the moments, refinement from their factor converges quickly.
_MAX_REFINABLE_CONDITION = 1e10
# Refining a small table costs little, so it is done as soon as three digits are at risk.
_SMALL_TABLE, _SMALL_TABLE_CONDITION = 10_000, 1e3
_MAX_REFINEMENTS, _REFINED_TARGETS = 10, 8
# A step that moves no coefficient by more than this share leaves only rounding for the next.
_SETTLED = 1e-12
_MAX_DUAL_CANCELLING = 1e5
# More targets than this are kept out of the moments, which grow with the square of their number.
_FEW_TARGETS = 48

Targets = slice | Ints


class NotFiniteError(ValueError):
    """X holds NaN or infinity, or values whose squares overflow."""


class LinearFit(NamedTuple):
    coef: Floats  # Targets × columns.
    intercept: Floats
    converged: bool = True


def _refuse_underflow(is_tiny: Bools) -> None:
    """Under any penalty such a column has no effect, but least squares would need it."""
    if is_tiny.any():
        raise ValueError(
            f"Column {is_tiny.argmax()} of X is so small that its squares underflow. Rescale it."
        )


class RidgeProblem:
    """Minimises Σ w (y - b - x·coef)² + alpha ‖coef‖², taking the least norm among ties.

    With `sees_offsets`, columns that differ only by the rounding of their offsets are dependent.
    """

    def __init__(
        self,
        X: Any,
        y: Floats,
        weights: Floats | None,
        fit_intercept: bool,
        *,
        sees_offsets: bool = True,
    ) -> None:
        self._sees_offsets = sees_offsets
        self.X, self.y, self.fit_intercept = X, y, fit_intercept
        self.weights = NO_WEIGHTS if weights is None else weights
        self.n_rows, self.n_columns = X.shape
        self.is_wide = self.n_columns >= self.n_rows and not isinstance(X, RemoteTable)
        self._has_few_targets = y.shape[1] <= _FEW_TARGETS
        self._known_conditions: dict[float, float] = {}  # Of the moments, by penalty.

    @cached_property
    def row_weights(self) -> Floats:
        return self.weights if len(self.weights) else np.ones(self.n_rows)

    @cached_property
    def total_weight(self) -> float:
        return float(self.weights.sum() if len(self.weights) else self.n_rows)

    @cached_property
    def moments(self) -> Moments:
        """Those of X, followed by y if it has few targets."""
        y = self.y if self._has_few_targets else self.y[:, :0]
        moments = total_moments(as_table(self.X), y, self.weights)
        if not np.isfinite(moments.scatter[0].diagonal()).all():
            raise NotFiniteError
        return moments if self.fit_intercept else moments.about_origin()

    @cached_property
    def inner_products(self) -> InnerProducts:
        found = inner_products(self.X, self.row_weights[None], centre=self.fit_intercept)
        if not np.isfinite(found.products[0].diagonal()[self.row_weights > 0]).all():
            raise NotFiniteError
        return found

    @cached_property
    def centre(self) -> Floats:
        """The mean of X, or zeros if there is no intercept."""
        if self.is_wide:
            return self.inner_products.centres[0]
        return self.moments.mean[0, : self.n_columns]

    @cached_property
    def level(self) -> Floats:
        """The mean of y, or zeros if there is no intercept."""
        if self._has_few_targets and not self.is_wide:
            return self.moments.mean[0, self.n_columns :]
        return self.row_weights @ self.y / self.total_weight * self.fit_intercept

    @cached_property
    def sides(self) -> Floats:
        """Σ w (y - level)(x - centre)ᵀ."""
        if self._has_few_targets:
            return self.moments.scatter[0, self.n_columns :, : self.n_columns]
        sides = cross_products(as_table(self.X), self.y, self.weights, self.centre, self.level)
        if not np.isfinite(sides.sum()):
            raise NotFiniteError
        return sides

    @cached_property
    def _factorisation(self) -> Factorisation:
        centre = self.centre if self.fit_intercept else None
        factor = triangular_factor(self.X, self.weights, centre)
        factor = factor[1:, 1:] if self.fit_intercept else factor
        if not np.isfinite(np.square(factor).sum()):
            raise NotFiniteError
        return Factorisation(factor, self._precision)

    @cached_property
    def _precision(self) -> Precision:
        magnitudes = np.abs(self.centre) * np.sqrt(self.total_weight) * self._sees_offsets
        is_single, typical = self.X.dtype == np.float32, np.full(self.n_columns, np.inf)
        if is_single and isinstance(self.X, np.ndarray):
            typical = typical_lengths(self.X, self.row_weights)
        return Precision(is_single, magnitudes, typical)

    @cached_property
    def _tied_columns(self) -> TiedColumns:
        return TiedColumns(as_table(self.X), self.row_weights, self.moments, self.fit_intercept)

    @cached_property
    def null_directions(self) -> Floats:
        """Exact dependencies among otherwise well-conditioned columns, such as indicators."""
        if isinstance(self.X, RemoteTable):
            return self._factorisation.null_directions()
        return self._tied_columns.null_directions(self._precision)

    def _by_moments(self, alpha: float, sides: Floats, *, whiten: bool = False) -> Solved:
        moments, p = self.moments, self.n_columns
        if alpha == 0:
            _refuse_underflow(moments.has_underflow[0, :p])
        system = moments.scatter, np.where(moments.is_constant[:, None, :p], np.inf, alpha)
        solved = solve_ridge(*system, sides=sides, whiten=whiten)
        if solved.conditions.item() <= MAX_CONDITION:
            return solved
        # Rounding to float32 spoils most dependencies, and a small table's QR costs no more.
        if self.n_rows * p <= _SMALL_TABLE and getattr(self.X, "dtype", None) == np.float32:
            return solved
        if len(directions := self.null_directions) in (0, p):
            return solved
        nulls = null_rows(*system, directions[None])
        filled = solve_ridge(*system, nulls, sides=sides, whiten=whiten)
        return filled if filled.conditions.item() <= MAX_CONDITION else solved

    def exact_whitener(self, alpha: float) -> Whitener:
        """Factorise X itself."""
        if alpha == 0:
            _refuse_underflow(self._factorisation.has_underflow)
        return self._factorisation.whitener(alpha)

    def whitener(self, alpha: float, *, rough: bool) -> Whitener:
        """Factorise the moments where they allow it. A `rough` result serves only to refine."""
        if self.is_wide:
            return self.exact_whitener(alpha)
        limit = _MAX_REFINABLE_CONDITION if rough else MAX_CONDITION
        if self._known_conditions.get(alpha, 0.0) <= limit:
            solved = self._by_moments(alpha, np.empty((0, self.n_columns)), whiten=True)
            if solved.conditions.item() <= limit:
                return Whitener(solved.whiteners[0, 0], solved.conditions.item() ** 0.5, True)
        is_worthwhile = rough and self.n_rows * self.n_columns > _SMALL_TABLE
        if is_worthwhile and not isinstance(self.X, RemoteTable):
            factor = self._tied_columns.rough_factor()
            found = None if factor is None else Factorisation(factor, self._precision)
            if found and found.rank == self.n_columns:
                return found.whitener(alpha)
        return self.exact_whitener(alpha)

    @single_blas_thread
    def fit(self, alpha: float, targets: Targets) -> LinearFit:
        # A direct solution is certain, and cheap once it has been prepared.
        is_prepared = "moments" in vars(self) or "inner_products" in vars(self)
        n_targets = self.y[:1, targets].size
        if not is_prepared and (steps := affordable_steps(self.X, n_targets=n_targets)):
            fit = self._fit_iteratively(alpha, targets, steps)
            if fit.converged or is_too_large(self.X):
                return fit
        coef = (self._fit_dual if self.is_wide else self._fit_primal)(alpha, targets)
        if coef is None:
            return self._refined_fit(alpha, targets)
        return LinearFit(coef, self.level[targets] - coef @ self.centre)

    def _fit_iteratively(self, alpha: float, targets: Targets, steps: int) -> LinearFit:
        X, weights = self.X, self.row_weights
        if alpha == 0 and has_tiny_values(X):
            is_used = weights @ abs(X) > 0
            _refuse_underflow(is_used & (weights @ X.power(2) < SMALLEST_VARIANCE))
        y, alphas = self.y[:, targets], np.array([alpha])
        fits = solve_iteratively(X, y, weights[None], alphas, self.fit_intercept, steps)
        if not np.isfinite(fits.intercepts).all():
            raise NotFiniteError
        return LinearFit(fits.coefs[0, 0], fits.intercepts[0, 0], bool(fits.converged.all()))

    def _fit_primal(self, alpha: float, targets: Targets) -> Floats | None:
        solved = self._by_moments(alpha, self.sides[targets])
        coef, condition = solved.coefs[0, 0], solved.conditions.item()
        self._known_conditions[alpha] = condition
        if not condition <= MAX_CONDITION:
            return None
        if self.y.size * self.n_columns > _SMALL_TABLE:
            return coef
        # The intercept is a difference, which cancels further digits.
        at_risk = condition * (np.abs(coef) @ np.abs(self.centre))
        intercept = self.level[targets] - coef @ self.centre
        keeps_intercept = (at_risk <= _SMALL_TABLE_CONDITION * np.abs(intercept)).all()
        return coef if keeps_intercept and condition <= _SMALL_TABLE_CONDITION else None

    def _dual_step(self, y: Floats, alpha: float) -> tuple[Floats, Floats, float]:
        """Return the duals, the coefficients that they stand for, and the condition number."""
        products, weights = self.inner_products.products, self.row_weights[None]
        fits = fit_duals(products, y, weights, np.array([alpha]), self.fit_intercept)
        duals, levels = fits.duals[0, 0], np.zeros(y.shape[1])
        if sparse.issparse(self.X):
            coef = duals @ self.X - np.outer(duals.sum(axis=1), self.centre)
        else:
            coef = cross_products(as_table(self.X), duals.T, NO_WEIGHTS, self.centre, levels)
        return duals, coef, fits.conditions.item()

    def _fit_dual(self, alpha: float, targets: Targets) -> Floats | None:
        y, weights = self.y[:, targets], self.row_weights
        duals, coef, condition = self._dual_step(y, alpha)
        if condition <= MAX_CONDITION:
            return coef
        # A step on the residuals restores the digits, unless the duals' own terms cancel.
        used = weights > 0
        lengths = self.inner_products.products[0].diagonal()[used] ** 0.5
        lengths += np.linalg.norm(self.centre)
        terms = np.linalg.norm(duals[:, used] * lengths, axis=1)
        keeps_digits = (terms <= _MAX_DUAL_CANCELLING * np.linalg.norm(coef, axis=1)).all()
        if not (condition <= _MAX_REFINABLE_CONDITION and keeps_digits):
            return None
        residuals = y - linear_predictions(self.X, coef, self.level[targets] - coef @ self.centre)
        residuals -= alpha * duals.T / np.where(used, weights, 1.0)[:, None]
        return coef + self._dual_step(residuals, alpha)[1]

    def _refined_fit(self, alpha: float, targets: Targets) -> LinearFit:
        whitener = self.whitener(alpha, rough=True)
        chosen = np.arange(self.y.shape[1])[targets]
        groups = (chosen[i : i + _REFINED_TARGETS] for i in range(0, len(chosen), _REFINED_TARGETS))
        fits = np.concatenate([self._refine(whitener, alpha, group) for group in groups])
        return LinearFit(fits[:, :-1].copy(), fits[:, -1].copy())

    def _refine(self, whitener: Whitener, alpha: float, targets: Ints) -> Floats:
        """Return each (coef, intercept), by Newton steps on a gradient of twice the precision."""
        (basis, condition, from_moments), centre = whitener, self.centre
        data = as_table(self.X), frozen(self.y.T[targets]).T, self.weights
        fits, gradients = np.zeros((2, len(targets), self.n_columns + 1))
        coefs, intercepts = fits[:, :-1], fits[:, -1]
        intercepts += self.level[targets]
        # The share of a step that is left as error, against the last digit.
        left_over = 1e3 * condition ** (2 + from_moments)
        sizes, is_done = [], np.zeros(len(targets), bool)
        for count in range(_MAX_REFINEMENTS):
            if count or self.is_wide:
                gradients = gradient_of(*data, fits, centre)
            else:  # The moments already hold the first one, to as many digits as it can use.
                gradients[:, :-1] = self.sides[targets]
            whitened = (gradients[:, :-1] - alpha * coefs) @ basis.T
            steps = whitened @ basis
            coefs += steps
            intercepts += (
                gradients[:, -1] * (self.fit_intercept / self.total_weight) - steps @ centre
            )
            sizes.append(np.hypot.reduce(whitened, axis=1, initial=0.0))
            if count:
                is_done |= (np.abs(steps) <= _SETTLED * np.abs(coefs)).all(axis=1)
                is_done |= sizes[-1] * left_over <= sizes[0]
                is_done |= (count > 1) & (sizes[-1] > sizes[-2] / 2)
                if is_done.all():
                    break
        return fits
