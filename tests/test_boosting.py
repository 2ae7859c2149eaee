"""Gradient boosting."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import ensemble
from sklearn.metrics import log_loss

import biasvar as bv
from biasvar.kernels.threads import thread_limit
from tests.oracles.trees import boosted


def problem(n=600, n_classes=0, seed=0):
    """Columns with few enough values for exact bins, some one-hot and some with missing values."""
    rng = np.random.default_rng(seed)
    X = np.column_stack(
        [(3 * rng.standard_normal((n, 3))).round(), np.eye(3)[rng.integers(3, size=n)]]
    )
    y = X[:, 0] * X[:, 3] + np.abs(X[:, 1]) - 2 + 2 * rng.standard_normal(n)
    X[rng.random(X.shape) < [0.2, 0, 0, 0, 0.1, 0]] = np.nan
    if n_classes:
        y = np.searchsorted(np.quantile(y, np.arange(1, n_classes) / n_classes), y)
    return X, y, rng.uniform(0.5, 2, n)


def kind(n_classes, home=bv):
    return getattr(home, "HistGradientBoosting" + ("Classifier" if n_classes else "Regressor"))


def raw(model, X):
    return getattr(model, "decision_function", model.predict)(X).reshape(len(X), -1)


@given(st.integers(0, 2**32 - 1), st.sampled_from([0, 2, 3]), st.sampled_from([0.0, 3.0]))
def test_equals_an_exhaustive_search(seed, n_classes, l2):
    X, y, weights = problem(50, n_classes, seed)
    model = kind(n_classes)(
        max_iter=2, learning_rate=0.5, max_leaf_nodes=4, min_samples_leaf=4, l2_regularization=l2
    )
    expected = boosted(X, y, weights, n_classes, 2, 0.5, max_leaves=4, min_leaf=4, l2=l2)
    np.testing.assert_allclose(raw(model.fit(X, y, weights), X), expected, atol=1e-9)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
@pytest.mark.parametrize(
    "settings", [{}, {"max_depth": 3}, {"max_leaf_nodes": None, "l2_regularization": 2.0}], ids=str
)
def test_equals_scikit_learn_where_bins_are_exact(n_classes, settings):
    X, y, weights = problem(4000, n_classes)  # Enough rows for columns to be bundled.
    ours, theirs = (
        kind(n_classes, home)(max_iter=3, **settings).fit(X, y, weights) for home in (bv, ensemble)
    )
    np.testing.assert_allclose(raw(ours, X), raw(theirs, X), atol=1e-5)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_many_columns_equal_scikit_learn_and_the_first_of_equal_ones_wins(n_jobs):
    rng = np.random.default_rng(0)
    # Columns of two values share bundles, so they are not searched in their own order.
    X = rng.integers(np.tile([2, 200, 200], 50), size=(2000, 150)).astype(float)
    y = X[:, 0] + X[:, 3] * X[:, 70] / 100 + np.sin(X[:, 149] / 30) + rng.standard_normal(len(X))
    X[:, 4], X[:, 148] = X[:, 3] * 50 + rng.integers(40, size=len(X)), X[:, 70]
    X[:, 1] = X[:, 6] * 50 + rng.integers(40, size=len(X))
    y += 3 * X[:, 6]
    with thread_limit(n_jobs):
        ours = kind(0)(max_iter=2).fit(X, y)
    theirs = kind(0, ensemble)(max_iter=2).fit(X, y)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-5)
    used = set(ours._trees.nodes["feature"])
    assert used >= {1, 3, 70} and not used & {6, 148}


def test_few_rows_and_many_are_predicted_alike():
    X, y, _ = problem()
    model = bv.HistGradientBoostingRegressor(max_iter=20).fit(X, y)
    one_by_one = [model.predict(row[None])[0] for row in X[:40]]
    np.testing.assert_array_equal(model.predict(X)[:40], one_by_one)


def test_stages_equal_shorter_fits():
    X, y, _ = problem(n_classes=3)
    model = bv.HistGradientBoostingClassifier(max_iter=4).fit(X, np.array(["a", "b", "c"])[y])
    stages = zip(
        model.staged_predict_proba(X),
        model.staged_predict(X),
        model.staged_decision_function(X),
        strict=True,
    )
    for rounds, (shares, labels, scores) in enumerate(stages, 1):
        shorter = bv.HistGradientBoostingClassifier(max_iter=rounds).fit(X, y)
        np.testing.assert_array_equal(shares, shorter.predict_proba(X))
        np.testing.assert_array_equal(scores, shorter.decision_function(X))
        np.testing.assert_array_equal(labels, model.classes_[shorter.predict(X)])
    assert rounds == model.n_iter_ == 4


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_early_stopping_follows_its_rule(n_classes):
    X, y, weights = problem(1500, n_classes)
    model = kind(n_classes)(
        early_stopping=True, validation_fraction=None, tol=0.01, n_iter_no_change=3
    )
    losses = -model.fit(X, y, weights).validation_score_
    if n_classes:
        expected = [log_loss(y, p, sample_weight=weights) for p in model.staged_predict_proba(X)]
    else:
        expected = [np.average((p - y) ** 2 / 2, weights=weights) for p in model.staged_predict(X)]
    np.testing.assert_allclose(losses[1:], expected)
    stalled = [min(losses[i + 1 : i + 4]) >= losses[i] - 0.01 for i in range(len(losses) - 3)]
    assert stalled[-1] and not any(stalled[:-1])


def test_early_stopping_watches_rows_that_it_does_not_train_on():
    rng = np.random.default_rng(0)
    X, noise = rng.random((10_001, 3)), rng.standard_normal(10_001)
    model = bv.HistGradientBoostingRegressor(max_iter=30, random_state=0)
    assert model.fit(X, noise).n_iter_ < 20
    assert model.fit(X[1:], noise[1:]).n_iter_ == 30


def test_a_numpy_float_is_a_share():
    X, y, _ = problem(100)
    model = kind(0)(early_stopping=True, validation_fraction=np.float32(0.25)).fit(X, y)
    assert model.do_early_stopping_


def test_a_class_of_one_row_stays_in_training():
    X, y = np.arange(21.0)[:, None], [-1] * 10 + [1] * 10 + [7]
    model = bv.HistGradientBoostingClassifier(
        early_stopping=True, min_samples_leaf=1, random_state=0
    )
    assert model.fit(X, y).predict(X[[0, 15, 20]]).tolist() == [-1, 1, 7]


def test_separable_classes_stay_finite():
    X, y = np.arange(10.0)[:, None], np.arange(10) >= 5
    model = bv.HistGradientBoostingClassifier(
        learning_rate=1, max_iter=1000, min_samples_leaf=1
    ).fit(X, y)
    assert np.abs(model.decision_function(X)).max() < 50
    np.testing.assert_array_equal(model.predict(X), y)


def test_a_runaway_learning_rate_is_an_error():
    X, y, _ = problem()
    model = bv.HistGradientBoostingRegressor(learning_rate=10)
    with pytest.raises(ValueError, match="learning_rate"):
        model.fit(X, y)


@pytest.mark.parametrize(
    ("unit", "offset", "scale"), [(1e-30, 0, 1e-9), (1e30, 0, 1e11), (1, 1e7, 1)]
)
def test_units_of_targets_and_weights(unit, offset, scale):
    X, y, weights = problem()
    model = bv.HistGradientBoostingRegressor(max_iter=5)
    expected = model.fit(X, y, weights).predict(X)
    moved = model.fit(X, y * unit + offset, weights * scale).predict(X)
    np.testing.assert_allclose((moved - offset) / unit, expected, atol=1e-7)


@pytest.mark.parametrize("unit", [1.0, 1e6])
def test_the_huber_loss_shrugs_off_outliers(unit):
    rng = np.random.default_rng(0)
    X = rng.random((2000, 1))
    y = 5 * X[:, 0] + 0.3 * rng.standard_normal(2000) + 1e4 * (rng.random(2000) < 0.03)
    errors = [
        np.abs(
            bv.HistGradientBoostingRegressor(loss).fit(X, y * unit).predict(X) / unit - 5 * X[:, 0]
        ).mean()
        for loss in ("huber", "squared_error")
    ]
    assert errors[0] < 0.3 and errors[1] > 100


def test_huber_leaves_reach_the_minimum_of_the_loss():
    X, y = np.arange(100)[:, None] % 2, np.random.default_rng(0).exponential(3, 100)
    model = bv.HistGradientBoostingRegressor("huber", epsilon=0.5, learning_rate=1).fit(X, y)
    slopes = np.clip(model.predict(X) - y, -0.5, 0.5)
    np.testing.assert_allclose(np.bincount(X[:, 0], slopes), 0, atol=1e-4)


def test_rows_of_weight_zero_are_absent():
    X, y, weights = problem()
    model = bv.HistGradientBoostingRegressor(max_iter=5, max_bins=5)
    expected = model.fit(X[100:], y[100:], weights[100:]).predict(X[100:])
    X[:100], y[:100], weights[:100] = 0.5, 1e300, 0
    np.testing.assert_array_equal(model.fit(X, y, weights).predict(X[100:]), expected)


def test_max_features_hides_columns_from_nodes():
    X = np.random.default_rng(0).random((400, 4))
    model = bv.HistGradientBoostingRegressor(
        max_depth=1, max_features=0.25, learning_rate=1e-3, max_iter=400, random_state=0
    )
    trees = model.fit(X, X[:, 0])._trees
    assert np.bincount(trees.nodes["feature"][trees.roots[0]]) / 400 == pytest.approx(
        [0.25] * 4, abs=0.07
    )


def test_stumps_lower_bias_round_by_round():
    biases = [
        bv.simulate(
            bv.HistGradientBoostingRegressor(max_depth=1, max_iter=rounds, min_samples_leaf=5),
            lambda X: np.sin(2 * np.pi * X[:, 0]),
            lambda rng, n: rng.random((n, 1)),
            n=200,
            noise=0.3,
            rounds=100,
        ).bias2
        for rounds in (1, 2, 3, 4, 5, 10, 30, 100)
    ]
    assert (np.diff(biases) < 0).all()
    assert biases[-1] < biases[0] / 20
