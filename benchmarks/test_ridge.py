"""Least squares and ridge through the drop-ins."""

import functools
import time
import timeit

import mlxtend.evaluate
import numpy as np
import pytest
from cvmatrix.cvmatrix import CVMatrix
from scipy import sparse
from sklearn import linear_model, model_selection
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import biasvar as bv
from benchmarks.cases import on_one_and_all_cores, regression, shape_name
from benchmarks.conftest import SETTLE_SECONDS
from benchmarks.fresh import log_uniform
from biasvar.kernels.scatter import total_moments
from biasvar.kernels.table import NO_WEIGHTS, as_table
from biasvar.kernels.threads import thread_limit

SMALL, TALL, BROAD = (500, 10), (100_000, 50), (20_000, 400)
shapes = pytest.mark.parametrize("shape", [SMALL, TALL, BROAD], ids=lambda s: f"{s[0]}x{s[1]}")
scalers = pytest.mark.parametrize("scaled", [False, True], ids=["alone", "scaled"])


def ridge(scaled, module=linear_model):
    return make_pipeline(StandardScaler(), module.Ridge()) if scaled else module.Ridge()


def case_name(shape, scaled):
    return shape_name(*shape) + ", behind a scaler" * scaled


def cvmatrix_scores(X, y, scaled):
    matrices = CVMatrix(True, True, scaled, False, ddof=0, copy=False)
    matrices.fit(X, y)
    scores = []
    for test in np.array_split(np.arange(len(X)), 10):
        (XTX, XTy), (centre, scale, level, _) = matrices.training_XTX_XTY(test)
        coef = np.linalg.solve(XTX + np.eye(len(XTX)), XTy)[:, 0] / (scale[0] if scaled else 1)
        rows = slice(test[0], test[-1] + 1)
        residuals = y[rows] - (X[rows] @ coef + (level - centre @ coef).item())
        scores.append(1 - np.mean(residuals**2) / y[rows].var())
    return scores


@scalers
@pytest.mark.parametrize("module", [linear_model, bv], ids=["theirs", "ours"])
@shapes
def test_cross_val_score(race, shape, module, scaled):
    X, y = regression(*shape)
    model = ridge(scaled, module)
    peers = {
        "scikit-learn": on_one_and_all_cores(
            functools.partial(model_selection.cross_val_score, ridge(scaled), X, y, cv=10)
        ),
        "cvmatrix": lambda: cvmatrix_scores(X, y, scaled),
    }
    targets = {"scikit-learn": 20, "cvmatrix": 2}
    job = f"10-fold `cross_val_score`, {'our' if module is bv else 'their'} `Ridge`"
    race(
        job,
        case_name(shape, scaled),
        lambda: bv.cross_val_score(model, X, y, cv=10),
        peers,
        targets,
    )


@pytest.mark.parametrize(("count", "target"), [(50, 20), (1, 2)])
@shapes
def test_ridge_cv(race, shape, count, target):
    X, y = regression(*shape)

    def fit(module):
        model = module.RidgeCV(np.geomspace(1, 1e4, count)).fit(X, y)
        return [model.alpha_, model.best_score_, *model.coef_]

    race(
        f"`RidgeCV`, leave-one-out, {count} {'penalty' if count == 1 else 'penalties'}",
        shape_name(*shape),
        lambda: fit(bv),
        {"scikit-learn": lambda: fit(linear_model)},
        {"scikit-learn": 1 if shape == SMALL else target},
    )


@scalers
@shapes
def test_learning_curve(race, shape, scaled):
    X, y = regression(*shape)
    model, sizes = ridge(scaled), np.linspace(0.1, 1, 10)

    def curve(module, n_jobs=None):
        return module.learning_curve(model, X, y, train_sizes=sizes, cv=5, n_jobs=n_jobs)[1:]

    peers = {"scikit-learn": on_one_and_all_cores(functools.partial(curve, model_selection))}
    job = "`learning_curve`, 10 sizes × 5 folds"
    race(job, case_name(shape, scaled), lambda: curve(bv), peers, {"scikit-learn": 20})


@scalers
@shapes
def test_bias_variance_decomp(race, shape, scaled):
    X, y = regression(*shape)
    data = model_selection.train_test_split(X, y, test_size=0.2, shuffle=False)

    def terms(module):
        decompose = functools.partial(module.bias_variance_decomp, loss="mse", random_seed=0)
        return decompose(ridge(scaled), data[0], data[2], data[1], data[3], num_rounds=200)

    peers = {"mlxtend": lambda: terms(mlxtend.evaluate)}
    job = "`bias_variance_decomp`, ridge, 200 rounds"
    race(job, case_name(shape, scaled), lambda: terms(bv), peers, {"mlxtend": 10})


