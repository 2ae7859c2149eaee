"""The lasso and the elastic net."""

import numbers
import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import check_cv

from biasvar.engine.dataset import Dataset
from biasvar.engine.lasso_fits import LassoSettings
from biasvar.engine.lasso_learner import lasso_learner
from biasvar.engine.lasso_targets import learner_for_targets
from biasvar.engine.learner import Learner, Scaling
from biasvar.engine.splitters import from_splitter
from biasvar.estimators.linear import LinearRegressor, listed_penalties
from biasvar.inputs import check_choice, check_number
from biasvar.kernels.arrays import Floats
from biasvar.kernels.lasso.coordinate import UNFINISHED
from biasvar.kernels.lasso.paths import PathFits
from biasvar.kernels.threads import thread_limit

# A learner does not know its plan in advance, and chooses its solver for about this many splits.
_USUAL_SPLITS = 10
_LEAST_ALPHA = float(np.finfo(np.float64).resolution)


class _CoordinateDescent(LinearRegressor):
    fit_intercept: bool
    positive: bool
    tol: float
    max_iter: int

    def _settings(self) -> LassoSettings:
        l1_ratio = getattr(self, "l1_ratio", 1.0)
        check_number("l1_ratio", l1_ratio, at_least=0, at_most=1)
        check_number("tol", self.tol, at_least=0)
        check_number("max_iter", self.max_iter, at_least=1, whole=True)
        check_choice("fit_intercept", self.fit_intercept, (True, False))
        check_choice("positive", self.positive, (True, False))
        flags = bool(self.fit_intercept), bool(self.positive)
        return LassoSettings(float(l1_ratio), *flags, float(self.tol), int(self.max_iter))

    def _keep(self, fits: PathFits, place: int, is_finished: bool = True) -> None:
        """Take one penalty's fit as the model."""
        coef, intercept, gaps, sweeps, endings = (part[0, place].copy() for part in fits)
        is_vector = len(coef) == 1
        self._set_fit(coef, intercept, is_vector=is_vector)
        self.dual_gap_ = gaps[0] if is_vector else gaps
        self.n_iter_ = sweeps.item() if is_vector else sweeps.tolist()
        if not is_finished or (endings == UNFINISHED).any():
            warnings.warn(
                f"Coordinate descent had not converged after max_iter={self.max_iter} sweeps. "
                "Raise max_iter, tol or alpha.",
                ConvergenceWarning,
                stacklevel=4,
            )


class ElasticNet(_CoordinateDescent):
    """Linear regression with L1 and L2 penalties, by coordinate descent.

    It minimises half the weighted mean squared error plus
    alpha × (l1_ratio ‖coef‖₁ + (1 − l1_ratio) ‖coef‖² / 2). The intercept is not penalised.

    Parameters
    ----------
    alpha : The penalty's strength. 0 gives least squares.
    l1_ratio : 1 for the lasso, 0 for an L2 penalty, or a mixture.
    fit_intercept : Whether to fit one.
    max_iter : The most sweeps over the coefficients.
    copy_X : X is never changed, whatever this is.
    tol : The duality gap at which to stop, as a share of y's variance. Fits on up to 200
        columns end at the exact minimum whatever it is.
    warm_start : Whether `fit` starts from the last fit's coefficients.
    positive : Whether to forbid negative coefficients.

    Attributes
    ----------
    coef_, intercept_ : With several targets, one row or value for each.
    dual_gap_ : A bound on how far the objective is above its minimum.
    n_iter_ : The number of sweeps.
    """

    _shared_parameters = ("alpha",)

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        copy_X: bool = True,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.copy_X = copy_X
        self.tol = tol
        self.warm_start = warm_start
        self.positive = positive

    def _checked_alpha(self) -> float:
        check_number("alpha", self.alpha, at_least=0)
        check_choice("warm_start", self.warm_start, (True, False))
        return float(self.alpha)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit one or more targets. A whole-number weight equals repeating its row."""
        alphas, settings = np.array([self._checked_alpha()]), self._settings()
        data = self._dataset(X, y, sample_weight, finite=False)
        last = np.atleast_2d(getattr(self, "coef_", ()))
        is_warm = self.warm_start and last.shape == (data.targets.shape[1], self.n_features_in_)
        learner = learner_for_targets(data, alphas, settings, None, data.targets.shape[1])
        self._keep(learner.fit_whole(last[None] if is_warm else None), 0)
        return self

    @classmethod
    def _learner(
        cls, models: Sequence[Self], data: Dataset, scaling: Scaling | None
    ) -> Learner | None:
        if data.classes is not None:
            return None
        try:
            alphas = np.array([model._checked_alpha() for model in models])
            return learner_for_targets(data, alphas, models[0]._settings(), scaling, _USUAL_SPLITS)
        except ValueError:  # `fit` will say what is wrong.
            return None


class Lasso(ElasticNet):
    """Linear regression with an L1 penalty, which sets some coefficients to exactly 0.

    It minimises half the weighted mean squared error plus alpha ‖coef‖₁. The parameters and
    attributes are those of `ElasticNet`, with `l1_ratio` fixed at 1.
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int = 1000,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
    ) -> None:
        super().__init__(
            alpha,
            l1_ratio=1.0,
            fit_intercept=fit_intercept,
            max_iter=max_iter,
            copy_X=copy_X,
            tol=tol,
            warm_start=warm_start,
            positive=positive,
        )


