"""What all of biasvar's estimators share: input checks, and the hook that the engine calls."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d, validate_data

from biasvar.engine.dataset import Dataset, make_dataset, numeric_matrix
from biasvar.engine.learner import Learner, Scaling
from biasvar.inputs import as_array, check_finite, count_rows, is_dask_array, unmasked
from biasvar.metrics import accuracy_score, r2_score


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


@functools.cache
def _parameter_names(kind: type) -> list[str]:
    parameters = inspect.signature(kind).parameters.values()
    return sorted(each.name for each in parameters if each.kind is not each.VAR_KEYWORD)


class Regressor(RegressorMixin):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the R² of the predictions, averaged over outputs."""
        return float(r2_score(y, self.predict(X), sample_weight=sample_weight))


class Classifier(ClassifierMixin):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of the predictions."""
        return accuracy_score(y, self.predict(X), sample_weight=sample_weight)


class Estimator(BaseEstimator):
    """A scikit-learn estimator that can describe itself to the engine as a learner."""

    # Models that differ in these parameters alone are handed to one learner.
    _shared_parameters: ClassVar[tuple[str, ...]] = ()
    _accepts_sparse: ClassVar[bool] = False
    _accepts_nan: ClassVar[bool] = False
    _accepts_many_targets: ClassVar[bool] = False
    _accepts_dask: ClassVar[bool] = False
    _tunes_itself: ClassVar[bool] = False
    n_features_in_: int

    def __init_subclass__(cls, **kwargs: Any) -> None:
        if "fit" in vars(cls):
            cls.fit = _all_or_nothing(vars(cls)["fit"])
        super().__init_subclass__(**kwargs)

    @classmethod
    def _learner(
        cls, models: Sequence[Self], data: Dataset, scaling: Scaling | None
    ) -> Learner | None:
        """Return a learner that equals fitting these models, or None to have them refitted.

        If None is for want of a way to fold in the `scaling`, each split gets a scaled copy.
        `data.matrix` is numeric, but neither its values nor the parameters have been checked.
        """
        return None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self._accepts_sparse
        tags.input_tags.allow_nan = self._accepts_nan
        tags.target_tags.multi_output = self._accepts_many_targets
        return tags

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters by name; with `deep`, those of any inner models too."""
        # scikit-learn's inspects the signature at every call, and a search makes many calls.
        kind: type = type(self)
        params = {name: getattr(self, name) for name in _parameter_names(kind)}
        is_nested = deep and any(hasattr(value, "get_params") for value in params.values())
        return dict(super().get_params()) if is_nested else params

    def _plain_matrix(self, X: Any) -> Any:
        """Convert a table that needs none of scikit-learn's checks, which outlast a small fit."""
        is_read = (
            type(X) is np.ndarray
            or hasattr(X, "iloc")
            or (type(X).__module__.startswith("polars.") and hasattr(X, "shape"))
            or (self._accepts_sparse and sparse.issparse(X))
            or (self._accepts_dask and is_dask_array(X))
        )
        matrix = numeric_matrix(X) if is_read and len(X.shape) == 2 and count_rows(X) else None
        return matrix if self._accepts_sparse or not sparse.issparse(matrix) else None

    def _matches_columns(self, X: Any, reset: bool) -> bool:
        """Record or compare X's columns. False leaves that to scikit-learn, which says why not."""
        columns = getattr(X, "columns", [])
        names = columns if isinstance(columns, list) else columns.tolist()
        kinds = set(map(type, names))
        if kinds - {str} and kinds != {int}:
            return False
        names = names if str in kinds else []
        if not reset:
            known = vars(self).get("feature_names_in_")
            is_named_alike = names == ([] if known is None else known.tolist())
            if names and known is not None and not is_named_alike:
                validate_data(self, X, reset=False, skip_check_array=True)
                # scikit-learn 1.8 lets this pass for Polars 2, whose names it cannot read.
                raise ValueError("X must have the columns that fit saw, in the same order.")
            return is_named_alike and X.shape[1] == self.n_features_in_
        self.n_features_in_ = X.shape[1]
        self.__dict__.pop("feature_names_in_", None)
        if names:
            self.feature_names_in_ = np.array(names, object)
        return True

    def _features(self, X: Any, *, reset: bool, finite: bool = True) -> Any:
        """Return X as a float array of any layout or as CSR, and record or check its columns.

        Pass `finite=False` only if a kernel will find NaN and infinity without an extra pass.
        """
        if not reset and "n_features_in_" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")
        matrix = self._plain_matrix(X)
        if matrix is None:
            checked = validate_data(
                self,
                unmasked(X),
                reset=reset,
                accept_sparse="csr" if self._accepts_sparse else False,
                dtype=(np.float64, np.float32),
                ensure_all_finite=False,
            )
            matrix = numeric_matrix(checked)
        elif not self._matches_columns(X, reset):
            validate_data(self, X, reset=reset, skip_check_array=True)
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
        matrix, y = self._features(X, reset=reset, finite=finite), as_array("y", y)
        if y.dtype.kind == "c":
            raise ValueError("Complex data not supported: y holds complex numbers.")
        if y.ndim != 1 and not self._accepts_many_targets:
            y = column_or_1d(y, warn=True)
        classify = isinstance(self, ClassifierMixin)
        data = make_dataset(matrix, y, classify=classify, sample_weight=sample_weight)
        if classify and y.dtype == object:
            check_classification_targets(data.classes)
        return data
