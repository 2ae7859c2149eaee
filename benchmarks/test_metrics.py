"""The metrics beside scikit-learn's, and the bootstrap beside SciPy's and rapidstats'."""

import numpy as np
import pytest
import rapidstats
import scipy.stats
import sklearn.linear_model
import sklearn.metrics

import biasvar as bv
from benchmarks.cases import regression, shape_name

MILLION = 1_000_000


def predictions(n, kind):
    rng = np.random.default_rng(0)
    truth = rng.integers(0, 10 if kind == "10 classes" else 2, n)
    scores = rng.standard_normal(n) + truth
    words = np.array(["no", "yes"])
    return {
        "labels": lambda: (truth, (scores > 0.5).astype(np.int64)),
        "10 classes": lambda: (truth, scores.round().clip(0, 9).astype(np.int64)),
        "words": lambda: (words[truth], words[(scores > 0.5).astype(int)]),
        "scores": lambda: (truth, 1 / (1 + np.exp(-scores))),
        "values": lambda: (scores, scores + rng.standard_normal(n)),
    }[kind]()


@pytest.mark.parametrize(
    ("name", "n", "kind", "options", "target"),
    [
        ("f1_score", MILLION, "labels", {}, 20),
        ("f1_score", 100, "labels", {}, 20),
        ("f1_score", MILLION, "10 classes", {"average": "macro"}, 2),
        ("f1_score", 100_000, "words", {"pos_label": "yes"}, 2),
        ("confusion_matrix", MILLION, "10 classes", {}, 2),
        ("roc_auc_score", MILLION, "scores", {}, 5),
        ("roc_auc_score", 100, "scores", {}, 2),
        ("average_precision_score", MILLION, "scores", {}, 2),
        ("precision_recall_curve", MILLION, "scores", {}, 2),
        ("log_loss", MILLION, "scores", {}, 2),
        ("mean_squared_error", MILLION, "values", {}, 2),
        ("mean_squared_error", 100, "values", {}, 2),
        ("r2_score", MILLION, "values", {}, 2),
    ],
)
def test_metric(race, name, n, kind, options, target):
    arrays = predictions(n, kind)

    def same(ours, theirs):
        ours, theirs = (np.hstack(a) if isinstance(a, tuple) else a for a in (ours, theirs))
        np.testing.assert_allclose(ours, theirs, rtol=1e-9)

    ours, theirs = getattr(bv.metrics, name), getattr(sklearn.metrics, name)
    peers = {"scikit-learn": lambda: theirs(*arrays, **options)}
    race(
        name,
        f"{n:,} rows, {kind}",
        lambda: ours(*arrays, **options),
        peers,
        {"scikit-learn": target},
        same,
    )


def close_ends(ours, theirs):
    """Different draws agree only to within their Monte Carlo error."""
    np.testing.assert_allclose(ours.interval, theirs, rtol=0, atol=0.4 * ours.standard_error)


def test_bootstrap_of_auc(race):
    truth, scores = predictions(10_000, "scores")
    peer = rapidstats.Bootstrap(iterations=1000, method="percentile", seed=0)
    race(
        "bootstrap",
        "ROC AUC, 10,000 rows × 1,000 rounds",
        lambda: bv.bootstrap("roc_auc", truth, scores, rounds=1000),
        {"rapidstats": lambda: peer.roc_auc(truth, scores)[::2]},
        {"rapidstats": 4},
        close_ends,
    )


@pytest.mark.parametrize(
    ("name", "function", "rounds", "target"),
    [("variance", np.var, 10_000, 8), ("median", np.median, 2000, 2)],
)
def test_bootstrap_of_one_vector(race, name, function, rounds, target):
    values = predictions(10_000, "values")[0]
    # SciPy is fastest with percentile intervals and batches that fit the cache. Ours are BCa.
    options = {"n_resamples": rounds, "method": "percentile", "batch": 20, "rng": 0}
    race(
        "bootstrap",
        f"{name}, 10,000 rows × {rounds:,} rounds",
        lambda: bv.bootstrap(name, values, rounds=rounds),
        {
            "SciPy": lambda: (
                scipy.stats.bootstrap((values,), function, **options).confidence_interval
            )
        },
        {"SciPy": target},
        close_ends,
    )


def test_bootstrap_of_coefficients(race):
    X, y = regression(1000, 10)

    def refits():
        draws = np.random.default_rng(0).integers(len(y), size=(1000, len(y)))
        fits = [sklearn.linear_model.Ridge().fit(X[rows], y[rows]) for rows in draws]
        return np.std([[fit.intercept_, *fit.coef_] for fit in fits], axis=0)

    race(
        "bootstrap",
        f"ridge coefficients, {shape_name(*X.shape)}, 1,000 rounds",
        lambda: bv.bootstrap(bv.Ridge(), X, y, rounds=1000).standard_error,
        {"scikit-learn": refits},
        {"scikit-learn": 2},
        lambda ours, theirs: np.testing.assert_allclose(ours, theirs, rtol=0.12),
    )
