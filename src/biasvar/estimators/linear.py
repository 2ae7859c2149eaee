"""What linear regression models share: their fitted attributes, and prediction."""

from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from biasvar.estimators.base import Estimator
from biasvar.inputs import check_finite
from biasvar.kernels.arrays import Floats
from biasvar.kernels.linear import linear_predictions


class LinearRegressor(RegressorMixin, Estimator):
    """A regression model with `coef_` and `intercept_`."""

    _accepts_sparse = True
    _accepts_many_targets = True

    def _set_fit(self, coef: Floats, intercept: Floats, *, is_vector: bool) -> None:
        """Store targets × columns coefficients, as a vector if that is what y was."""
        self.coef_ = coef[0] if is_vector else coef
        self.intercept_ = intercept[0] if is_vector else intercept

    def predict(self, X: Any) -> Floats:
        """Return `X @ coef_.T + intercept_`."""
        X = self._features(X, reset=False, finite=False)
        values = linear_predictions(X, np.atleast_2d(self.coef_), self.intercept_)
        if not np.isfinite(values.sum()):
            check_finite("X", X)
        return values[:, 0] if self.coef_.ndim == 1 else values
