"""Bagging of any model."""

import numbers
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
import sklearn
from sklearn.base import ClassifierMixin
from sklearn.utils import get_tags
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted

from biasvar.engine.bagging import Bagger, BaggingLearner, as_votes
from biasvar.engine.chunks import chunks
from biasvar.engine.copies import random_states
from biasvar.engine.dataset import Dataset
from biasvar.engine.forests import Grown
from biasvar.engine.learner import Learner
from biasvar.engine.refit import respond
from biasvar.engine.routes import find_families
from biasvar.estimators.base import Regressor
from biasvar.estimators.ensemble import Ensemble, ProbableClass, check_count_or_share
from biasvar.estimators.out_of_bag import OutOfBag, check_oob_score
from biasvar.estimators.tree import DecisionTreeClassifier, DecisionTreeRegressor, feature_count
from biasvar.inputs import check_choice, check_finite
from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.rows import RowSets, rows_of
from biasvar.kernels.threads import thread_limit

# Some bags, and a seed for each.
Batches = Iterator[tuple[RowSets, Ints]]


@dataclass(eq=False, repr=False)
class _Bagging(Ensemble):
    _shared_parameters = ("n_estimators",)
    _accepts_sparse = True  # The members judge sparse and missing values.

    estimator: Any = None
    n_estimators: int = 10
    _: KW_ONLY
    max_samples: float | None = None
    max_features: float = 1.0
    bootstrap: bool = True
    bootstrap_features: bool = False
    oob_score: Any = False
    n_jobs: int | None = None
    random_state: Any = None

    def _model(self) -> Any:
        if self.estimator is not None:
            return self.estimator
        is_classifier = isinstance(self, ClassifierMixin)
        return DecisionTreeClassifier() if is_classifier else DecisionTreeRegressor()

    def __sklearn_tags__(self) -> Any:
        tags, member = super().__sklearn_tags__(), get_tags(self._model()).input_tags
        tags.input_tags.sparse, tags.input_tags.allow_nan = member.sparse, member.allow_nan
        return tags

    def _bagger(self, data: Dataset) -> Bagger:
        check_choice("bootstrap", self.bootstrap, [True, False])
        check_choice("bootstrap_features", self.bootstrap_features, [True, False])
        check_oob_score(self.oob_score, leaves_rows_out=self.bootstrap)
        if self.max_samples is not None:
            check_count_or_share("max_samples", self.max_samples)
        check_count_or_share("max_features", self.max_features)
        if feature_count(self.max_features, data.matrix.shape[1]) > data.matrix.shape[1]:
            raise ValueError(f"max_features is more than the {data.matrix.shape[1]} columns of X.")
        model = sklearn.clone(self._model())
        model.set_params(**dict.fromkeys(random_states(model)))
        seen = replace(data, X=data.matrix, weights=None if self.bootstrap else data.weights)
        return Bagger(model, seen, data.row_weights, self.bootstrap, self.max_samples)

    def _draws_columns(self, n_features: int) -> bool:
        return self.bootstrap_features or feature_count(self.max_features, n_features) < n_features

    def _only_splits(self) -> bool:
        model = self._model()
        return isinstance(model, Ensemble) and model._only_splits()

    def _check_matrix(self, data: Dataset) -> None:
        """Leave the rest to the member's learner, which may read only the rows in its bags."""
        check_finite("X", data.matrix, allow_nan=True)

    def _ensemble_learner(
        self, data: Dataset, sizes: list[int], seed: int | None
    ) -> Learner | None:
        bagger = self._bagger(data)
        if self._draws_columns(data.matrix.shape[1]):
            return None
        member = find_families([bagger.model], bagger.data)[0].learner
        return None if member is None else BaggingLearner(bagger, member, sizes, seed)

    def _columns(self, seed: int) -> Ints | None:
        """Return one member's columns, or None if it takes them all."""
        n_features = self.n_features_in_
        if not self._draws_columns(n_features):
            return None
        count, random = (
            feature_count(self.max_features, n_features),
            np.random.default_rng([seed, 1]),
        )
        return random.choice(n_features, count, replace=self.bootstrap_features)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit a copy of the model on each bag.

        With a bootstrap, rows are drawn in proportion to their weights. Without, members get them.
        """
        data = self._dataset(X, y, sample_weight)
        bagger, (rows, seed) = self._bagger(data), self._rows_and_seed(data.row_weights)
        is_count = isinstance(self.max_samples, numbers.Integral)
        if is_count and not self.bootstrap and len(rows.rows) < (self.max_samples or 0):
            raise ValueError(f"max_samples is more than the {len(rows.rows)} rows to draw from.")
        self._record_targets(data.classes)
        self.estimator_, self._response = self._model(), bagger.response
        self._members: list[Any] = []
        self._member_columns: list[Ints | None] = []
        self._forest: Any = None  # Takes the members' place if they are plain trees.
        unseen = OutOfBag(data)
        batches = (
            bagger.draw(rows, seed, part) for part in chunks(self._size(), 24 * data.n_rows, 2)
        )
        is_forest = (
            type(bagger.model) in (DecisionTreeClassifier, DecisionTreeRegressor)
            and getattr(bagger.model, "class_weight", None) is None
            and not self._draws_columns(self.n_features_in_)
        )
        with thread_limit(self.n_jobs):
            (self._fit_trees if is_forest else self._fit_members)(bagger, batches, unseen)
        unseen.report(self)
        return self

    def _fit_members(self, bagger: Bagger, batches: Batches, unseen: OutOfBag) -> None:
        for bags, seeds in batches:
            columns = [self._columns(seed) for seed in seeds]
            jobs = (
                (rows_of(bags, index), seed, columns[index]) for index, seed in enumerate(seeds)
            )
            first = len(self._members)
            self._members += Parallel(self.n_jobs)(delayed(bagger.fit_member)(*job) for job in jobs)
            self._member_columns += columns
            for index in range(len(seeds) if self.oob_score else 0):
                if len(left_out := unseen.rows(rows_of(bags, index))):
                    unseen.add(left_out, self._votes(first + index, bagger.data.matrix[left_out]))

    def _fit_trees(self, bagger: Bagger, batches: Batches, unseen: OutOfBag) -> None:
        """Grow all members on columns that are sorted once, and keep them in one model."""
        model = bagger.model
        model._features(bagger.data.matrix, reset=True)
        grower = model._grower(bagger.data)
        self._seeds: list[int] = []

        def grown_batches() -> Iterator[Grown]:
            for bags, seeds in batches:
                self._seeds += seeds.tolist()
                for grown in grower.grow(bags, seeds, 1):
                    if self.oob_score:
                        own = (rows_of(bags, index) for index in range(len(seeds))[grown.sets])
                        unseen.add_trees(grower.X, grown.trees, own)
                    yield grown

        self._forest = model._collect(grower, grown_batches())
        self._member_columns = [None] * len(self._seeds)

    @property
    def estimators_(self) -> list[Any]:
        """The fitted members."""
        check_is_fitted(self)
        if (forest := self._forest) is None:
            return self._members
        classes = getattr(self, "classes_", None)
        return list(forest._copies(classes, forest._trees, forest._gains, self._seeds))

    @property
    def estimators_features_(self) -> list[Ints]:
        """The columns that each member was given."""
        everything = np.arange(self.n_features_in_)
        return [everything if columns is None else columns for columns in self._member_columns]

    def _votes(self, index: int, X: Any) -> Floats:
        columns, classes = self._member_columns[index], getattr(self, "classes_", None)
        X = X if columns is None else X[:, columns]
        answers = respond(self._members[index], X, self._response, classes)
        return as_votes(answers, self._response, classes)

    def _average(self, X: Any) -> Floats:
        X, total = self._features(X, reset=False), np.zeros(1)
        with thread_limit(self.n_jobs):
            if self._forest is not None:
                return self._forest._average(X)
            for index in range(len(self._members)):
                total = total + self._votes(index, X)
        return total / len(self._members)


class BaggingRegressor(Regressor, _Bagging):
    """The mean of copies of a model, each fitted on its own bag of rows.

    Parameters
    ----------
    estimator : any regressor, or None for a full `DecisionTreeRegressor`.
    n_estimators : the number of copies.
    max_samples : the rows in a bag: a count, a share, or None for as many as there are.
    max_features : the columns that each copy gets: a count or a share.
    bootstrap, bootstrap_features : whether rows, and columns, are drawn with replacement.
    oob_score : whether to score each row's prediction by the copies that did not draw it, which
        sets `oob_prediction_` and `oob_score_`. It may be a function `score(y, predicted)`.
    n_jobs : the most threads for biasvar's trees, or the number of joblib workers for other models.
    random_state : seeds the draws, and replaces every `random_state` in the copies.
    """

    def predict(self, X: Any) -> Floats:
        """Return the mean of the members' predictions."""
        return self._average(X)[:, 0]


class BaggingClassifier(ProbableClass, _Bagging):
    """The mean probabilities of copies of a classifier, each fitted on its own bag of rows.

    The parameters are those of `BaggingRegressor`, but the default model is a full
    `DecisionTreeClassifier`, and `oob_score` sets `oob_decision_function_`.
    """

    def predict_proba(self, X: Any) -> Floats:
        """Return the members' mean probabilities, or their shares of the vote if they give none."""
        return self._average(X)
