"""What linear models share: their fitted attributes, and prediction."""

from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError

from biasvar.estimators.base import Classifier, Estimator, Regressor
from biasvar.inputs import check_finite, check_number
from biasvar.kernels.arrays import Floats, Ints, frozen
from biasvar.kernels.linear import predict_sets
from biasvar.kernels.predictions import LABELS, SCORES, predict_rows
from biasvar.kernels.rows import row_sets
from biasvar.kernels.table import RemoteTable


def listed_penalties(name: str, values: Any) -> Floats:
    """Return one penalty or several as a checked vector."""
    values = np.atleast_1d(values).tolist()
    if not values:
        raise ValueError(f"{name} is empty.")
    for value in values:
        check_number(name, value, at_least=0)
    return np.array(values, float)


class LinearModel(Estimator):
    """A model with `coef_` and `intercept_`."""

    _accepts_sparse = True
    coef_: Floats
    intercept_: Floats

    def _outputs(self, X: Any, kind: int = SCORES, labels: Ints | None = None) -> np.ndarray:
        """Return `X @ coef_.T + intercept_`, or what that kind makes of it, as rows × outputs."""
        if not hasattr(self, "coef_"):  # A first `partial_fit` may have failed half way.
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")
        X = self._features(X, reset=False, finite=False)
        coefs = np.array(self.coef_, copy=None, ndmin=2)
        # The kernel checks no bounds, and a user may have set the attributes.
        if coefs.shape[1:] != X.shape[1:]:
            widths = " × ".join(map(str, coefs.shape[1:]))
            raise ValueError(f"X has {X.shape[1]} columns, but coef_ has {widths}.")
        if labels is not None and len(labels) != max(len(coefs), 2):
            raise ValueError(f"There are {len(labels)} classes, but coef_ has {len(coefs)} rows.")
        levels = np.empty(len(coefs))
        levels[:] = self.intercept_
        if isinstance(X, RemoteTable):  # Only regressors read one, and its workers check it.
            rows = row_sets(np.arange(X.n_rows), [0], [X.n_rows])
            return predict_sets(X, rows, np.zeros((1, X.n_columns)), coefs[None], levels[None]).T
        outputs, is_finite = predict_rows(X, coefs, levels, kind, labels)
        if not is_finite:
            check_finite("X", X)
        return outputs


class LinearRegressor(Regressor, LinearModel):
    """A linear model of one or more targets."""

    _accepts_many_targets = True

    def _set_fit(self, coef: Floats, intercept: Floats, *, is_vector: bool) -> None:
        """Store targets × columns coefficients, as a vector if that is what y was."""
        self.coef_ = coef[0] if is_vector else coef
        self.intercept_ = intercept[0] if is_vector else intercept

    def predict(self, X: Any) -> Floats:
        """Return `X @ coef_.T + intercept_`."""
        values = self._outputs(X)
        return values[:, 0] if self.coef_.ndim == 1 else values


class LinearClassifier(Classifier, LinearModel):
    """A linear model with one score for two classes, and otherwise one for each."""

    classes_: np.ndarray

    def decision_function(self, X: Any) -> Floats:
        """Return each row's score for each class, or for the second of two."""
        raw = self._outputs(X)
        return raw[:, 0] if raw.shape[1] == 1 else raw

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's label."""
        classes = np.asarray(getattr(self, "classes_", ()))
        if classes.dtype == np.int64:  # The kernel can write these itself, which saves a pass.
            return self._outputs(X, LABELS, frozen(classes, np.int64))[:, 0]
        codes = frozen(np.arange(len(classes)), np.int64)
        return classes.take(self._outputs(X, LABELS, codes)[:, 0])
