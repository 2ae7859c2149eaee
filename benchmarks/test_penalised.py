"""Logistic regression and the lasso, at an equal or better objective."""

import time
from functools import partial

import numpy as np
import pytest
from scipy import sparse
from sklearn import datasets, linear_model, model_selection

import biasvar as bv
from benchmarks.cases import classification, on_one_and_all_cores, regression, shape_name
from tests.oracles.penalised import lasso_objective, logistic_objective

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def case_name(n, p, correlation):
    return shape_name(n, p) + (f", correlation {correlation}" if correlation else "")


def no_worse(objective):
    def agree(ours, theirs):
        assert objective(ours) <= objective(theirs) * (1 + 1e-9)

    return agree


@pytest.mark.parametrize("correlation", [0.0, 0.9])
def test_logistic_folds(race, correlation):
    intel = pytest.importorskip("sklearnex.linear_model")
    X, y = classification(100_000, 50, correlation=correlation)
    ours, theirs = bv.LogisticRegression(), linear_model.LogisticRegression()
    no_worse(lambda model: logistic_objective(model.fit(X, y), X, y))(ours, theirs)

    def folds(library, model):
        return partial(library.cross_val_score, model, X, y, cv=10, scoring="neg_log_loss")

    peers = {
        "scikit-learn": on_one_and_all_cores(folds(model_selection, theirs)),
        "scikit-learn-intelex": folds(model_selection, intel.LogisticRegression()),
    }
    race(
        "LogisticRegression, 10 folds",
        case_name(100_000, 50, correlation),
        folds(bv, ours),
        peers,
        {"scikit-learn": 6, "scikit-learn-intelex": 2},
        lambda ours, theirs: np.testing.assert_allclose(ours, theirs, rtol=1e-3),
    )


def words(n, p):
    X = sparse.random_array((n, p), density=0.005, format="csr", rng=0)
    return X, X @ np.random.default_rng(0).normal(size=p) > 0


LOGISTIC_FITS = {
    "100,000×50": lambda: classification(100_000, 50),
    "20,000×50, 5 classes": lambda: classification(20_000, 50, 5, 0.5),
    "digits": lambda: datasets.load_digits(return_X_y=True),
    "500×5,000": lambda: classification(500, 5000),
    "20,000×10,000, CSR": lambda: words(20_000, 10_000),
}


@pytest.mark.parametrize("case", LOGISTIC_FITS)
def test_logistic_fit(race, case):
    X, y = LOGISTIC_FITS[case]()
    race(
        "LogisticRegression.fit",
        case,
        lambda: bv.LogisticRegression().fit(X, y),
        {"scikit-learn": lambda: linear_model.LogisticRegression().fit(X, y)},
        {"scikit-learn": 1},
        no_worse(lambda model: logistic_objective(model, X, y)),
    )


def test_l1_logistic_fit(race):
    X, y = classification(20_000, 50, correlation=0.5)
    peer = linear_model.LogisticRegression(C=0.05, l1_ratio=1, solver="saga", random_state=0)
    race(
        "LogisticRegression.fit, L1",
        case_name(20_000, 50, 0.5),
        lambda: bv.LogisticRegression(C=0.05, l1_ratio=1).fit(X, y),
        {"scikit-learn": lambda: peer.fit(X, y)},
        {"scikit-learn": 1},
        no_worse(lambda model: logistic_objective(model, X, y)),
    )


@pytest.mark.parametrize(("classes", "correlation"), [(2, 0.0), (2, 0.8), (5, 0.0)])
def test_wide_logistic_folds(race, classes, correlation):
    X, y = classification(1500, 2500, classes, correlation)
    ours, theirs = bv.LogisticRegression(), linear_model.LogisticRegression(max_iter=1000)
    folds = partial(model_selection.cross_val_score, theirs, X, y)
    race(
        "LogisticRegression, 5 folds",
        f"{case_name(1500, 2500, correlation)}, {classes} classes",
        partial(bv.cross_val_score, ours, X, y),
        {"scikit-learn": on_one_and_all_cores(folds)},
        {"scikit-learn": 2},
        lambda ours, theirs: np.testing.assert_allclose(ours.mean(), theirs.mean(), atol=0.01),
    )


