"""Least squares and ridge regression."""

import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import get_scorer

from biasvar.engine.dataset import Dataset
from biasvar.engine.learner import Learner, Scaling
from biasvar.engine.plans import leave_out_each
from biasvar.engine.resampling import Resampler
from biasvar.engine.ridge_learner import ridge_learner
from biasvar.engine.ridge_problem import ridge_problem
from biasvar.estimators.linear import LinearRegressor, listed_penalties
from biasvar.estimators.search import GridSearchCV
from biasvar.kernels.arrays import Floats, frozen
from biasvar.kernels.ridge.leave_one_out import leave_one_out
from biasvar.kernels.ridge.problem import RidgeProblem
from biasvar.kernels.rows import flat_rows

_NOT_CONVERGED = "The sparse solver did not converge. Scale the columns or raise alpha."


class _LeastSquares(LinearRegressor):
    _accepts_dask = True
    fit_intercept: bool

    def _solve(self, problem: RidgeProblem, alphas: Floats, *, is_vector: bool) -> None:
        """Fit with one penalty, or with one for each target."""
        n_targets = problem.y.shape[1]
        if len(alphas) not in (1, n_targets):
            raise ValueError(f"alpha has {len(alphas)} values, but y has {n_targets} target(s).")
        if len(distinct := set(alphas.tolist())) == 1:
            coef, intercept, converged = problem.fit(distinct.pop(), slice(None))
        else:
            coef, intercept = np.empty((n_targets, problem.n_columns)), np.empty(n_targets)
            converged = True
            for alpha in distinct:
                targets = np.flatnonzero(alphas == alpha)
                coef[targets], intercept[targets], has_converged = problem.fit(alpha, targets)
                converged &= has_converged
        if not converged:
            warnings.warn(_NOT_CONVERGED, ConvergenceWarning, stacklevel=4)
        self._set_fit(coef, intercept, is_vector=is_vector)


class _FixedPenalty(_LeastSquares):
    @classmethod
    def _learner(
        cls, models: Sequence[Self], data: Dataset, scaling: Scaling | None
    ) -> Learner | None:
        return ridge_learner(models, data, scaling)


class LinearRegression(_FixedPenalty):
    """Least squares, with the least-norm solution when columns are dependent.

    `fit_intercept` says whether to fit one. X is never changed, whatever `copy_X` is.
    """

    def __init__(self, *, fit_intercept: bool = True, copy_X: bool = True) -> None:
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit one or more targets. A whole-number weight equals repeating its row."""
        data = self._dataset(X, y, sample_weight, finite=False)
        with ridge_problem(data, self.fit_intercept, direct=False) as problem:
            self._solve(problem, np.zeros(1), is_vector=np.asarray(y).ndim == 1)
        return self


class Ridge(_FixedPenalty):
    """Minimises Σ w (y - prediction)² + alpha ‖coef‖². The intercept is not penalised.

    `alpha` is a number, or one for each target; 0 gives least squares. `fit_intercept` says whether
    to fit one. X is never changed, whatever `copy_X` is.
    """

    _shared_parameters = ("alpha",)

    def __init__(
        self, alpha: Any = 1.0, *, fit_intercept: bool = True, copy_X: bool = True
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit one or more targets. A whole-number weight equals repeating its row."""
        alphas = listed_penalties("alpha", self.alpha)
        data = self._dataset(X, y, sample_weight, finite=False)
        with ridge_problem(data, self.fit_intercept, direct=False) as problem:
            self._solve(problem, alphas, is_vector=data.y.ndim == 1)
        return self


class _Echo(RegressorMixin, BaseEstimator):
    """Predicts its input, so that a scorer can judge predictions that are already made."""

    def predict(self, X: Floats) -> Floats:
        return X


