"""What all of biasvar's estimators share: input checks, and the hook that the engine calls."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d, validate_data

from biasvar.engine.dataset import Dataset, make_dataset, numeric_matrix
from biasvar.engine.learner import Learner, Scaling
from biasvar.inputs import check_finite, count_rows, is_dask_array


def _all_or_nothing(fit: Callable[..., Any]) -> Callable[..., Any]:
    """Undo a failed fit, which would leave the new X's width beside the old fit's arrays."""

    @functools.wraps(fit)
    def guarded(self: Any, *args: Any, **kwargs: Any) -> Any:
        before = vars(self).copy()
        try:
            return fit(self, *args, **kwargs)
        except BaseException:
            self.__dict__ = before
            raise

    return guarded


class Estimator(BaseEstimator):
    """A scikit-learn estimator that can describe itself to the engine as a learner."""

    # Models that differ in these parameters alone are handed to one learner.
    _shared_parameters: ClassVar[tuple[str, ...]] = ()
    _accepts_sparse: ClassVar[bool] = False
    _accepts_nan: ClassVar[bool] = False
    _accepts_many_targets: ClassVar[bool] = False
    _accepts_dask: ClassVar[bool] = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        if "fit" in vars(cls):
            cls.fit = _all_or_nothing(vars(cls)["fit"])
        super().__init_subclass__(**kwargs)

    @classmethod
    def _learner(
        cls, models: Sequence[Self], data: Dataset, scaling: Scaling | None
    ) -> Learner | None:
        """Return a learner that equals fitting these models, or None to have them refitted.

        `data.matrix` is numeric, but neither its values nor the parameters have been checked.
        """
        return None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self._accepts_sparse
        tags.input_tags.allow_nan = self._accepts_nan
        tags.target_tags.multi_output = self._accepts_many_targets
        return tags

    def _features(self, X: Any, *, reset: bool, finite: bool = True) -> Any:
        """Return X as a float array of any layout or as CSR, and record or check its columns.

        Pass `finite=False` only if a kernel will find NaN and infinity without an extra pass.
        """
        if not reset and "n_features_in_" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")
        # scikit-learn's checks take longer than a small fit, so plain arrays skip them.
        is_array = type(X) is np.ndarray or (self._accepts_dask and is_dask_array(X))
        is_plain = (
            is_array and X.ndim == 2 and count_rows(X) and X.shape[1] and X.dtype.kind in "fiub"
        )
        if is_plain and "feature_names_in_" not in vars(self) and reset:
            self.n_features_in_ = X.shape[1]
        elif not is_plain or "feature_names_in_" in vars(self) or X.shape[1] != self.n_features_in_:
            # A frame of numbers needs only its names checked, not each column's type again.
            numbers = numeric_matrix(X) if hasattr(X, "iloc") and X.ndim == 2 and X.size else None
            is_converted = isinstance(numbers, np.ndarray)
            checked = validate_data(
                self,
                X,
                reset=reset,
                skip_check_array=is_converted,
                accept_sparse="csr" if self._accepts_sparse else False,
                dtype=(np.float64, np.float32),
                ensure_all_finite=False,
            )
            X = numbers if is_converted else checked
        matrix = numeric_matrix(X)
        if finite:
            check_finite("X", matrix, allow_nan=self._accepts_nan)
        return matrix

    def _dataset(
        self, X: Any, y: Any, sample_weight: Any, *, reset: bool = True, finite: bool = True
    ) -> Dataset:
        """Check the arguments of `fit`."""
        if y is None:
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None.")
        matrix, y = self._features(X, reset=reset, finite=finite), np.asarray(y)
        if y.dtype.kind == "c":
            raise ValueError("Complex data not supported: y holds complex numbers.")
        if y.ndim != 1 and not self._accepts_many_targets:
            y = column_or_1d(y, warn=True)
        classify = isinstance(self, ClassifierMixin)
        data = make_dataset(matrix, y, classify=classify, sample_weight=sample_weight)
        if classify and y.dtype == object:
            check_classification_targets(data.classes)
        return data
