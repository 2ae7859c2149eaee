"""Gradient boosting on histograms."""

import math
import numbers
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from biasvar.engine.boosting import Booster, BoostingLearner, BoostingSettings
from biasvar.engine.chunks import runs
from biasvar.engine.class_scores import class_codes, probabilities
from biasvar.engine.class_weights import class_weighted
from biasvar.engine.dataset import Dataset, check_several_classes
from biasvar.engine.learner import Learner
from biasvar.engine.tree_predictions import add_predictions, as_grid
from biasvar.engine.tree_shape import Shape
from biasvar.engine.tree_store import TreeStore, some_trees
from biasvar.estimators.base import Regressor
from biasvar.estimators.ensemble import (
    Ensemble,
    ProbableClass,
    check_optional,
)
from biasvar.inputs import check_choice, check_number
from biasvar.kernels.arrays import Floats
from biasvar.kernels.losses import HUBER, LOG, SQUARED, Loss
from biasvar.kernels.rows import all_rows
from biasvar.kernels.trees.bins import MAX_BINS


@dataclass(eq=False, repr=False)
class _Boosting(Ensemble):
    _shared_parameters = ("max_iter",)

    loss: str = "squared_error"
    _: KW_ONLY
    learning_rate: float = 0.1
    max_iter: int = 100
    max_leaf_nodes: int | None = 31
    max_depth: int | None = None
    min_samples_leaf: int = 20
    l2_regularization: float = 0.0
    max_features: float = 1.0
    max_bins: int = MAX_BINS
    early_stopping: bool | str = "auto"
    validation_fraction: float | None = 0.1
    n_iter_no_change: int = 10
    tol: float = 1e-7
    random_state: Any = None

    def _checked_loss(self) -> Loss:
        raise NotImplementedError

    def _booster(self, data: Dataset) -> Booster:
        check_number("learning_rate", self.learning_rate, above=0)
        check_optional("max_leaf_nodes", self.max_leaf_nodes, at_least=2)
        check_optional("max_depth", self.max_depth, at_least=1)
        check_number("min_samples_leaf", self.min_samples_leaf, at_least=1, whole=True)
        check_number("l2_regularization", self.l2_regularization, at_least=0)
        check_number("max_features", self.max_features, above=0, at_most=1)
        check_number("max_bins", self.max_bins, at_least=2, at_most=MAX_BINS, whole=True)
        check_choice("early_stopping", self.early_stopping, ["auto", True, False])
        if isinstance(self.validation_fraction, numbers.Integral | None):
            check_optional("validation_fraction", self.validation_fraction, at_least=1)
        else:
            check_number("validation_fraction", self.validation_fraction, above=0, below=1)
        check_number("n_iter_no_change", self.n_iter_no_change, at_least=1, whole=True)
        check_number("tol", self.tol, at_least=0)
        tried = math.ceil(self.max_features * data.matrix.shape[1])
        settings = BoostingSettings(
            Shape(self.max_depth, self.max_leaf_nodes, self.min_samples_leaf, tried),
            self._checked_loss(),
            self.learning_rate,
            self.l2_regularization,
            self.max_bins,
            self.early_stopping,
            self.validation_fraction,
            self.n_iter_no_change,
            self.tol,
        )
        return Booster(settings, data, class_weighted(data, getattr(self, "class_weight", None)))

    def _ensemble_learner(
        self, data: Dataset, sizes: list[int], seed: int | None
    ) -> Learner | None:
        check_several_classes(data)
        return BoostingLearner(self._booster(data), sizes, seed)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Boost. NaN in X is a missing value."""
        data = self._dataset(X, y, sample_weight)
        check_several_classes(data)
        booster = self._booster(data)
        (boosted,) = booster.boost(*self._rows_and_seed(booster.weights), self._size())
        self._record_targets(data.classes)
        self._baseline, self._trees = boosted.baselines, TreeStore(1).add(boosted.trees).finish()
        self.n_trees_per_iteration_ = booster.width
        self.n_iter_ = self._trees.roots.size // booster.width
        self.validation_score_ = -boosted.losses[~np.isnan(boosted.losses)]
        self.do_early_stopping_ = len(self.validation_score_) > 0
        return self

    def _raw_stages(self, X: Any) -> Iterator[Floats]:
        X, step = self._features(X, reset=False), self.n_trees_per_iteration_
        grid, rows, raw = as_grid(X), all_rows(len(X)), self._baseline.repeat(len(X), axis=0)
        for trees in runs(self._trees.roots.size, step):
            add_predictions(grid, rows, some_trees(self._trees, trees), raw)
            yield raw.copy()

    def _raw(self, X: Any) -> Floats:
        X = self._features(X, reset=False)
        raw = self._baseline.repeat(len(X), axis=0)
        add_predictions(as_grid(X), all_rows(len(X)), self._trees, raw)
        return raw


def _squeezed(raw: Floats) -> Floats:
    return raw[:, 0] if raw.shape[1] == 1 else raw


@dataclass(eq=False, repr=False, kw_only=True)
class HistGradientBoostingRegressor(Regressor, _Boosting):
    """Gradient-boosted regression trees, split between the bins of each column.

    Parameters
    ----------
    loss : "squared_error", or "huber", which is linear for errors larger than `epsilon`.
    learning_rate : the factor by which each tree's Newton step is shrunk.
    max_iter : the most rounds.
    max_leaf_nodes : the most leaves in a tree, or None. The best splits are made first.
    max_depth : the most splits between a root and a leaf, or None for no limit.
    min_samples_leaf : the fewest rows in a leaf.
    l2_regularization : the penalty on leaf values, which is added to each leaf's curvature.
    max_features : the share of columns tried at each node.
    max_bins : the most bins in a column, up to 255. Missing values have one more.
    early_stopping : True, False, or "auto" to stop early with more than 10,000 rows.
    validation_fraction : the share or number of rows held out to decide when to stop. None
        watches the training loss.
    n_iter_no_change, tol : stop once this many rounds have not lowered the loss by `tol`.
    random_state : seeds the held-out rows and the columns tried.
    epsilon : where the Huber loss turns linear, in the units of y.
    """

    epsilon: float = 1.0

    def _checked_loss(self) -> Loss:
        check_choice("loss", self.loss, ["squared_error", "huber"])
        check_number("epsilon", self.epsilon, above=0)
        if self.learning_rate > 2:
            raise ValueError(
                f"learning_rate={self.learning_rate} would make each round's errors larger than "
                "the last. Use a value of 1 or less."
            )
        return Loss(HUBER if self.loss == "huber" else SQUARED, float(self.epsilon))

    def predict(self, X: Any) -> Floats:
        """Return the prediction after the last round."""
        return _squeezed(self._raw(X))

    def staged_predict(self, X: Any) -> Iterator[Floats]:
        """Yield the prediction after each round."""
        return map(_squeezed, self._raw_stages(X))


@dataclass(eq=False, repr=False)
class HistGradientBoostingClassifier(ProbableClass, _Boosting):
    """Gradient-boosted trees for the log loss: one a round for two classes, or one for each class.

    Parameters
    ----------
    loss : "log_loss"
    class_weight : a weight for each label, "balanced" for equal totals, or None.

    The others are those of `HistGradientBoostingRegressor`.
    """

    loss: str = "log_loss"
    _: KW_ONLY
    class_weight: Any = None

    def _checked_loss(self) -> Loss:
        check_choice("loss", self.loss, ["log_loss"])
        return Loss(LOG)

    def decision_function(self, X: Any) -> Floats:
        """Return the log-odds of the second class, or a raw score for each of more classes."""
        return _squeezed(self._raw(X))

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable class of each row."""
        codes = class_codes(self._raw(X))
        return self.classes_[codes]

    def predict_proba(self, X: Any) -> Floats:
        """Return the probability of each class."""
        return probabilities(self._raw(X))

    def staged_decision_function(self, X: Any) -> Iterator[Floats]:
        """Yield `decision_function` after each round."""
        return map(_squeezed, self._raw_stages(X))

    def staged_predict_proba(self, X: Any) -> Iterator[Floats]:
        """Yield the probabilities after each round."""
        return map(probabilities, self._raw_stages(X))

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        """Yield the most probable classes after each round."""
        return (self.classes_[class_codes(raw)] for raw in self._raw_stages(X))
