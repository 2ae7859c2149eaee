import numpy as np
import pytest
from scipy.special import expit
from sklearn.naive_bayes import GaussianNB

import biasvar as bv


def sample_X(rng, n):
    return rng.standard_normal((n, 4))


def first_column(X):
    return X[:, 0]


def least_squares_error(n_train):
    """The exact expected squared error, for 4 Gaussian columns and noise of variance 1."""
    return (1 + 1 / n_train) * (n_train - 2) / (n_train - 6)


def test_the_bias_of_each_plan_is_the_exact_one():
    study = bv.how_many_folds(
        bv.LinearRegression(), first_column, sample_X, n=30, noise=1.0, rounds=400
    )
    assert study.plans[0] == "a holdout of 9 rows"
    assert study.true_score == pytest.approx(least_squares_error(30), rel=0.02)
    exact = least_squares_error(np.array([21, 15, 24, 27, 29])) - least_squares_error(30)
    assert (abs(study.bias - exact) < 3 * study.bias_standard_error).all()
    assert study.variance[0] > 2 * study.variance[-1]
    assert study.best in ("leave-one-out", "10-fold cross-validation")
    np.testing.assert_allclose(study.variance, study.estimates.var(axis=1, ddof=1))


def test_classifiers_with_chosen_plans_are_repeatable():
    def study(n_jobs=None):
        return bv.how_many_folds(
            GaussianNB(),
            lambda X: expit(3 * X[:, 0]),
            sample_X,
            n=60,
            rounds=5,
            cv=[0.5, 3],
            n_jobs=n_jobs,
        )

    first = study()
    assert (first.metric, first.estimates.shape) == ("accuracy", (2, 5))
    assert 0.7 < first.true_score < 0.85
    assert first.to_dict() == study(2).to_dict()
    assert "3-fold cross-validation" in repr(first)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"cv": 5}, "list of plans"), ({"rounds": 1}, "rounds"), ({"metric": ["mse"]}, "one name")],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        bv.how_many_folds(bv.Ridge(), first_column, sample_X, n=20, **arguments)
