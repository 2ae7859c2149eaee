"""Approximate leave-one-out against the exact one, which the models' own tests check."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from biasvar import ElasticNet, Lasso, LogisticRegression, evaluate
from tests.penalised_cases import classification, regression, resampled


def both(model, X, y, weights=None):
    return [resampled([model], X, y, cv, weights)[0][0] for cv in ("alo", "loo")]


@pytest.mark.parametrize(
    ("model", "classes", "convert"),
    [
        (LogisticRegression(), 2, np.asarray),
        (LogisticRegression(C=np.inf), 3, np.asarray),
        (LogisticRegression(fit_intercept=False, class_weight={0: 2.0}), 2, sparse.csr_array),
        (LogisticRegression(C=0.1, l1_ratio=1.0), 2, np.asarray),
        (make_pipeline(StandardScaler(), LogisticRegression(C=0.1, l1_ratio=0.5)), 3, np.asarray),
        (Lasso(0.05), None, sparse.csr_array),
        (ElasticNet(0.1, fit_intercept=False), None, np.asarray),
        (make_pipeline(StandardScaler(), ElasticNet(0.1)), None, np.asarray),
    ],
)
def test_one_step_recovers_most_of_what_leaving_out_changes(model, classes, convert):
    X, y = classification(300, 10, classes) if classes else regression(300, 10)
    X, weights = convert(X * np.geomspace(0.5, 5, 10)), np.linspace(0.5, 1.5, 300)
    approximate, exact = both(model, X, y, weights)
    rows = np.arange(300)
    in_sample = resampled([model], X, y, [(rows, rows)], weights)[0][0]
    assert 0 < np.abs(approximate - exact).mean() < 0.12 * np.abs(in_sample - exact).mean()
    metric = "log_loss" if is_classifier(model) else "mse"
    scores = [evaluate(model, X, y, cv=cv, metric=metric).score for cv in ("alo", "loo")]
    assert scores[0] == pytest.approx(scores[1], rel=0.01)


def test_the_lasso_step_is_exact_while_the_active_columns_stay():
    X, _ = regression(100, 4)
    y = X @ [3, -2, 0, 0] + 0.1 * np.random.default_rng(5).normal(size=100)
    assert_allclose(*both(Lasso(0.1), X, y, np.linspace(1, 2, 100)), atol=1e-10)


@pytest.mark.parametrize("model", [Lasso(1e-4), LogisticRegression(C=1e3)])
def test_a_row_of_high_leverage_is_refitted(model):
    X, y = classification(80, 3)
    X[0, :2], X[1:, 2] = 0.0, 0.0
    X[0, 2] = 1.0
    approximate, exact = both(model.set_params(**{"C": 1e9} if is_classifier(model) else {}), X, y)
    assert_allclose(approximate[0], exact[0], atol=1e-5)


@pytest.mark.parametrize(
    "model",
    [
        Lasso(0.001),
        LogisticRegression(C=100, l1_ratio=1),
        LogisticRegression(class_weight="balanced"),
    ],
)
def test_all_rows_are_refitted_when_one_step_cannot_be_trusted(model):
    assert_allclose(*both(model, *classification(24, 70)), atol=1e-9)


def test_a_lasso_with_no_active_column_predicts_the_mean_of_the_others():
    X, y = regression(20, 3)
    assert_allclose(both(Lasso(100), X, y)[0][:, 0], (y.sum() - y) / 19)


@pytest.mark.parametrize(("classes", "has_rare_column"), [(2, False), (2, True), (3, False)])
def test_a_rough_fit_of_tall_data_is_finished(classes, has_rare_column):
    X, y = classification(8000, 3, classes)
    if has_rare_column:  # It marks rows of one class, so a rough fit stops far from its weight.
        X[:, 2] = 30.0 * (y == 1) * (np.arange(8000) % 500 == 1)
    usual, tight = (
        evaluate(LogisticRegression(tol=tol), X, y, cv="alo", metric="log_loss").predictions
        for tol in (1e-4, 0.0)
    )
    assert_allclose(usual, tight, atol=2e-5)
