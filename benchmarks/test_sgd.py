"""Stochastic gradient descent beside scikit-learn's, at an equal or better objective."""

import functools
import time

import numpy as np
import pytest
from scipy import sparse
from sklearn import linear_model, model_selection
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import biasvar as bv
from benchmarks.cases import classification, on_one_and_all_cores, regression, shape_name
from biasvar.kernels.threads import thread_limit

EPOCHS = 5
FIVE_EPOCHS = {"max_iter": EPOCHS, "tol": None, "random_state": 0}
ALPHA = 1e-4
# The last iterate of SGD is random: scikit-learn's own objective moves this much between seeds.
SEED_NOISE = 0.02


def objective(model, X, y):
    coef = model.coef_.ravel()
    raw = X @ coef + model.intercept_
    losses = np.logaddexp(0, (1 - 2 * y) * raw) if model.loss == "log_loss" else (raw - y) ** 2 / 2
    return losses.mean() + ALPHA * coef @ coef / 2


def race_fits(race, job, case, data, ours, theirs, target):
    def agree(our_model, their_model):
        assert objective(our_model, *data) <= (1 + SEED_NOISE) * objective(their_model, *data)

    peers = {"scikit-learn": lambda: theirs.fit(*data)}
    race(job, case, lambda: ours.fit(*data), peers, {"scikit-learn": target}, agree)


@pytest.mark.parametrize("adagrad", [False, True])
@pytest.mark.parametrize(
    ("n", "p", "correlation", "targets"),
    [
        (100_000, 50, 0.0, (6, 4)),
        (100_000, 50, 0.5, (6, 4)),
        (1_000_000, 20, 0.0, (6, 4)),
        (20_000, 400, 0.0, (3, 2)),
        (200, 10, 0.0, (1, 1)),
    ],
)
def test_five_epochs(race, n, p, correlation, targets, adagrad):
    steps = {"learning_rate": "adagrad", "eta0": 0.05 if n > 1000 else 0.3} if adagrad else {}
    ours = bv.SGDRegressor(**FIVE_EPOCHS, **steps)
    theirs = linear_model.SGDRegressor(**FIVE_EPOCHS)
    job = f"{'Adagrad' if adagrad else 'SGD'}, 5 shuffled epochs"
    case = shape_name(n, p) + ", correlated" * bool(correlation)
    race_fits(race, job, case, regression(n, p, correlation), ours, theirs, targets[adagrad])


def test_log_loss(race):
    steps = {"loss": "log_loss", "learning_rate": "invscaling", "eta0": 0.1, **FIVE_EPOCHS}
    models = bv.SGDClassifier(**steps), linear_model.SGDClassifier(**steps)
    data = classification(100_000, 50)
    race_fits(race, "SGD, 5 shuffled epochs", "100,000×50, log loss", data, *models, 2)


def test_csr(race):
    n, p, stored, rng = 100_000, 100_000, 50, np.random.default_rng(0)
    places = (
        np.arange(n, dtype=np.int32).repeat(stored),
        rng.integers(p, size=n * stored, dtype="i4"),
    )
    X = sparse.csr_array((rng.standard_normal(n * stored), places), shape=(n, p))
    y = X @ rng.standard_normal(p) * 0.2 + rng.standard_normal(n)
    # On sparse rows scikit-learn slows its intercept a hundredfold, so neither side has one.
    steps = {"fit_intercept": False, **FIVE_EPOCHS}
    models = bv.SGDRegressor(**steps), linear_model.SGDRegressor(**steps)
    case = f"CSR {shape_name(n, p)}, {stored} a row"
    race_fits(race, "SGD, 5 shuffled epochs", case, (X, y), *models, 2)


def close_scores(ours, theirs):
    np.testing.assert_allclose(np.mean(ours, axis=-1), np.mean(theirs, axis=-1), atol=0.01)


def test_cross_validation_with_a_scaler(race):
    X, y = regression(20_000, 50)
    ours, theirs = (
        make_pipeline(StandardScaler(), module.SGDRegressor(**FIVE_EPOCHS))
        for module in (bv, linear_model)
    )
    peer = functools.partial(model_selection.cross_val_score, theirs, X, y, cv=10)
    race(
        "SGD behind a scaler, 10-fold",
        shape_name(*X.shape),
        lambda: bv.cross_val_score(ours, X, y, cv=10),
        {"scikit-learn": on_one_and_all_cores(peer)},
        {"scikit-learn": 2},
        close_scores,
    )


def test_curve_over_epochs(race):
    X, y = regression(10_000, 20)
    grid = {"param_name": "max_iter", "param_range": range(1, 21)}
    ours, theirs = (module.SGDRegressor(**FIVE_EPOCHS) for module in (bv, linear_model))
    peer = functools.partial(model_selection.validation_curve, theirs, X, y, **grid)
    race(
        "SGD, validation curve over 1 to 20 epochs, 5-fold",
        shape_name(*X.shape),
        lambda: bv.validation_curve(ours, X, y, **grid),
        {"scikit-learn": on_one_and_all_cores(peer)},
        {"scikit-learn": 2},
        close_scores,
    )


def best_times(*calls):
    """Alternate the calls, so that a slow spell of the machine affects them alike."""
    times = np.empty((6, len(calls)))
    for place in np.ndindex(times.shape):
        start = time.perf_counter()
        calls[place[1]]()
        times[place] = time.perf_counter() - start
    return times.min(axis=0)


@pytest.mark.parametrize(("n", "p"), [(1_000_000, 20), (400_000, 50), (50_000, 400)])
def test_share_of_memory_bandwidth(figure, n, p):
    X, y = regression(n, p)
    model = bv.SGDRegressor(**FIVE_EPOCHS)

    def measure():
        # The limit is one core reading the same array in order; it is far larger than the cache.
        fit, read = best_times(lambda: model.fit(X, y), X.view(np.int64).max)
        return 100 * EPOCHS * read / fit

    figure("Shuffled SGD", shape_name(n, p), measure, "% of one core's memory bandwidth")


@pytest.mark.parametrize(("n", "p"), [(100_000, 50), (5_000, 20)])
def test_gain_from_the_second_core(figure, n, p):
    X, y = regression(n, p)

    def cross_validate(n_jobs):
        with thread_limit(n_jobs):
            bv.cross_val_score(bv.SGDRegressor(**FIVE_EPOCHS), X, y, cv=10)

    def measure():
        one, two = best_times(*(functools.partial(cross_validate, n_jobs) for n_jobs in (1, 2)))
        return one / two

    figure("SGD, 10-fold", shape_name(n, p), measure, "x from the second core")
