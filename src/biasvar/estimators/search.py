"""A grid search that shares work across its grid, and corrects its winner's score."""

import copy
import numbers
import time
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from sklearn import model_selection
from sklearn.metrics import check_scoring
from sklearn.utils import get_tags

from biasvar.engine.copies import variants
from biasvar.engine.selection import disjoint_runs, first_within, scores_of_choice
from biasvar.engine.sklearn_calls import FastCall, fast_call, leave_errors_to_sklearn, reusable_cv
from biasvar.estimators.search_results import Candidate, results_table, split_columns
from biasvar.estimators.simplicity import complexity_ranks
from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.threads import thread_limit

_ONE_STANDARD_ERROR = "1se"


def _simplest_first(ranks: Floats, scores: Floats) -> tuple[Ints, float]:
    """Return the candidates that have scores, simplest first, and the best one's standard error."""
    means = scores.mean(axis=1)
    order = np.lexsort((-means, ranks))
    order = order[np.isfinite(means[order])]
    if scores.shape[1] < 2 or not len(order):
        raise ValueError("refit='1se' needs a candidate with finite scores on at least 2 splits.")
    best = scores[order[means[order].argmax()]]
    return order, float(best.std(ddof=1) / np.sqrt(len(best)))


def _fit_params(params: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in params.items() if name != "groups"}


