"""Real data with a known variance: diamonds has enough rows for many disjoint training sets."""

import numpy as np
import pandas as pd
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import biasvar as bv
from benchmarks.verdicts.problems import models
from benchmarks.verdicts.truth import fitted, generator

_ROWS, _TEST_ROWS, _TRAINING_SETS, _DATA_SETS = 500, 2000, 60, 6


def read_diamonds(folder):
    """Return the table without its price, the same with 0/1 columns for text, and the price."""
    frame = pd.read_csv(folder / "diamonds.csv")
    price = frame.pop("price").to_numpy(float)
    return frame, pd.get_dummies(frame, dtype=float).to_numpy(), price


def _is_plausible(frame):
    """Some stones have a size of 0, or one that disagrees with their other sizes."""
    depth_error = 200 * frame["z"] / (frame["x"] + frame["y"]) - frame["depth"]
    return ((frame["x"] / frame["y"]).between(0.9, 1.1) & (depth_error.abs() < 5)).to_numpy()


def variance_ratios(folder, *, cleaned):
    """Return each model's mean estimated variance over the true one, for log price."""
    frame, X, price = read_diamonds(folder)
    if cleaned:
        X, price = X[_is_plausible(frame)], price[_is_plausible(frame)]
    rng, y, ratios = generator("diamonds"), np.log(price), {}
    test, rest = np.split(rng.permutation(len(y)), [_TEST_ROWS])
    parts = rest[: _ROWS * _TRAINING_SETS].reshape(_TRAINING_SETS, _ROWS)
    for name, model in models(classify=False).items():
        if name.startswith(("linear", "neighbours")):
            model = make_pipeline(StandardScaler(), model)
        trained = (fitted(model, X[rows], y[rows], rng) for rows in parts[:, : _ROWS * 4 // 5])
        truth = np.var([fit.predict(X[test]) for fit in trained], axis=0, ddof=1).mean()
        found = [bv.decompose(model, X[r], y[r], cv=5).variance for r in parts[:_DATA_SETS]]
        ratios[name] = float(np.mean(found) / truth)
    return ratios
