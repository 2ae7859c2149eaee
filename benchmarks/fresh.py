"""Draws cases that nothing was tuned to: a shape, a kind of column, a container and a splitter."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse
from sklearn import ensemble, linear_model, model_selection, tree
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import biasvar as bv
from benchmarks.cases import shape_name

ROWS, COLUMNS = (50, 2_000_000), (1, 5_000)
# Shapes are drawn again until scikit-learn should need no longer than this.
PEER_SECONDS = 1.0
# A large case should take it between these times, or else hold half of the most cells.
LARGE_SECONDS, MOST_CELLS = (2.0, 6.0), 3e7


def _tree_seconds(n, p):
    return 1e-3 + n * np.log2(n) * p * 1.5e-8


class Family(NamedTuple):
    name: str  # With "*" for Regressor or Classifier.
    module: object
    settings: dict
    grid: dict
    seconds: Callable  # A guess at scikit-learn's time for one fit of n × p.
    takes: str = ""  # "sparse", and "targets" for many of them.
    is_random: bool = False


_ALPHAS = {"alpha": [0.01, 0.1, 1.0]}
_SGD = {"max_iter": 5, "tol": None, "random_state": 0, "learning_rate": "invscaling", "eta0": 1e-4}
FAMILIES = [
    Family(
        "Ridge",
        linear_model,
        {},
        _ALPHAS,
        lambda n, p: n * (5e-8 + p * (1e-8 + min(n, p) * 3e-11)),
        "sparse targets",
    ),
    Family(
        "LinearRegression",
        linear_model,
        {},
        {"fit_intercept": [True, False]},
        lambda n, p: n * (5e-8 + p * (3e-8 + min(n, p) * 2e-10)),
        "targets",
    ),
    Family(
        "Lasso",
        linear_model,
        {"alpha": 0.05},
        _ALPHAS,
        lambda n, p: n * (p + 2) * 6e-8,
        "sparse targets",
    ),
    Family(
        "LogisticRegression",
        linear_model,
        {"max_iter": 1000},
        {"C": [0.01, 0.1, 1.0]},
        lambda n, p: 5e-3 + n * (p + 20) * 8e-8,
        "sparse",
    ),
    Family(
        "SGD*",
        linear_model,
        _SGD,
        {"alpha": [1e-5, 1e-4, 1e-3]},
        lambda n, p: n * (p + 30) * 4e-8,
        "sparse",
        True,
    ),
    Family(
        "DecisionTree*",
        tree,
        {"random_state": 0},
        {"max_depth": [2, 5, None]},
        _tree_seconds,
        "",
        True,
    ),
    Family(
        "RandomForest*",
        ensemble,
        {"n_estimators": 20, "random_state": 0},
        {"n_estimators": [5, 10, 20]},
        lambda n, p: 12 * _tree_seconds(n, p),
        "",
        True,
    ),
    Family(
        "Bagging*",
        ensemble,
        {"random_state": 0},
        {"n_estimators": [3, 6, 10]},
        lambda n, p: 7 * _tree_seconds(n, p),
        "",
        True,
    ),
    Family(
        "HistGradientBoosting*",
        ensemble,
        {"max_iter": 20, "early_stopping": False},
        {"max_iter": [5, 10, 20]},
        lambda n, p: 0.02 + p * 1e-3 + n * (p + 10) * 8e-8,
        "",
        True,
    ),
]

CONTAINERS = {
    "": np.asarray,
    "pandas": pd.DataFrame,
    "Polars": lambda X: pl.DataFrame(X, orient="row"),
    "float32": lambda X: X.astype(np.float32),
    "Fortran order": np.asfortranarray,
    "CSR": sparse.csr_array,
}
SPLITTERS = {
    "5-fold": model_selection.KFold(5),
    "shuffled": model_selection.KFold(5, shuffle=True, random_state=0),
    "grouped": model_selection.GroupKFold(5),
    "repeated": model_selection.RepeatedKFold(n_splits=3, n_repeats=2, random_state=0),
    "time series": model_selection.TimeSeriesSplit(4),
}


def log_uniform(random, low, high):
    return round(np.exp(random.uniform(np.log(low), np.log(high))))


def draw_columns(random, n, p, kind):
    X = random.standard_normal((n, p))
    if kind == "correlated":
        return 0.4 * X + 0.9 * random.standard_normal((n, 1))
    if kind == "one-hot":
        for start in range(1, p, 8):
            width = min(8, p - start)
            X[:, start : start + width] = np.eye(width)[random.integers(width, size=n)]
    if kind == "rank-deficient":
        X[:, -1] = X[:, 0] - X[:, p // 2 - 1] * (p > 3)
    if kind == "sparse":
        X *= random.random((n, p)) < max(0.02, 3 / p)
    return X


@dataclass
class Case:
    family: Family
    X: object
    y: np.ndarray
    is_classes: bool
    weights: dict  # The keywords of `fit`.
    splitter: str
    is_scaled: bool
    words: list = field(default_factory=list)

    @property
    def name(self):
        return self.family.name.replace("*", "Classifier" if self.is_classes else "Regressor")

    @property
    def splitting(self):
        groups = np.arange(len(self.y)) % 17 if self.splitter == "grouped" else None
        # What `cv=5` means for a classifier.
        is_stratified = self.is_classes and self.splitter == "5-fold"
        cv = model_selection.StratifiedKFold(5) if is_stratified else SPLITTERS[self.splitter]
        return {"cv": cv, "groups": groups}

    @property
    def grid(self):
        prefix = f"{self.name.lower()}__" * self.is_scaled
        return {prefix + name: values for name, values in self.family.grid.items()}

    def _finish(self, model):
        return make_pipeline(StandardScaler(), model) if self.is_scaled else model

    def ours(self):
        return self._finish(getattr(bv, self.name)(**self.family.settings))

    def peers(self):
        """Return each peer's model, at its best."""
        import sklearnex.ensemble
        import sklearnex.linear_model

        settings = dict(self.family.settings)
        if self.family.name == "RandomForest*":
            settings["n_jobs"] = -1
        models = {"scikit-learn": getattr(self.family.module, self.name)(**settings)}
        # With more columns than training rows, its least squares is not the least-norm one.
        is_other_answer = self.name == "LinearRegression" and 6 * self.X.shape[1] > len(self.y)
        for module in (sklearnex.linear_model, sklearnex.ensemble):
            if hasattr(module, self.name) and not is_other_answer:
                models["scikit-learn-intelex"] = getattr(module, self.name)(**settings)
        if self.family.name == "HistGradientBoosting*" and not self.is_scaled:
            kind = lightgbm.LGBMClassifier if self.is_classes else lightgbm.LGBMRegressor
            models["LightGBM"] = kind(n_estimators=settings["max_iter"], verbose=-1)
        return {name: self._finish(model) for name, model in models.items()}


