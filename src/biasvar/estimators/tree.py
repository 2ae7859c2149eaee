"""Decision trees, and what forests share with them."""

import math
import numbers
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from biasvar.engine.class_weights import class_weighted
from biasvar.engine.dataset import Dataset
from biasvar.engine.forests import ForestGrower, ForestLearner, ForestSettings, Grown, as_answers
from biasvar.engine.learner import Learner
from biasvar.engine.tree_predictions import add_predictions, as_grid
from biasvar.engine.tree_shape import Shape
from biasvar.engine.tree_store import TreeStore, each_tree
from biasvar.estimators.base import Regressor
from biasvar.estimators.ensemble import (
    Ensemble,
    ProbableClass,
    check_count_or_share,
    check_optional,
)
from biasvar.inputs import check_choice, check_number
from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.rows import all_rows
from biasvar.kernels.trees.grower import MISSING, Trees

_FEATURE_RULES = {"sqrt": math.sqrt, "log2": math.log2}


def feature_count(max_features: Any, n_features: int) -> int:
    """Return the number of columns that `max_features` stands for."""
    if max_features is None or isinstance(max_features, str):
        check_choice("max_features", max_features, [None, *_FEATURE_RULES])
        return max(1, int(_FEATURE_RULES[max_features](n_features))) if max_features else n_features
    check_count_or_share("max_features", max_features)
    is_count = isinstance(max_features, numbers.Integral)
    return max(1, int(max_features if is_count else max_features * n_features))


def _shares(gains: Floats) -> Floats:
    totals = gains.sum(axis=-1, keepdims=True)
    return gains / np.where(totals > 0, totals, 1.0)


class TreeModel(Ensemble):
    """The mean of one or more trees."""

    _criteria: ClassVar[tuple[str, ...]] = ("squared_error",)
    criterion: str
    max_depth: int | None
    min_samples_split: float
    min_samples_leaf: float
    min_weight_fraction_leaf: float
    max_features: Any
    max_leaf_nodes: int | None
    min_impurity_decrease: float
    max_bins: int | None

    def _settings(self, n_features: int) -> ForestSettings:
        check_choice("criterion", self.criterion, self._criteria)
        check_optional("max_depth", self.max_depth, at_least=1)
        check_optional("max_leaf_nodes", self.max_leaf_nodes, at_least=2)
        check_optional("max_bins", self.max_bins, at_least=2)
        check_count_or_share("min_samples_split", self.min_samples_split, at_least=2)
        check_count_or_share("min_samples_leaf", self.min_samples_leaf)
        check_number("min_impurity_decrease", self.min_impurity_decrease, at_least=0)
        least_share = self.min_weight_fraction_leaf
        check_number("min_weight_fraction_leaf", least_share, at_least=0, at_most=0.5)
        shape = Shape(
            self.max_depth,
            self.max_leaf_nodes,
            self.min_samples_leaf,
            feature_count(self.max_features, n_features),
            self.min_samples_split,
            least_share,
            self.min_impurity_decrease,
        )
        return ForestSettings(shape, self.criterion in ("entropy", "log_loss"), self.max_bins)

    def _grower(self, data: Dataset) -> ForestGrower:
        weights = class_weighted(data, getattr(self, "class_weight", None))
        return ForestGrower(self._settings(data.matrix.shape[1]), data, weights)

    def _ensemble_learner(
        self, data: Dataset, sizes: list[int], seed: int | None
    ) -> Learner | None:
        return ForestLearner(self._grower(data), sizes, seed)

    def _keep(self, classes: np.ndarray | None, trees: Trees, gains: Floats) -> Self:
        """Become the model that these trees make up."""
        self._record_targets(classes, trees.values.shape[1])
        self.n_features_in_, self._trees, self._gains = gains.shape[1], trees, gains
        return self

    def _collect(self, grower: ForestGrower, batches: Iterable[Grown]) -> Self:
        """Become the model that all of these batches make up."""
        store, gains = TreeStore(grower.width), []
        for grown in batches:
            store.add(grown.trees)
            gains.append(grown.gains)
        return self._keep(grower.data.classes, store.finish(), np.concatenate(gains))

    def _average(self, X: Any) -> Floats:
        """Return the mean of the trees: a column for each output or class."""
        X = self._features(X, reset=False)
        sums = np.zeros((len(X), self._trees.values.shape[1]))
        add_predictions(as_grid(X), all_rows(len(X)), self._trees, sums)
        if self._trees.roots.size > 1:
            sums /= self._trees.roots.size
        return as_answers(sums, getattr(self, "classes_", None))

    def _leaves(self, X: Any) -> Ints:
        """Return rows × trees: the number of the leaf that each row reaches."""
        X = self._features(X, reset=False)
        trees = self._trees
        numbered = trees._replace(values=np.arange(len(trees.nodes), dtype=np.float64)[:, None])
        reached = np.zeros((len(X), trees.roots.size))
        add_predictions(as_grid(X), all_rows(len(X)), numbered, reached)
        return reached.astype(np.int64) - trees.roots

    @property
    def feature_importances_(self) -> Floats:
        """Each column's share of the fall in impurity, averaged over the trees."""
        check_is_fitted(self)
        return _shares(_shares(self._gains).sum(axis=0))