class GridSearchCV(model_selection.GridSearchCV):
    """scikit-learn's `GridSearchCV`, with the same parameters, splits and numbers.

    Candidates share moments and solution paths where they can. Any other search is run by
    scikit-learn itself. There are two additions:

    `refit="1se"` chooses the simplest candidate whose mean score is within one standard error of
    the best. `corrected_score_` is the winner's score without the optimism of having been chosen.
    """

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Score every candidate, then fit the winner. `params` go to `fit`, except `groups`."""
        cv, refit = reusable_cv(self.cv), self.refit
        self._complexity = None
        if self._is_simplest_wanted():
            self._complexity = complexity_ranks(self._models(), self._candidates())
            refit = self._simplest_good_candidate
        start, call = time.perf_counter(), self._fast_call(X, y, cv, refit, params)
        if call and self._search_fast(call, refit, start):
            if refit:
                self._fit_winner(call.resampler.models[self.best_index_], X, y, params)
        else:
            search = copy.copy(self)
            search.cv, search.refit = call.unspent(cv) if call else cv, refit
            model_selection.GridSearchCV.fit(search, X, y, **params)
            self.__dict__.update(vars(search), cv=self.cv, refit=self.refit)
        if self._complexity is not None:
            self.best_score_ = self.cv_results_["mean_test_score"][self.best_index_]
        self._runs = disjoint_runs(cv, self.n_splits_, X, y, params.get("groups"))
        return self

    @property
    def corrected_score_(self) -> float:
        """The mean score, on each split, of the candidate that the other splits would choose."""
        best_score = self.best_score_
        if not self._runs:
            raise AttributeError(
                "corrected_score_ needs splits whose test rows do not overlap, as in k-fold or "
                "repeated k-fold. For other plans, pass the search to biasvar.evaluate."
            )
        name = self.refit if self.multimetric_ else "score"
        scores, margin = split_columns(self.cv_results_, name), 0.0
        if self._complexity is not None:
            order, margin = _simplest_first(self._complexity, scores)
            scores = scores[order]
        scores = scores[np.isfinite(scores).all(axis=1)]
        each = [scores_of_choice(scores[:, run], margin=margin) for run in self._runs]
        return float(np.minimum(np.concatenate(each).mean(), best_score))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = get_tags(self.estimator).target_tags.multi_output
        return tags

    def _has_many_scorers(self) -> bool:
        return isinstance(self.scoring, list | tuple | set | dict)

    def _is_simplest_wanted(self) -> bool:
        if not (isinstance(self.refit, str) and self.refit == _ONE_STANDARD_ERROR):
            return False
        if self._has_many_scorers() and self.refit not in self.scoring:
            raise ValueError("refit='1se' needs a single scoring, to know which error it is.")
        return not self._has_many_scorers()

    def _candidates(self) -> list[Candidate]:
        return list(model_selection.ParameterGrid(self.param_grid))

    def _models(self) -> list[Any]:
        return variants(self.estimator, self._candidates())

    def _simplest_good_candidate(self, results: dict[str, Any]) -> int:
        assert self._complexity is not None
        scores = split_columns(results)
        order, margin = _simplest_first(self._complexity, scores)
        return int(order[first_within(scores[order].mean(axis=1), margin)])

    def _has_plain_settings(self, refit: Any) -> bool:
        """Return whether there is nothing for scikit-learn to refuse, print or call back."""
        is_named = isinstance(refit, str) and (
            not self._has_many_scorers() or refit in self.scoring
        )
        is_flag = refit is False or (refit is True and not self._has_many_scorers())
        return (
            (is_named or is_flag or callable(refit))
            and self.verbose == 0
            and isinstance(self.return_train_score, bool)
            and (isinstance(self.error_score, numbers.Real) or self.error_score == "raise")
            and not isinstance(self.scoring, set)
            and not any("callbacks" in name for name in vars(self))
        )

    def _fast_call(
        self, X: Any, y: Any, cv: Any, refit: Any, params: dict[str, Any]
    ) -> FastCall | None:
        with leave_errors_to_sklearn:
            if self._has_plain_settings(refit) and (models := self._models()):
                options = {"groups": params.get("groups"), "cv": cv, "scoring": self.scoring}
                options |= {"params": _fit_params(params), "n_jobs": self.n_jobs}
                return fast_call(models, X, y, **options)
        return None

    def _search_fast(self, call: FastCall, refit: Any, start: float) -> bool:
        """Score the candidates and choose one, and return whether every score was defined."""
        scores = call.scores(with_train=self.return_train_score, weighted=True)
        if scores is None or not np.isfinite(scores).all():
            return False
        names, candidates = list(call.scorings), self._candidates()
        self.cv_results_ = results_table(candidates, names, scores, time.perf_counter() - start)
        self.n_splits_, self.multimetric_ = call.plan.n_splits, self._has_many_scorers()
        self.scorer_ = self._scorers(names)
        if refit or not self.multimetric_:
            self._choose(refit)
        return True

    def _scorers(self, names: Sequence[str]) -> Any:
        if not self.multimetric_:
            return check_scoring(self.estimator, self.scoring)
        scorings = self.scoring.values() if isinstance(self.scoring, dict) else names
        return {
            name: check_scoring(self.estimator, scoring)
            for name, scoring in zip(names, scorings, strict=True)
        }

    def _choose(self, refit: bool | str | Callable[[dict[str, Any]], int]) -> None:
        results = self.cv_results_
        if callable(refit):
            self.best_index_ = refit(results)
            if not isinstance(self.best_index_, numbers.Integral):
                raise TypeError(f"refit returned {self.best_index_!r}, which is not an integer.")
            if not 0 <= self.best_index_ < len(results["params"]):
                raise IndexError(f"refit returned {self.best_index_}, which is out of range.")
        else:
            name = refit if self.multimetric_ else "score"
            self.best_index_ = results[f"rank_test_{name}"].argmin()
            self.best_score_ = results[f"mean_test_{name}"][self.best_index_]
        self.best_params_ = results["params"][self.best_index_]

    def _fit_winner(self, model: Any, X: Any, y: Any, params: dict[str, Any]) -> None:
        start = time.perf_counter()
        with thread_limit(self.n_jobs):
            self.best_estimator_ = model.fit(X, y, **_fit_params(params))
        self.refit_time_ = time.perf_counter() - start
        if hasattr(model, "feature_names_in_"):
            self.feature_names_in_ = model.feature_names_in_