def draw_shape(random, family, n_fits, outputs, is_large):
    while True:
        n, p = log_uniform(random, *ROWS), log_uniform(random, *COLUMNS)
        seconds = n_fits * family.seconds(n, p) * outputs**0.5
        if is_large:
            is_long = seconds >= LARGE_SECONDS[0] or n * p > MOST_CELLS / 2
            is_wanted = is_long and seconds <= LARGE_SECONDS[1]
        else:
            is_wanted = seconds <= PEER_SECONDS + n_fits * family.seconds(ROWS[0], 1) * outputs
        if is_wanted and n * p < MOST_CELLS:
            return n, p


def draw_case(random, family, n_fits, splitters, is_large=False):
    """Return a case for a job that makes this many fits, with one of these splitters."""
    is_classes = family.name == "LogisticRegression" or (
        "*" in family.name and random.random() < 0.5
    )
    outputs = int(random.choice([1, 1, 5])) if is_classes or "targets" in family.takes else 1
    n, p = draw_shape(random, family, n_fits, outputs, is_large)
    container = random.choice(
        [name for name in CONTAINERS if name != "CSR" or "sparse" in family.takes]
    )
    kinds = ["", "correlated", "one-hot", "rank-deficient"][: 4 if p > 2 else 1]
    kind = "sparse" if container == "CSR" else random.choice(kinds)
    X = draw_columns(random, n, p, kind)
    signal = X[:, :10] @ random.standard_normal((min(p, 10), outputs)) + np.abs(X[:, :1])
    y = signal / signal.std(axis=0).clip(1e-9) + 0.5 * random.standard_normal((n, outputs))
    if is_classes:
        y = y[:, 0].argsort().argsort() * max(outputs, 2) // n
    is_scaled = container != "CSR" and random.random() < 0.25
    is_weighted = not is_scaled and random.random() < 0.25
    splitter = random.choice(splitters) if splitters else ""
    words = [
        shape_name(n, p),
        kind,
        container,
        splitter,
        "weights" * is_weighted,
        "pipeline" * is_scaled,
    ]
    words.append(f"{outputs} {'classes' if is_classes else 'targets'}" * (outputs > 1))
    weights = {"sample_weight": random.uniform(0.5, 2, n)} if is_weighted else {}
    y = y[:, 0] if y.shape[1:] == (1,) else y
    return Case(
        family,
        CONTAINERS[container](X),
        y,
        is_classes,
        weights,
        splitter,
        is_scaled,
        list(filter(None, words)),
    )
