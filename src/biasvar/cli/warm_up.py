"""`biasvar compile`: small jobs that between them reach the kernels, and so fill the cache."""

import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import biasvar as bv
from biasvar import metrics
from biasvar.augmenters import Jitter
from biasvar.cli.terminal import Terminal
from biasvar.inputs import check_finite
from biasvar.kernels.cache import cache_folders

_RANDOM = np.random.default_rng(0)
_X = _RANDOM.standard_normal((120, 4))
_WIDE = _RANDOM.standard_normal((120, 300))
_Y = _X[:, 0] + _X[:, 1] ** 2 + _RANDOM.standard_normal(120)
_TWO_CLASSES, _THREE_CLASSES = np.digitize(_Y, [1]), np.digitize(_Y, [0, 2])
_WEIGHTS = _RANDOM.uniform(1, 2, 120)


def _fit_every_way(*models: Any) -> None:
    for model in models:
        tables = [_X, _X.astype(np.float32), np.asfortranarray(_X)]
        if model.__sklearn_tags__().input_tags.sparse:
            tables.append(sparse.csr_array(_X))
        for y in (_TWO_CLASSES, _THREE_CLASSES) if is_classifier(model) else (_Y,):
            for X in tables:
                model.fit(X, y).predict(X)
                for method in ("predict_proba", "decision_function"):
                    if hasattr(model, method):
                        getattr(model, method)(X)
                bv.evaluate(model, X, y, cv=2, sample_weight=_WEIGHTS)
            for X in tables[:2]:
                bv.evaluate(make_pipeline(StandardScaler(), model), X, y, cv=2)


def _least_squares() -> None:
    _fit_every_way(bv.LinearRegression(), bv.Ridge(), bv.RidgeCV())
    bv.LinearRegression().fit(np.vander(_WEIGHTS, 10), _Y)  # Ill-conditioned, so it is refined.
    for X in (_X, _WIDE):
        bv.leverage(X, alpha=1.0)
        bv.evaluate(bv.Ridge(), X, _Y, cv="loo")
        bv.cross_val_score(bv.Ridge(), X, _Y)
        bv.learning_curve(bv.Ridge(), X, _Y)
        bv.bias_variance_decomp(bv.Ridge(), X, _Y, X, _Y, loss="mse", num_rounds=3, random_seed=0)
    bv.Ridge().fit(_X, _WIDE)


def _large_tables() -> None:
    tall = _RANDOM.standard_normal((8000, 300))
    bv.learning_curve(bv.Ridge(), tall[:, :20], tall[:, -1], shuffle=True, random_state=0)
    X, y = tall[:, 1:], tall[:, 0]
    bv.bias_variance_decomp(bv.Ridge(), X, y, X, y, loss="mse", num_rounds=50, random_seed=0)
    for table in (np.asfortranarray(X), np.asfortranarray(X, np.float32)):
        check_finite("X", table)
        bv.SGDRegressor(max_iter=1).fit(table, y)
    counts = sparse.random_array((8000, 5000), density=1e-3, format="csr", rng=0)
    bv.Ridge().fit(counts, y)
    bv.cross_val_score(bv.Ridge(), counts, y)


def _penalised() -> None:
    lasso, logistic = bv.Lasso(0.3), bv.LogisticRegression()
    _fit_every_way(lasso, bv.LassoCV(), logistic, bv.LogisticRegression(l1_ratio=1.0))
    for X in (_X, _WIDE):
        for model, y in ((lasso, _Y), (logistic, _TWO_CLASSES)):
            model.fit(X, y)
            bv.evaluate(model, X, y, cv="alo")


def _descent() -> None:
    _fit_every_way(bv.SGDRegressor(), bv.SGDClassifier())
    bv.learning_rates(bv.SGDRegressor(), _X, _Y)
    bv.descend(np.cosh, np.sinh, 1.0)


def _trees() -> None:
    _fit_every_way(
        bv.DecisionTreeRegressor(),
        bv.DecisionTreeClassifier(),
        bv.RandomForestRegressor(30, oob_score=True),
        bv.RandomForestClassifier(3),
        bv.BaggingRegressor(bv.Ridge()),
        bv.BaggingClassifier(),
        bv.HistGradientBoostingRegressor(max_iter=3),
        bv.HistGradientBoostingClassifier(max_iter=3),
    )
    bv.cross_val_score(bv.DecisionTreeRegressor(), _X[:, :1], _Y)
    bv.RandomForestClassifier(3).fit(_WIDE, _TWO_CLASSES)
    bv.DecisionTreeRegressor().fit(_X, _X)


def _scores() -> None:
    chances = 1 / (1 + np.exp(-_X[:, 0]))
    pairs = {
        "mse mae r2": (_Y, _X[:, 0]),
        "accuracy f1": (_TWO_CLASSES, _TWO_CLASSES[::-1]),
        "log_loss roc_auc average_precision": (_TWO_CLASSES, chances),
    }
    for names, arrays in pairs.items():
        for name in names.split():
            bv.bootstrap(name, *arrays, rounds=100)
    for statistic in ("mean", "variance", "median", np.ptp):
        bv.bootstrap(statistic, _Y, rounds=100)
    bv.sampling_distribution("mean", lambda rng, shape: rng.random(shape), n=3)
    labels = _TWO_CLASSES, _TWO_CLASSES[::-1]
    metrics.r2_score(_Y, _X[:, 0])
    metrics.r2_score(_X, _X)
    metrics.f1_score(*labels)
    metrics.accuracy_score(*np.tile(labels, 10).astype(str))
    metrics.precision_recall_fscore_support(*labels)
    metrics.log_loss(_TWO_CLASSES, np.c_[1 - chances, chances])
    metrics.roc_auc_score(np.tile(_TWO_CLASSES, 10), np.tile(chances, 10))


def _augmenters() -> None:
    bv.Augmented(bv.Ridge(), Jitter()).fit(_X, _Y)


def _diagnoses() -> None:
    for model in (bv.Ridge(), bv.DecisionTreeRegressor()):
        bv.diagnose(model, _X, _Y)
    for y in (_TWO_CLASSES, _THREE_CLASSES):
        bv.diagnose(bv.LogisticRegression(), _X, y)


_JOBS: dict[str, Callable[[], None]] = {
    "least squares": _least_squares,
    "lasso and logistic regression": _penalised,
    "gradient descent": _descent,
    "trees, forests and boosting": _trees,
    "large tables": _large_tables,
    "scores and the bootstrap": _scores,
    "augmenters": _augmenters,
    "diagnoses": _diagnoses,
}


def fill_cache(terminal: Terminal) -> None:
    """Run the jobs, and say where the compiled code went."""
    for name, job in _JOBS.items():
        start = time.perf_counter()
        # How well these throwaway models fit is of no interest.
        with terminal.working(name), warnings.catch_warnings(action="ignore"):
            job()
        terminal.say(f"{name}: {time.perf_counter() - start:.1f} s")
    filled = [folder for folder in cache_folders() if any(folder.glob("*.kernel"))]
    if not filled:
        raise OSError("Nothing could be saved. Set NUMBA_CACHE_DIR to a folder that is writable.")
    terminal.say(f"The compiled code is in {' and '.join(map(str, filled))}")