class TreeRegressor(Regressor, TreeModel):
    _accepts_many_targets = True

    def predict(self, X: Any) -> Floats:
        """Return the mean target in each row's leaves."""
        means = self._average(X)
        return means[:, 0] if self.n_outputs_ == 1 else means


class TreeClassifier(ProbableClass, TreeModel):
    _criteria = ("gini", "entropy", "log_loss")

    def predict_proba(self, X: Any) -> Floats:
        """Return the share of each class in each row's leaves."""
        return self._average(X)


@dataclass(eq=False, repr=False, kw_only=True)
class DecisionTree(TreeModel):
    criterion: str = "squared_error"
    max_depth: int | None = None
    min_samples_split: float = 2
    min_samples_leaf: float = 1
    min_weight_fraction_leaf: float = 0.0
    max_features: Any = None
    random_state: Any = None
    max_leaf_nodes: int | None = None
    min_impurity_decrease: float = 0.0
    max_bins: int | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the tree. NaN in X is a missing value."""
        grower = self._grower(self._dataset(X, y, sample_weight))
        return self._collect(grower, grower.grow(*self._rows_and_seed(grower.weights), 1))

    def _copies(
        self, classes: Any, trees: Trees, gains: Floats, seeds: Iterable[Any]
    ) -> Iterator[Self]:
        """Yield a copy of this model for each tree."""
        for seed, tree, own in zip(seeds, each_tree(trees), gains, strict=True):
            yield replace(self, random_state=seed)._keep(classes, tree, own[None])

    def apply(self, X: Any) -> Ints:
        """Return the number of the leaf that each row reaches."""
        return self._leaves(X)[:, 0]

    def get_n_leaves(self) -> int:
        """Return the number of leaves."""
        check_is_fitted(self)
        return int(self._trees.sizes.item())

    def get_depth(self) -> int:
        """Return the most splits between the root and a leaf."""
        check_is_fitted(self)
        nodes, depth, level = self._trees.nodes, 0, np.arange(self.get_n_leaves() > 1)
        while len(level):
            children = nodes["children"][level, :MISSING]
            depth, level = depth + 1, children[children > 0]
        return depth


class DecisionTreeRegressor(TreeRegressor, DecisionTree):
    """A regression tree, grown by an exact search for the split that most lowers squared error.

    Parameters
    ----------
    criterion : "squared_error"
    max_depth : the most splits between the root and a leaf, or None for no limit.
    min_samples_split : the fewest rows in a node that is split. A float is a share of all rows.
    min_samples_leaf : the fewest rows in a leaf. A float is a share of all rows.
    min_weight_fraction_leaf : the least share of the total weight in a leaf.
    max_features : the columns tried at each node: a count, a share, "sqrt", "log2" or None for all.
    random_state : seeds the order in which columns are tried, which also breaks ties.
    max_leaf_nodes : the most leaves, or None. With a limit, the best splits are made first.
    min_impurity_decrease : the least that a split must lower the tree's mean impurity.
    max_bins : if set, split only between this many bins of nearly equal counts in each column.
    """


@dataclass(eq=False, repr=False, kw_only=True)
class DecisionTreeClassifier(TreeClassifier, DecisionTree):
    """A classification tree, grown by an exact search for the split that most lowers impurity.

    Parameters
    ----------
    criterion : "gini", or "entropy" (also called "log_loss").
    class_weight : a weight for each label, "balanced" for equal totals, or None.

    The others are those of `DecisionTreeRegressor`.
    """

    criterion: str = "gini"
    class_weight: Any = None

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable class of each row."""
        leaves = self.apply(X)
        shares = self._trees.values
        # The winner is found once for each row or for each leaf, whichever are fewer.
        if len(leaves) < len(shares):
            return self.classes_[as_answers(shares[leaves], self.classes_).argmax(axis=1)]
        return self.classes_[as_answers(shares, self.classes_).argmax(axis=1)][leaves]
