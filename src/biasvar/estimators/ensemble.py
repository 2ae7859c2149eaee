"""What trees, forests, bagging and boosting share as estimators."""

import numbers
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin

from biasvar.engine.copies import seed_of_clones
from biasvar.engine.dataset import Dataset
from biasvar.engine.learner import Learner, Scaling
from biasvar.engine.tree_scaling import scaling_changes_nothing
from biasvar.estimators.base import Classifier, Estimator
from biasvar.inputs import as_seed, check_finite, check_number
from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.rows import RowSets, all_rows, weighted_rows
from biasvar.kernels.threads import thread_limit


def check_optional(name: str, value: Any, **bounds: Any) -> None:
    """Require None or a whole number within the bounds."""
    if value is not None:
        check_number(name, value, whole=True, **bounds)


def check_count_or_share(name: str, value: Any, at_least: int = 1) -> None:
    """Require a whole number, or a float that is a share."""
    if isinstance(value, numbers.Integral):
        check_number(name, value, at_least=at_least, whole=True)
    else:
        check_number(f"{name}, unless it is a whole number,", value, above=0, at_most=1)


class Ensemble(Estimator):
    """A model made of one or more members, whose number the engine can sweep in one fit."""

    _accepts_nan = True
    random_state: Any

    def _size(self) -> int:
        """Return the checked number of members."""
        if not self._shared_parameters:
            return 1
        (name,) = self._shared_parameters
        check_number(name, getattr(self, name), at_least=1, whole=True)
        return int(getattr(self, name))

    def _ensemble_learner(
        self, data: Dataset, sizes: list[int], seed: int | None
    ) -> Learner | None:
        """Return the learner for models like this one. Raise `ValueError` where `fit` would."""
        raise NotImplementedError

    def _only_splits(self) -> bool:
        """Return whether the model does nothing with X but compare it with thresholds."""
        return True

    def _check_matrix(self, data: Dataset) -> None:
        """Raise `ValueError` for data that `fit` would refuse."""
        if not isinstance(data.matrix, np.ndarray):
            raise ValueError("Trees need dense data.")
        check_finite("X", data.matrix, allow_nan=True)

    @classmethod
    def _learner(
        cls, models: Sequence[Self], data: Dataset, scaling: Scaling | None
    ) -> Learner | None:
        model = models[0]
        # Balanced class weights depend on the training rows.
        if isinstance(getattr(model, "class_weight", None), str):
            return None
        is_classifier = isinstance(model, ClassifierMixin)
        if is_classifier != (data.classes is not None):
            return None
        if data.targets.shape[1] > 1 and not cls._accepts_many_targets:
            return None
        try:
            model._check_matrix(data)
            if scaling and not (model._only_splits() and scaling_changes_nothing(data)):
                return None
            seed = seed_of_clones(model.random_state)
            with thread_limit(getattr(model, "n_jobs", None)):  # Which checks it, as `fit` does.
                return model._ensemble_learner(data, [each._size() for each in models], seed)
        except ValueError:
            return None

    def _rows_and_seed(self, weights: Floats) -> tuple[RowSets, Ints]:
        """Return the one training set of `fit`, and its seed."""
        return weighted_rows(all_rows(len(weights)), weights), np.array(
            [as_seed(self.random_state)]
        )

    def _record_targets(self, classes: np.ndarray | None, n_outputs: int = 1) -> None:
        self.n_outputs_ = n_outputs if classes is None else 1
        if classes is not None:
            self.classes_, self.n_classes_ = classes, len(classes)


class ProbableClass(Classifier):
    """Predicts from the probabilities that `predict_proba` gives."""

    classes_: np.ndarray
    predict_proba: Any

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable class of each row."""
        codes = self.predict_proba(X).argmax(axis=1)
        return self.classes_[codes]

    def predict_log_proba(self, X: Any) -> Floats:
        """Return the logarithms of the class probabilities."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))
