"""A model that adds rows of its own making to whatever it is trained on."""

from collections.abc import Callable
from typing import Any, Self, cast

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from biasvar.augmenters import Copier
from biasvar.engine.dataset import stack_rows
from biasvar.engine.refit import weight_keywords
from biasvar.inputs import as_seed, check_length, check_weights, count_rows


def _model_has(method: str) -> Callable[["Augmented"], bool]:
    return lambda self: hasattr(getattr(self, "model_", self.model), method)


def _private_copy(X: Any) -> Any:
    """Return a copy that an augmenter may write to without harm."""
    if hasattr(X, "copy"):
        return X.copy()
    return X.clone() if hasattr(X, "clone") else np.array(X)


def _joined(X: Any, added: Any) -> Any:
    """Return X followed by the added rows, in X's kind of container."""
    if hasattr(X, "iloc") and not hasattr(added, "iloc"):
        added = type(X)(added, columns=X.columns)
    elif hasattr(X, "vstack") and not hasattr(added, "vstack"):
        added = type(X)(added, schema=X.columns, orient="row")
    return stack_rows([X, added])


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

    def __init__(
        self, model: Any, augmenter: Callable[..., tuple[Any, Any]], *, random_state: Any = None
    ) -> None:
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

    def _old_and_new_rows(self, X: Any, y: np.ndarray) -> tuple[Any, np.ndarray]:
        rng = np.random.default_rng(as_seed(self.random_state))
        if type(X) is np.ndarray and type(self.augmenter).__call__ is Copier.__call__:
            copier = cast(Copier, self.augmenter)  # It writes its rows where they are wanted.
            return copier.extended(X, rng), np.concatenate([y] * (1 + copier.copies))
        made = self.augmenter(_private_copy(X), y.copy(), rng)
        if not (isinstance(made, tuple) and len(made) == 2):
            raise ValueError(
                f"augmenter must return a pair (new_X, new_y), not a {type(made).__name__}."
            )
        new_X, new_y = made[0], np.asarray(made[1])
        check_length("The augmenter's y", new_y, count_rows(new_X), "its X")
        if not len(new_y):
            return X, y
        if np.shape(new_X)[1:] != np.shape(X)[1:]:
            raise ValueError(
                f"The augmenter made rows of shape {np.shape(new_X)[1:]}, "
                f"but X's have shape {np.shape(X)[1:]}."
            )
        return _joined(X, new_X), np.concatenate([y, new_y.reshape(len(new_y), *y.shape[1:])])

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Make the new rows, and fit a copy of the model on old and new together."""
        if y is None:
            raise ValueError("Augmented requires y to be passed, but the target y is None.")
        X = X.tocsr() if sparse.issparse(X) else X if hasattr(X, "shape") else np.asarray(X)
        y = np.asarray(y)
        check_length("y", y, count_rows(X))
        weights = check_weights(sample_weight, len(y))
        all_X, all_y = self._old_and_new_rows(X, y)
        n_added, keywords = len(all_y) - len(y), {}
        if weights is not None:
            copies, left_over = divmod(n_added, len(y))
            if left_over:
                raise ValueError(
                    f"With sample_weight, the augmenter must return whole copies of X's {len(y)} "
                    f"rows, so that each takes its source's weight. It returned {n_added}."
                )
            keywords = dict.fromkeys(weight_keywords(self.model), np.tile(weights, 1 + copies))
        self.model_ = clone(self.model).fit(all_X, all_y, **keywords)
        self.n_added_ = n_added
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
