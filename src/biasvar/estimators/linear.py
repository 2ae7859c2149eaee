"""What linear models share: their fitted attributes, and prediction."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from biasvar.engine.class_scores import class_codes
from biasvar.estimators.base import Estimator
from biasvar.inputs import check_finite
from biasvar.kernels.arrays import Floats
from biasvar.kernels.linear import linear_predictions


class LinearModel(Estimator):
    """A model with `coef_` and `intercept_`."""

    _accepts_sparse = True
    coef_: Floats
    intercept_: Floats

    def _raw(self, X: Any) -> Floats:
        """Return `X @ coef_.T + intercept_`, as rows × outputs."""
        X = self._features(X, reset=False, finite=False)
        raw = linear_predictions(X, np.atleast_2d(self.coef_), self.intercept_)
        if not np.isfinite(raw.sum()):
            check_finite("X", X)
        return raw


class LinearRegressor(RegressorMixin, LinearModel):
    """A linear model of one or more targets."""

    _accepts_many_targets = True

    def _set_fit(self, coef: Floats, intercept: Floats, *, is_vector: bool) -> None:
        """Store targets × columns coefficients, as a vector if that is what y was."""
        self.coef_ = coef[0] if is_vector else coef
        self.intercept_ = intercept[0] if is_vector else intercept

    def predict(self, X: Any) -> Floats:
        """Return `X @ coef_.T + intercept_`."""
        values = self._raw(X)
        return values[:, 0] if self.coef_.ndim == 1 else values


class LinearClassifier(ClassifierMixin, LinearModel):
    """A linear model with one score for two classes, and otherwise one for each."""

    classes_: np.ndarray

    def decision_function(self, X: Any) -> Floats:
        """Return each row's score for each class, or for the second of two."""
        raw = self._raw(X)
        return raw[:, 0] if raw.shape[1] == 1 else raw

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's label."""
        codes = class_codes(self._raw(X))
        return self.classes_[codes]
