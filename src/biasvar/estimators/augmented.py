"""A model that adds rows of its own making to whatever it is trained on."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from biasvar.engine.augmenting import (
    AugmentedLearner,
    Augmenter,
    old_and_new_rows,
    weights_of_copies,
)
from biasvar.engine.dataset import Dataset
from biasvar.engine.learner import Learner, Scaling
from biasvar.engine.refit import weight_keywords
from biasvar.engine.routes import may_have_learner
from biasvar.inputs import as_seed, check_length, check_weights, count_rows


def _model_has(method: str) -> Callable[["Augmented"], bool]:
    return lambda self: hasattr(getattr(self, "model_", self.model), method)


class Augmented(MetaEstimatorMixin, BaseEstimator):
    """Fit a model on its training rows plus the rows that an augmenter makes from them.

    The rows are made inside `fit`, so under cross-validation no copy of a held-out row is ever
    trained on, and predictions are made on the rows as they are.

    Parameters
    ----------
    model : any scikit-learn regressor, classifier or pipeline.
    augmenter : `augmenter(X, y, rng)` returns `(new_X, new_y)`, the added rows alone. `rng` is a
        NumPy `Generator`. With `sample_weight`, it must return whole copies of X, in X's order, so
        that each new row can take its source's weight. `biasvar.augmenters` has ready-made ones.
    random_state : seeds `rng`.
    """

    _shared_parameters = ("model",)
    _hands_on_X = True  # To the augmenter, which may treat a frame and an array differently.

    def __init__(self, model: Any, augmenter: Augmenter, *, random_state: Any = None) -> None:
        self.model = model
        self.augmenter = augmenter
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags, inner = super().__sklearn_tags__(), get_tags(self.model)
        tags.estimator_type, tags.target_tags = inner.estimator_type, inner.target_tags
        tags.classifier_tags, tags.regressor_tags = inner.classifier_tags, inner.regressor_tags
        tags.input_tags.allow_nan = inner.input_tags.allow_nan
        tags.input_tags.sparse = inner.input_tags.sparse
        return tags

    @classmethod
    def _learner(
        cls, models: Sequence[Self], data: Dataset, scaling: Scaling | None
    ) -> Learner | None:
        inner, first = [each.model for each in models], models[0]
        if scaling is not None or not all(map(may_have_learner, inner)):
            return None
        try:
            return AugmentedLearner(inner, first.augmenter, first.random_state, data)
        except ValueError:  # `fit` will say what is wrong.
            return None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Make the new rows, and fit a copy of the model on old and new together."""
        if y is None:
            raise ValueError("Augmented requires y to be passed, but the target y is None.")
        X = X.tocsr() if sparse.issparse(X) else X if hasattr(X, "shape") else np.asarray(X)
        y = np.asarray(y)
        check_length("y", y, count_rows(X))
        weights = check_weights(sample_weight, len(y))
        rng, keywords = np.random.default_rng(as_seed(self.random_state)), {}
        all_X, all_y = old_and_new_rows(self.augmenter, X, y, rng)
        if weights is not None:
            weights = weights_of_copies(weights, len(all_y))
            keywords = dict.fromkeys(weight_keywords(self.model), weights)
        self.model_ = clone(self.model).fit(all_X, all_y, **keywords)
        self.n_added_ = len(all_y) - len(y)
        for name in ("classes_", "n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)
            if hasattr(self.model_, name):
                setattr(self, name, getattr(self.model_, name))
        return self

    def _fitted(self) -> Any:
        check_is_fitted(self)
        return self.model_

    def predict(self, X: Any) -> Any:
        """Return the fitted model's predictions."""
        return self._fitted().predict(X)

    @available_if(_model_has("predict_proba"))
    def predict_proba(self, X: Any) -> Any:
        """Return the fitted model's class probabilities."""
        return self._fitted().predict_proba(X)

    @available_if(_model_has("decision_function"))
    def decision_function(self, X: Any) -> Any:
        """Return the fitted model's decision function."""
        return self._fitted().decision_function(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the fitted model's own score, on the rows as they are."""
        keywords = {} if sample_weight is None else {"sample_weight": sample_weight}
        return float(self._fitted().score(X, y, **keywords))