class LassoCV(_CoordinateDescent):
    """The lasso, with the `alpha` that has the least cross-validated squared error.

    Parameters
    ----------
    eps : The ratio of the smallest penalty to the largest, which zeroes every coefficient.
    alphas : The number of penalties, evenly spaced on a log scale, or the penalties themselves.
    cv : A number of unshuffled folds (5 by default), a splitter, or training and test rows.
    n_jobs : The most threads to use. None means all.
    fit_intercept, max_iter, tol, copy_X, positive : As for `ElasticNet`.

    Attributes
    ----------
    alpha_ : The chosen penalty. `coef_`, `intercept_`, `dual_gap_` and `n_iter_` are its fit's.
    alphas_ : The penalties, from largest to smallest.
    mse_path_ : The held-out mean squared errors, as penalties × splits.
    coef_path_, intercept_path_ : The fits on all rows, with one row or value for each penalty.
    """

    _accepts_many_targets = False
    _tunes_itself = True

    def __init__(
        self,
        *,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float = 1e-4,
        copy_X: bool = True,
        cv: Any = None,
        n_jobs: int | None = None,
        positive: bool = False,
    ) -> None:
        self.eps = eps
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.tol = tol
        self.copy_X = copy_X
        self.cv = cv
        self.n_jobs = n_jobs
        self.positive = positive

    def _listed_alphas(self) -> Floats | None:
        check_number("eps", self.eps, above=0)
        if isinstance(self.alphas, numbers.Number):
            check_number("alphas, as a count,", self.alphas, at_least=1, whole=True)
            return None
        return -np.sort(-listed_penalties("alphas", np.ravel(self.alphas)))

    def _grid(self, products: Floats) -> Floats:
        top = float((products if self.positive else np.abs(products)).max())
        if top <= 0.0:
            return np.full(self.alphas, _LEAST_ALPHA)
        return -np.sort(-np.geomspace(top, top * self.eps, self.alphas))

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Choose the penalty, and fit on all rows. Weights also weight the held-out errors."""
        listed, settings = self._listed_alphas(), self._settings()
        data = self._dataset(X, y, sample_weight, finite=False)
        if data.n_rows < 2:
            raise ValueError("Cross-validation needs at least 2 rows, not 1 sample.")
        plan = from_splitter(check_cv(self.cv), data)
        with thread_limit(self.n_jobs):
            learner = lasso_learner(data, np.zeros(0), settings, None, 2 * _USUAL_SPLITS)
            search = learner.search(plan, self._grid if listed is None else lambda _: listed)
        # A split has no error if all its training rows, or all its test rows, have a weight of 0.
        scored = search.errors[np.isfinite(search.errors).all(axis=1)]
        if not len(scored):
            raise ValueError("No split has rows of weight above 0 on both sides.")
        best = int(scored.mean(axis=0).argmin())
        self.alphas_, self.alpha_ = search.alphas, float(search.alphas[best])
        self.mse_path_ = search.errors.T
        self.coef_path_ = search.whole.coefs[0, :, 0]
        self.intercept_path_ = search.whole.levels[0, :, 0]
        self._keep(search.whole, best, search.is_finished)
        return self