def close_numbers(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-7, atol=1e-7)


def test_cross_val_score_on_a_drawn_shape(race, random):
    p = log_uniform(random, 2, 300)
    X, y = regression(log_uniform(random, 20 * p + 200, 5e6 / p), p)
    race(
        "10-fold `cross_val_score`, our `Ridge`",
        shape_name(*X.shape) + ", drawn",
        lambda: bv.cross_val_score(bv.Ridge(), X, y, cv=10),
        {"cvmatrix": lambda: cvmatrix_scores(X, y, False)},
        {"cvmatrix": 2},
    )


def table(n, p, kind, n_targets=1):
    random = np.random.default_rng(0)
    if kind == "CSR":
        X = sparse.random_array((n, p), density=10 / p, rng=0, format="csr")
    elif kind == "one-hot":
        X = np.hstack([np.eye(10)[random.integers(10, size=n)] for _ in range(p // 10)])
    else:
        X = random.standard_normal((n, p))
    if kind == "nearly singular":
        X[:, -1] = X[:, 0] + 1e-5 * X[:, -1]
    y = X @ random.standard_normal((p, n_targets)) + random.standard_normal((n, n_targets))
    words = [shape_name(n, p), kind, f"{n_targets:,} targets" * (n_targets > 1)]
    return X, y.squeeze(), ", ".join(filter(None, words))


def their_model(name, X):
    """On sparse input scikit-learn's `Ridge` stops at four digits, unless it is told otherwise."""
    is_iterative = name == "Ridge" and sparse.issparse(X)
    return getattr(linear_model, name)(**({"tol": 1e-10} if is_iterative else {}))


@pytest.mark.parametrize(
    ("name", "case"),
    [
        ("Ridge", (1000, 50, "", 4000)),
        ("Ridge", (300, 5000, "")),
        ("Ridge", (2000, 1500, "")),
        ("Ridge", (100_000, 20_000, "CSR")),
        ("LinearRegression", (20_000, 100, "one-hot")),
        ("LinearRegression", (1000, 1000, "")),
        ("RidgeCV", (1000, 1000, "")),
        ("RidgeCV", (812, 189, "CSR")),
    ],
    ids=str,
)
def test_fit(race, name, case):
    X, y, words = table(*case)
    race(
        f"`{name}.fit`",
        words,
        lambda: getattr(bv, name)().fit(X, y).coef_,
        {"scikit-learn": lambda: their_model(name, X).fit(X, y).coef_},
        {"scikit-learn": 1},
        close_numbers,
    )


@pytest.mark.parametrize(
    ("name", "case"),
    [
        ("Ridge", (20_000, 10_000, "CSR")),
        ("Ridge", (1000, 50, "", 1000)),
        ("LinearRegression", (600, 550, "")),
        ("LinearRegression", (30_000, 60, "nearly singular")),
    ],
    ids=str,
)
def test_folds_of_awkward_tables(race, name, case):
    X, y, words = table(*case)
    theirs = functools.partial(model_selection.cross_val_score, their_model(name, X), X, y)
    race(
        f"5-fold `cross_val_score`, our `{name}`",
        words,
        lambda: bv.cross_val_score(getattr(bv, name)(), X, y),
        {"scikit-learn": on_one_and_all_cores(theirs)},
        {"scikit-learn": 2},
        close_numbers,
    )


def best_seconds(call):
    time.sleep(SETTLE_SECONDS)
    return min(timeit.repeat(call, number=1, repeat=8))


@pytest.mark.parametrize("shape", [TALL, BROAD], ids=lambda s: f"{s[0]}x{s[1]}")
@pytest.mark.parametrize("against", ["BLAS", "one core"])
def test_moment_kernel_limits(figure, shape, against):
    X, y = regression(*shape)
    square = np.random.default_rng(0).random((1200, 1200))

    def moments():
        return total_moments(as_table(X), y[:, None], NO_WEIGHTS)

    def share_of_blas():
        ours = len(X) * (shape[1] + 1) * (shape[1] + 2) / best_seconds(moments)
        return 100 * ours / (2 * len(square) ** 3 / best_seconds(lambda: square @ square))

    def gain():
        with thread_limit(1):
            alone = best_seconds(moments)
        return alone / best_seconds(moments)

    if against == "BLAS":
        unit = "% of a large matrix product's rate"
        figure("Moment kernel, all cores", shape_name(*shape), share_of_blas, unit)
    else:
        figure("Moment kernel, gain over one core", shape_name(*shape), gain, "times")
