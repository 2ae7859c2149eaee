"""Random forests."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

from sklearn.utils.validation import check_is_fitted

from biasvar.engine.forests import ForestSettings, Grown
from biasvar.estimators.ensemble import check_count_or_share
from biasvar.estimators.out_of_bag import OutOfBag, check_oob_score
from biasvar.estimators.tree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    TreeClassifier,
    TreeModel,
    TreeRegressor,
)
from biasvar.inputs import check_choice
from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.threads import thread_limit


@dataclass(eq=False, repr=False)
class _Forest(TreeModel):
    _shared_parameters = ("n_estimators",)

    n_estimators: int = 100
    _: KW_ONLY
    criterion: str = "squared_error"
    max_depth: int | None = None
    min_samples_split: float = 2
    min_samples_leaf: float = 1
    min_weight_fraction_leaf: float = 0.0
    max_features: Any = 1.0
    max_leaf_nodes: int | None = None
    min_impurity_decrease: float = 0.0
    bootstrap: bool = True
    oob_score: Any = False
    n_jobs: int | None = None
    random_state: Any = None
    max_samples: float | None = None
    max_bins: int | None = None

    def _settings(self, n_features: int) -> ForestSettings:
        check_choice("bootstrap", self.bootstrap, [True, False])
        check_oob_score(self.oob_score, leaves_rows_out=self.bootstrap)
        if self.max_samples is not None:
            check_count_or_share("max_samples", self.max_samples)
            if not self.bootstrap:
                raise ValueError("max_samples needs bootstrap=True.")
        settings = super()._settings(n_features)
        return settings._replace(bootstrap=self.bootstrap, max_samples=self.max_samples)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the trees. With a bootstrap, rows are drawn in proportion to their weights."""
        data = self._dataset(X, y, sample_weight)
        grower, unseen = self._grower(data), OutOfBag(data)
        rows, seed = self._rows_and_seed(grower.weights)

        def batches() -> Iterator[Grown]:
            for grown in grower.grow(rows, seed, self._size()):
                if self.oob_score:
                    bags = (rows.rows[draws > 0] for draws in grown.draws[0])
                    unseen.add_trees(grower.X, grown.trees, bags)
                yield grown

        with thread_limit(self.n_jobs):
            self._collect(grower, batches())
        unseen.report(self)
        return self

    def _average(self, X: Any) -> Floats:
        with thread_limit(self.n_jobs):
            return super()._average(X)

    def apply(self, X: Any) -> Ints:
        """Return rows × trees: the number of the leaf that each row reaches."""
        with thread_limit(self.n_jobs):
            return self._leaves(X)

    @property
    def estimators_(self) -> list[Any]:
        """The fitted trees."""
        check_is_fitted(self)
        classes = getattr(self, "classes_", None)
        kind = DecisionTreeRegressor if classes is None else DecisionTreeClassifier
        own = {name: getattr(self, name) for name in kind().get_params()}
        seeds = [self.random_state] * len(self._gains)
        return list(kind(**own)._copies(classes, self._trees, self._gains, seeds))


class RandomForestRegressor(TreeRegressor, _Forest):
    """The mean of regression trees, each grown on its own bootstrap sample.

    Parameters
    ----------
    n_estimators : the number of trees.
    bootstrap : whether each tree draws its rows with replacement, or takes them all.
    max_samples : the draws for each tree: a count, a share, or None for as many as rows.
    oob_score : whether to score each row's prediction by the trees that did not draw it, which
        sets `oob_prediction_` and `oob_score_`. It may be a function `score(y, predicted)`.
    n_jobs : the most threads. None means all.
    random_state : seeds the draws and the order in which columns are tried.

    The others are those of `DecisionTreeRegressor`.
    """


@dataclass(eq=False, repr=False, kw_only=True)
class RandomForestClassifier(TreeClassifier, _Forest):
    """The mean probabilities of classification trees, each grown on its own bootstrap sample.

    The parameters are those of `RandomForestRegressor` and `DecisionTreeClassifier`, but
    `max_features` is "sqrt" by default, and `oob_score` sets `oob_decision_function_`.
    """

    criterion: str = "gini"
    max_features: Any = "sqrt"
    class_weight: Any = None
