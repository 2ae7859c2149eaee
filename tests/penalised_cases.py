"""Data and calls that the tests of the lasso and of logistic regression share."""

import numpy as np
from sklearn.base import is_classifier
from sklearn.model_selection import KFold, LeaveOneOut

from biasvar.engine.cv_argument import make_plan
from biasvar.engine.dataset import make_dataset
from biasvar.engine.resampling import Resampler


def regression(n, p, seed=0, correlation=0.5):
    rng = np.random.default_rng(seed)
    X = np.sqrt(1 - correlation) * rng.normal(size=(n, p))
    X += np.sqrt(correlation) * rng.normal(size=(n, 1))
    return X, X[:, :5] @ rng.normal(size=min(p, 5)) + rng.normal(size=n)


def classification(n, p, classes=2, seed=0):
    X, y = regression(n, p, seed)
    return X, np.searchsorted(np.quantile(y, np.arange(1, classes) / classes), y)


def pairs_of(kind, n):
    rng, rows = np.random.default_rng(1), np.arange(n)
    if kind == "bootstrap":
        return [(rng.integers(n, size=n), rows[:7]) for _ in range(4)]
    if kind == "subsets":
        return [(rng.permutation(n - 9)[:size], rows[-9:]) for size in (n // 3, n // 2, n - 9)]
    splitter = LeaveOneOut() if kind == "loo" else KFold(4, shuffle=True, random_state=0)
    return list(splitter.split(rows))


def resampled(models, X, y, cv, weights=None, n_jobs=None):
    """Return the engine's models × test rows × columns, and the routes that it took."""
    classify = is_classifier(models[0])
    data = make_dataset(X, y, classify=classify, sample_weight=weights)
    response = "proba" if classify else "predict"
    outcomes = list(
        Resampler(models, data, n_jobs=n_jobs).outcomes(make_plan(cv, data), [response])
    )
    values = np.concatenate([outcome.predictions[response] for outcome in outcomes], axis=1)
    return values, {outcome.route for outcome in outcomes}
