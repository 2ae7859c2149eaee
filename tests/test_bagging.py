"""Bagging of any model."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier

import biasvar as bv


class Recorder(RegressorMixin, BaseEstimator):
    def fit(self, X, y, sample_weight=None):
        self.X_, self.y_, self.weights_ = X, y, sample_weight
        return self

    def predict(self, X):
        return X[:, 0]


def numbered(n=20, p=6):
    """Each cell holds 100 × row + column, and y holds the row."""
    return 100.0 * np.arange(n)[:, None] + np.arange(p), np.arange(n) * 1.0


def test_members_get_their_own_rows_columns_and_weights():
    X, y = numbered()
    model = bv.BaggingRegressor(
        Recorder(), 6, max_samples=0.5, max_features=2, bootstrap=False, random_state=0
    )
    model.fit(X, y, sample_weight=y + 1)
    for member, columns in zip(model.estimators_, model.estimators_features_, strict=True):
        assert len(set(member.y_)) == 10 and len(set(columns)) == 2
        np.testing.assert_array_equal(member.X_, 100 * member.y_[:, None] + columns)
        np.testing.assert_array_equal(member.weights_, member.y_ + 1)
    assert len({tuple(member.y_) for member in model.estimators_}) == 6
    firsts = [columns[0] for columns in model.estimators_features_]
    np.testing.assert_allclose(model.predict(X), X[:, firsts].mean(axis=1))


def test_a_bootstrap_holds_63_percent_of_the_rows():
    model = bv.BaggingRegressor(Recorder(), 20, random_state=0).fit(*numbered(1000))
    assert {len(member.y_) for member in model.estimators_} == {1000}
    assert np.mean([len(set(member.y_)) for member in model.estimators_]) == pytest.approx(
        632, abs=8
    )


def test_a_classifier_without_probabilities_votes():
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((60, 3)), rng.choice(["x", "y", "z"], 60)
    model = bv.BaggingClassifier(RidgeClassifier(), 5, random_state=0).fit(X, y)
    votes = [member.predict(X)[:, None] == model.classes_ for member in model.estimators_]
    np.testing.assert_allclose(model.predict_proba(X), np.mean(votes, axis=0))


def test_a_bag_may_miss_the_rare_class():
    X, y = np.arange(20.0)[:, None], np.arange(20) == 19
    model = bv.BaggingClassifier(LogisticRegression(), 20, random_state=0).fit(X, y)
    assert {len(member.classes_) for member in model.estimators_} == {1, 2}
    np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1)


def test_sparse_input_reaches_the_members():
    X, y = np.random.default_rng(0).random((40, 5)), np.arange(40.0)
    model = bv.BaggingRegressor(Ridge(tol=1e-12), 3, max_features=3, random_state=0)
    expected = model.fit(X, y).predict(X)
    np.testing.assert_allclose(
        model.fit(sparse.csr_array(X), y).predict(sparse.csr_array(X)), expected
    )


def test_bagging_leaves_the_shared_variance_and_the_same_bias():
    """Variance is ρσ² + (1 − ρ)σ²/B. Here σ² comes from B = 1, and ρ from B = 20."""
    results = {
        size: bv.simulate(
            bv.BaggingRegressor(n_estimators=size),
            lambda X: np.sin(2 * np.pi * X[:, 0]) + 2 * X[:, 1],
            lambda rng, n: rng.random((n, 4)),
            n=60,
            noise=0.5,
            rounds=1500,
        )
        for size in (1, 2, 5, 20)
    }
    single = results[1].variance
    correlation = (20 * results[20].variance / single - 1) / 19
    assert 0.1 < correlation < 0.5
    for size in (2, 5):
        expected = correlation * single + (1 - correlation) * single / size
        assert results[size].variance == pytest.approx(expected, rel=0.03)
    for size in (5, 20):
        assert results[size].bias2 == pytest.approx(results[1].bias2, rel=0.08)
