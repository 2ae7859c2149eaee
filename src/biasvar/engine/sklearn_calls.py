"""Decides whether a call in scikit-learn's terms has a fast route that gives the same numbers."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import sklearn
from sklearn.base import is_classifier
from sklearn.model_selection import StratifiedKFold, check_cv
from sklearn.pipeline import Pipeline

from biasvar.engine.dataset import Dataset, make_dataset
from biasvar.engine.folds import plain_folds
from biasvar.engine.plans import Plan
from biasvar.engine.resampling import Resampler
from biasvar.engine.routes import may_have_learner, tunes_repeatably
from biasvar.engine.scoring import split_scores
from biasvar.engine.splitters import from_splitter, has_plain_classes, is_repeatable
from biasvar.kernels.arrays import Floats
from biasvar.metrics.registry import Metric, from_scoring

# scikit-learn reports these in its own way, or turns them into `error_score`, so it gets the call.
leave_errors_to_sklearn = contextlib.suppress(ValueError, TypeError, ArithmeticError)


class FastCall(NamedTuple):
    resampler: Resampler
    plan: Plan
    scorings: dict[str, tuple[Metric, float]]  # By result name, each with scikit-learn's sign.

    def unspent(self, cv: Any) -> Any:
        """Return the call's `cv` for scikit-learn to take over. A random one has been drawn."""
        return list(self.plan.pairs()) if hasattr(cv, "split") and not is_repeatable(cv) else cv

    def scores(self, *, with_train: bool = False, weighted: bool = False) -> Floats | None:
        """Return signed scores as `split_scores` shapes them, or None if any fails."""
        metrics, signs = zip(*self.scorings.values(), strict=True)
        with leave_errors_to_sklearn:
            scores = split_scores(
                self.resampler, self.plan, metrics, with_train=with_train, weighted=weighted
            )
            if not math.isnan(scores.max()):
                return scores * np.array(signs)[:, None, None] if min(signs) < 0 else scores
        return None


def _scoring_names(scoring: Any, classify: bool) -> Mapping[str, Any]:
    if isinstance(scoring, Mapping):
        return scoring
    if isinstance(scoring, list | tuple | set) and len(set(scoring)) == len(scoring):
        return {name: name for name in scoring}
    return {"score": ("accuracy" if classify else "r2") if scoring is None else scoring}


def _matches_scorer(metric: Metric, data: Dataset) -> bool:
    """Return whether the metric, on class positions, is what the scorer computes on labels."""
    if data.classes is None or not metric.for_classes:
        return data.classes is None and not metric.for_classes
    if len(data.classes) < 2:  # Most scorers then fail or warn.
        return False
    if metric.name == "roc_auc":
        return len(data.classes) == 2
    if metric.two_classes_only or (metric.name == "brier" and len(data.classes) == 2):
        return len(data.classes) == 2 and data.classes[1] == 1  # The scorer's positive label.
    return True


def reusable_cv(cv: Any) -> Any:
    """Return `cv` in a form that survives being read twice."""
    is_reusable = isinstance(cv, int | None) or hasattr(cv, "split") or not np.iterable(cv)
    return cv if is_reusable else list(cv)


def _plan(cv: Any, data: Dataset) -> Plan:
    """Return the splits of `check_cv`, which would sort the labels again to learn their kind."""
    cv = 5 if cv is None else cv
    if isinstance(cv, int) and cv >= 2 and data.classes is None and data.group_labels is None:
        return plain_folds(data.n_rows, cv, seed=None)
    if isinstance(cv, int) and has_plain_classes(data):
        return from_splitter(StratifiedKFold(cv), data)
    return from_splitter(check_cv(cv, data.y, classifier=data.classes is not None), data)


def fast_call(
    models: Sequence[Any],
    X: Any,
    y: Any,
    *,
    groups: Any,
    cv: Any,
    scoring: Any,
    params: Mapping[str, Any] | None,
    n_jobs: int | None,
) -> FastCall | None:
    """Return the call in the engine's terms, or None if scikit-learn should make it.

    `cv` comes from `reusable_cv`, and `params` are the keywords of `fit`.
    """
    params = dict(params or {})
    weights = None if isinstance(models[0], Pipeline) else params.pop("sample_weight", None)
    if params or y is None or not all(map(may_have_learner, models)):
        return None
    if sklearn.get_config()["enable_metadata_routing"]:
        return None
    with leave_errors_to_sklearn:
        classify = is_classifier(models[0])
        data = make_dataset(X, y, classify=classify, sample_weight=weights, groups=groups)
        scorings = {}
        for name, value in _scoring_names(scoring, classify).items():
            found = from_scoring(value)
            if found is None or not _matches_scorer(found[0], data):
                return None
            scorings[name] = found
        resampler = Resampler(models, data, n_jobs=n_jobs)
        # These are refitted, but so quickly that scikit-learn's loop would double the time. It
        # keeps groups from their inner splits, which the engine would not.
        is_quick = groups is None and all(map(tunes_repeatably, models))
        if scorings and (is_quick or all(family.learner for family in resampler.families)):
            return FastCall(resampler, _plan(cv, data), scorings)
    return None
