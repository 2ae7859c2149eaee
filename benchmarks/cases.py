"""Seeded data that the benchmarks share."""

import functools

import numpy as np


@functools.lru_cache(maxsize=2)
def regression(n, p, correlation=0.0, seed=0):
    """Unit-variance columns with a common correlation, and a linear target with noise of SD 1."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    if correlation:
        X = np.sqrt(1 - correlation) * X + np.sqrt(correlation) * rng.standard_normal((n, 1))
    return X, X @ rng.standard_normal(p) * (2 / np.sqrt(p)) + rng.standard_normal(n)


def classification(n, p, classes=2, correlation=0.0, seed=0):
    """The same columns, with the target cut into classes of equal size."""
    X, y = regression(n, p, correlation, seed)
    return X, np.searchsorted(np.quantile(y, np.arange(1, classes) / classes), y)


def shape_name(n, p):
    return f"{n:,}×{p:,}"


def on_one_and_all_cores(call):
    """Return the two ways to make a call that takes `n_jobs`: as it comes, and in processes."""
    return [functools.partial(call, n_jobs=None), functools.partial(call, n_jobs=-1)]