def test_wide_multinomial_elastic_net(race):
    X, y = classification(300, 1000, 5)
    peer = linear_model.LogisticRegression(l1_ratio=0.5, solver="saga", random_state=0)
    race(
        "LogisticRegression.fit, elastic net",
        "300×1,000, 5 classes",
        lambda: bv.LogisticRegression(l1_ratio=0.5).fit(X, y),
        {"scikit-learn": lambda: peer.fit(X, y)},
        {"scikit-learn": 1},
        no_worse(lambda model: logistic_objective(model, X, y)),
    )


@pytest.mark.parametrize(
    ("n", "p", "correlation", "eps", "target"),
    [
        (100_000, 50, 0.0, 1e-3, 10),
        (100_000, 50, 0.5, 1e-3, 10),
        (500, 5000, 0.0, 1e-2, 2),
        (200, 1000, 0.5, 1e-2, 2),  # At 500×5,000 the peer takes over a minute.
    ],
)
def test_lasso_cv(race, n, p, eps, target, correlation):
    X, y = regression(n, p, correlation)
    if p > n:  # A lasso suits wide data only when few columns matter.
        rng = np.random.default_rng(1)
        y = X[:, :20] @ rng.normal(size=20) + rng.normal(size=n)

    def theirs(n_jobs):
        return linear_model.LassoCV(eps=eps, n_jobs=n_jobs).fit(X, y)

    def agree(ours, theirs):
        np.testing.assert_allclose(ours.alphas_, theirs.alphas_)
        np.testing.assert_allclose(ours.mse_path_, theirs.mse_path_, rtol=0.05)
        no_worse(lambda model: lasso_objective(model, X, y, ours.alpha_))(ours, theirs)

    race(
        "LassoCV, 100 penalties × 5 folds",
        case_name(n, p, correlation),
        lambda: bv.LassoCV(eps=eps).fit(X, y),
        {"scikit-learn": on_one_and_all_cores(theirs)},
        {"scikit-learn": target},
        agree,
    )


def test_lasso_with_many_targets(race):
    X, _ = regression(2000, 50)
    rng = np.random.default_rng(0)
    Y = X @ rng.normal(0, 0.1, (50, 2000)) + rng.normal(size=(2000, 2000))
    race(
        "Lasso.fit",
        "2,000×50, 2,000 targets",
        lambda: bv.Lasso(0.05).fit(X, Y).coef_,
        {"scikit-learn": lambda: linear_model.Lasso(0.05).fit(X, Y).coef_},
        {"scikit-learn": 1},
        partial(np.testing.assert_allclose, atol=1e-3),
    )


@pytest.mark.parametrize(
    ("method", "n", "p", "classes"),
    [("predict", 409, 2053, 2), ("predict", 25_822, 2, 5), ("predict_proba", 100_000, 50, 5)],
)
def test_predictions(race, method, n, p, classes):
    X, y = classification(n, p, classes)
    ours, theirs = bv.LogisticRegression().fit(X, y), linear_model.LogisticRegression()
    vars(theirs).update(vars(ours))
    race(
        f"LogisticRegression.{method}",
        f"{shape_name(n, p)}, {classes} classes",
        partial(getattr(ours, method), X),
        {"scikit-learn": partial(getattr(theirs, method), X)},
        {"scikit-learn": 1},
    )


def best_seconds(call):
    times = []
    for _ in range(8):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


@pytest.mark.parametrize("correlation", [0.0, 0.9])
def test_logistic_alo_cost(figure, correlation):
    X, y = classification(100_000, 50, correlation=correlation)
    model = bv.LogisticRegression()

    def cost():
        approximate = best_seconds(lambda: bv.evaluate(model, X, y, cv="alo", metric="log_loss"))
        return approximate / best_seconds(lambda: model.fit(X, y))

    figure("LogisticRegression, cv='alo'", case_name(100_000, 50, correlation), cost, "fits", 2)


def test_logistic_alo_error(figure):
    X, y = classification(1500, 50, correlation=0.5)

    def error():
        approximate, exact = (
            bv.evaluate(bv.LogisticRegression(), X, y, cv=cv, metric="log_loss").score
            for cv in ("alo", "loo")
        )
        return 100 * abs(approximate / exact - 1)

    figure("LogisticRegression, cv='alo' against 'loo'", case_name(1500, 50, 0.5), error, "%", 1)