class RidgeCV(_LeastSquares):
    """Ridge with the best of `alphas`, by exact leave-one-out unless `cv` is given.

    `scoring` is a scikit-learn scorer or its name. The default is the squared error for
    leave-one-out, and R² with a `cv`. For leave-one-out, `alpha_per_target` chooses for each target
    on its own, and `store_cv_results` keeps each row's weighted squared error in `cv_results_` (its
    prediction, if there is a `scoring`). The choice is `alpha_`, and its score `best_score_`.
    """

    _tunes_itself = True

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        scoring: Any = None,
        cv: Any = None,
        store_cv_results: bool = False,
        alpha_per_target: bool = False,
    ) -> None:
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.scoring = scoring
        self.cv = cv
        self.store_cv_results = store_cv_results
        self.alpha_per_target = alpha_per_target

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Choose the penalty, then fit on all rows."""
        alphas = listed_penalties("alphas", self.alphas)
        data = self._dataset(X, y, sample_weight, finite=self.cv is not None)
        with ridge_problem(data, self.fit_intercept, direct=self.cv is None) as problem:
            if self.cv is None:
                scores = self._left_out_scores(data, problem, alphas)
            else:
                scores = self._fold_scores(data, alphas)
            self._choose(alphas, scores)
            self._solve(problem, np.atleast_1d(self.alpha_), is_vector=data.y.ndim == 1)
        return self

    def _choose(self, alphas: Floats, scores: Floats) -> None:
        """Take the best of penalties × (targets, or 1) scores. NaN never wins."""
        top = np.fmax.reduce(scores)
        if np.isnan(top).any():
            raise ValueError("No alpha has a score: the scoring is undefined on these splits.")
        best = alphas[(scores == top).argmax(axis=0)]
        self.alpha_, self.best_score_ = (best, top) if len(best) > 1 else (best.item(), top.item())

    def _fold_scores(self, data: Dataset, alphas: Floats) -> Floats:
        if self.store_cv_results or self.alpha_per_target:
            raise ValueError("store_cv_results and alpha_per_target need cv=None.")
        model, grid = Ridge(fit_intercept=self.fit_intercept), {"alpha": alphas}
        search = GridSearchCV(model, grid, cv=self.cv, scoring=self.scoring, refit=False)
        weights = {} if data.weights is None else {"sample_weight": data.weights}
        results = search.fit(getattr(data.X, "array", data.X), data.y, **weights).cv_results_
        scores = np.array([results[f"split{i}_test_score"] for i in range(search.n_splits_)])
        # A split that scores no penalty, such as one whose test rows weigh 0, has no say.
        counted = ~np.isnan(scores).all(axis=1)
        return (scores[counted].sum(axis=0) / counted.sum())[:, None]

    def _left_out(
        self, data: Dataset, problem: RidgeProblem, alphas: Floats, keep: bool
    ) -> tuple[Floats, Floats]:
        """Return the `LeaveOneOut` errors and predictions, with every row solved."""
        errors, predictions, solved = leave_one_out(problem, alphas, keep=keep)
        if not solved.all():
            models = [Ridge(alpha, fit_intercept=self.fit_intercept) for alpha in alphas]
            plan = leave_out_each(frozen(np.flatnonzero(~solved), np.int64), data.n_rows)
            for outcome in Resampler(models, data).outcomes(plan, ["predict"]):
                rows = flat_rows(outcome.splits.test)
                refitted = outcome.predictions["predict"].swapaxes(1, 2)
                errors += (refitted - data.targets[rows].T) ** 2 @ data.row_weights[rows]
                if keep:
                    predictions[:, :, rows] = refitted
        return errors, predictions

    def _left_out_scores(self, data: Dataset, problem: RidgeProblem, alphas: Floats) -> Floats:
        if np.count_nonzero(data.row_weights) < 2:
            raise ValueError("Leave-one-out needs 2 or more rows of weight above 0, not 1 sample.")
        keep = self.store_cv_results or self.scoring is not None
        errors, predictions = self._left_out(data, problem, alphas, keep)
        if self.store_cv_results:
            squares = (predictions - data.targets.T) ** 2 * data.row_weights
            kept = (squares if self.scoring is None else predictions).T
            self.cv_results_ = kept.reshape(*data.y.shape, -1)
        if self.scoring is None:
            errors = (
                errors if self.alpha_per_target else errors.sum(axis=1)[:, None] / errors.shape[1]
            )
            return -errors / data.n_rows
        scorer = get_scorer(self.scoring)
        weights = {} if data.weights is None else {"sample_weight": data.weights}
        is_joint = data.y.ndim == 2 and not self.alpha_per_target
        columns = [slice(None)] if is_joint else list(range(data.targets.shape[1]))
        return np.array(
            [
                [scorer(_Echo(), values[c].T, data.targets[:, c], **weights) for c in columns]
                for values in predictions
            ]
        )
