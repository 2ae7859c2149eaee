"""Logistic regression."""

import math
import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from scipy.special import log_expit, log_softmax
from sklearn.exceptions import ConvergenceWarning

from biasvar.engine.class_weights import fixed_weights
from biasvar.engine.dataset import Dataset, check_several_classes
from biasvar.engine.learner import Learner, Scaling
from biasvar.engine.logistic_fits import LogisticSettings, LogisticSolver
from biasvar.engine.logistic_learner import LogisticLearner
from biasvar.engine.magnitudes import check_squares
from biasvar.estimators.linear import LinearClassifier
from biasvar.inputs import check_choice, check_number
from biasvar.kernels.arrays import Floats
from biasvar.kernels.logistic.search import SEPARATED, UNFINISHED
from biasvar.kernels.predictions import PROBABILITIES
from biasvar.kernels.threads import single_blas_thread


class LogisticRegression(LinearClassifier):
    """Binary or multinomial logistic regression, by Newton's method.

    It minimises C Σ w × log loss + l1_ratio ‖coef‖₁ + (1 − l1_ratio) ‖coef‖² / 2. The intercept
    is not penalised, and the columns need no scaling for it to converge.

    Parameters
    ----------
    C : The inverse of the penalty's strength. `np.inf` means no penalty.
    l1_ratio : 0 for an L2 penalty, 1 for L1, and an elastic net in between.
    tol : Stop once the Newton decrement has fallen to this share of its first value.
    fit_intercept : Whether to fit one.
    class_weight : A dict from label to weight, or "balanced" to give each class the same total.
    max_iter : The most times that the curvature is measured. Several steps may follow each time.
    warm_start : Whether `fit` starts from the last fit's coefficients.

    Attributes
    ----------
    classes_ : The sorted labels.
    coef_, intercept_ : One row or value for two classes, and otherwise one for each class.
    n_iter_ : An array of one number, to be read against `max_iter`.
    """

    _shared_parameters = ("C",)

    def __init__(
        self,
        *,
        C: float = 1.0,
        l1_ratio: float = 0.0,
        tol: float = 1e-4,
        fit_intercept: bool = True,
        class_weight: Any = None,
        max_iter: int = 100,
        warm_start: bool = False,
    ) -> None:
        self.C = C
        self.l1_ratio = l1_ratio
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.max_iter = max_iter
        self.warm_start = warm_start

    def _settings(self, data: Dataset) -> LogisticSettings:
        """Check the parameters, and that there is something to classify."""
        if not (isinstance(self.C, float | np.floating) and math.inf == self.C):
            check_number("C", self.C, above=0)
        check_number("l1_ratio", self.l1_ratio, at_least=0, at_most=1)
        check_number("tol", self.tol, at_least=0)
        check_number("max_iter", self.max_iter, at_least=1, whole=True)
        check_choice("fit_intercept", self.fit_intercept, (True, False))
        check_choice("warm_start", self.warm_start, (True, False))
        check_several_classes(data)
        return LogisticSettings(
            float(self.l1_ratio),
            bool(self.fit_intercept),
            float(self.tol),
            int(self.max_iter),
            fixed_weights(self.class_weight, np.asarray(data.classes)),
        )

    @single_blas_thread
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit on dense or sparse X. A whole-number weight equals repeating its row."""
        data = self._dataset(X, y, sample_weight, finite=False)
        check_squares(data)
        solver = LogisticSolver(data, self._settings(data))
        training = solver.training(solver.all_rows)
        if not (solver.class_totals(solver.all_rows) * training.class_weights).any():
            raise ValueError("class_weight and sample_weight leave every row with a weight of 0.")
        starts = solver.cold_starts(training)
        if self.warm_start and np.shape(getattr(self, "coef_", ())) == starts[0, :, :-1].shape:
            starts[0, :, :-1] = self.coef_
            starts[0, :, -1] = (self.intercept_ + self.coef_ @ solver.shift) * self.fit_intercept
        thetas, rounds, endings = solver.fit(training, float(self.C), starts)
        self.classes_, self.n_iter_ = np.asarray(data.classes), rounds
        self.coef_, self.intercept_ = solver.unshifted(thetas[0])
        self._warn(endings[0])
        return self

    def _warn(self, ending: int) -> None:
        if ending == SEPARATED:
            message = (
                "Some classes are perfectly separated, so with no penalty the best coefficients "
                "are infinite, and the size of these is arbitrary. Use a finite C."
            )
        elif ending == UNFINISHED:
            message = (
                f"LogisticRegression had not converged after {self.n_iter_[0]} iteration(s). "
                "Raise max_iter or tol, or lower C."
            )
        else:
            return
        warnings.warn(message, ConvergenceWarning, stacklevel=5)

    @classmethod
    def _learner(
        cls, models: Sequence[Self], data: Dataset, scaling: Scaling | None
    ) -> Learner | None:
        if data.classes is None or (scaling and scaling.centre and not models[0].fit_intercept):
            return None
        try:
            settings, *_ = [model._settings(data) for model in models]
            check_squares(data)
        except ValueError:  # `fit` will say what is wrong.
            return None
        solver = LogisticSolver(data, settings, bool(scaling and scaling.scale))
        return LogisticLearner(solver, np.array([model.C for model in models], np.float64))

    def predict_proba(self, X: Any) -> Floats:
        """Return each row's probability of each class."""
        return self._outputs(X, PROBABILITIES)

    def predict_log_proba(self, X: Any) -> Floats:
        """Return the logarithm of `predict_proba`, which stays finite for confident rows."""
        raw = self._outputs(X)
        return log_expit(raw * [-1.0, 1.0]) if raw.shape[1] == 1 else log_softmax(raw, axis=1)
