"""The SGD estimators on runaway descents, extreme weights, odd types and bad input."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.exceptions import ConvergenceWarning

import biasvar as bv
from tests.test_sgd import IN_ORDER, LOSSES, assert_same_fit, model_and_problem, problem


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_features_of_scale_1000_name_the_cause_and_the_cure(loss, layout):
    model, X, y = model_and_problem(loss, random_state=0)
    if is_classifier(model):
        model.set_params(learning_rate="constant", eta0=1)
    with pytest.raises(ValueError, match=r"diverged.*scale of X.*standardize=True"):
        model.fit(layout(X * 1000), y)
    model.set_params(standardize=True, tol=None).fit(layout(X * 1000), y)
    assert model.score(X * 1000, y) > 0.8


@pytest.mark.parametrize("loss", ["hinge", "log_loss"])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_the_optimal_schedule_adapts_to_features_of_scale_1000(loss, layout, fit_intercept):
    model, X, y = model_and_problem(loss, random_state=0, fit_intercept=fit_intercept)
    model.fit(layout(X * 1000), y)
    assert model.score(X * 1000, y) > 0.7
    assert np.abs(model.coef_).max() < 1


@pytest.mark.filterwarnings("ignore:Descent ended")
@pytest.mark.parametrize("seed", range(4))
def test_a_default_classifier_fits_unscaled_wine(seed):
    X, y = load_wine(return_X_y=True)
    assert bv.SGDClassifier(random_state=seed).fit(X, y).score(X, y) > 0.5


def test_partial_fit_carries_a_classifier_through_its_first_long_steps():
    X, y = load_breast_cancer(return_X_y=True)
    model = bv.SGDClassifier(random_state=0)
    with pytest.warns(ConvergenceWarning, match="steps are too long"):
        for rows in np.random.default_rng(0).integers(len(y), size=(300, 50)):
            model.partial_fit(X[rows], y[rows], classes=[0, 1])
    assert model.score(X, y) > 0.7


@pytest.mark.parametrize("model", [bv.SGDClassifier, bv.LogisticRegression])
@pytest.mark.parametrize(
    ("weights", "message"), [({0: 0, 1: 0}, "weight of zero"), ({"1": 2}, "'1', which is not")]
)
def test_unusable_class_weights_are_named(model, weights, message):
    with pytest.raises(ValueError, match=message):
        model(class_weight=weights).fit(*problem(classes=2))


@pytest.mark.parametrize("model", [bv.SGDClassifier, bv.LogisticRegression])
def test_a_warning_points_at_the_callers_line(model):
    with pytest.warns(ConvergenceWarning) as caught:
        model(max_iter=1, tol=0).fit(*problem(classes=2))
    assert caught[0].filename == __file__


def test_a_classifier_that_bounces_on_large_features_says_so():
    X, y = problem(classes=2)
    with pytest.warns(ConvergenceWarning, match="steps are too long"):
        assert not bv.SGDClassifier(random_state=0).fit(X * 40, y).converged_


def test_a_blow_up_that_stays_finite_is_an_error_too():
    X, y = problem()
    X[-1] *= 1000  # Only the very last step goes wrong, so no loss in the epoch shows it.
    with pytest.raises(ValueError, match="diverged"):
        bv.SGDRegressor(max_iter=1, **IN_ORDER).fit(X, y)


def test_columns_far_from_zero_are_centred_when_descent_diverges():
    X, y = problem()
    assert bv.SGDRegressor(random_state=0).fit(X + 100, y).score(X + 100, y) > 0.9


@pytest.mark.parametrize("standardize", [True, False])
def test_a_scaled_rare_category_does_not_stop_a_default_fit(standardize):
    X, y = problem(10_000)
    X = np.column_stack([X, np.eye(len(y), 3)])
    X = X if standardize else X / X.std(axis=0)
    model = bv.SGDRegressor(standardize=standardize, random_state=0)
    assert model.fit(X, y).score(X, y) > 0.9


def test_step_times_penalty_over_one_is_an_error():
    with pytest.raises(ValueError, match=r"L2 penalty is over 1.*Lower eta0"):
        bv.SGDRegressor(learning_rate="constant", eta0=0.02, alpha=100).fit(*problem())


@pytest.mark.parametrize("penalty", [None, "l1", "l2"])
def test_an_all_zero_column_has_weight_zero_under_adagrad(penalty):
    X, y = problem()
    X[:, 2] = 0
    model = bv.SGDRegressor(learning_rate="adagrad", eta0=0.5, penalty=penalty).fit(X, y)
    assert model.coef_[2] == 0 and np.isfinite(model.coef_).all()


def test_corrupt_rows_of_weight_zero_change_nothing():
    X, y = problem()
    model = bv.SGDRegressor(random_state=0, standardize=True, early_stopping=True)
    clean = clone(model).fit(X[10:], y[10:])
    X[:10], y[:10] = 1e300, -1e300
    assert_same_fit(model.fit(X, y, sample_weight=np.arange(200) >= 10), clean)


def test_huge_weights_are_named_as_the_cause_and_adagrad_takes_them():
    (X, y), weights = problem(), np.geomspace(1e6, 1e11, 200)
    with pytest.raises(ValueError, match="sample_weight up to 1e"):
        bv.SGDRegressor().fit(X, y, sample_weight=weights)
    model = bv.SGDRegressor(learning_rate="adagrad", eta0=0.5, random_state=0)
    assert model.fit(X, y, sample_weight=weights).score(X, y) > 0.9


def test_whole_weights_equal_repeated_rows_at_the_optimum():
    (X, y), weights = problem(30), np.arange(30) % 3
    model = bv.SGDRegressor(penalty=None, batch_size=None, learning_rate="constant", eta0=0.2)
    model.set_params(tol=None)
    repeated = clone(model).fit(X.repeat(weights, axis=0), y.repeat(weights))
    assert_same_fit(model.fit(X, y, sample_weight=weights), repeated)


def test_offset_and_no_signal():
    x = 2e14 + 5e12 * np.arange(12)[:, None]
    model = bv.SGDRegressor(penalty=None, standardize=True, learning_rate="constant", tol=None)
    assert model.fit(x, np.arange(12.0)).score(x, np.arange(12.0)) == pytest.approx(1, abs=1e-12)
    model.set_params(batch_size=None, eta0=0.5).fit(np.full((12, 1), 0.1), np.arange(12.0))
    np.testing.assert_allclose(model.predict([[0.1], [7.0]]), 5.5)


@pytest.mark.parametrize(
    "convert", [np.int64, np.uint8, np.float32, np.asfortranarray, pd.DataFrame, sparse.csc_array]
)
def test_types_and_layouts_change_nothing(convert):
    X, y = problem()
    X, y = np.round(X + 5), np.round(y)
    model = bv.SGDRegressor(random_state=0, tol=None, max_iter=5)
    assert_same_fit(clone(model).fit(convert(X), y.astype(int)), model.fit(X, y))


@pytest.mark.parametrize("labels", [["no", "yes"], [-1, 1], ["a", "b", "c"]])
def test_labels_come_back_even_from_rows_sorted_by_class(labels):
    y = np.repeat(labels, 30)
    X = np.repeat(np.eye(len(labels)), 30, axis=0)
    model = bv.SGDClassifier("log_loss", penalty=None, learning_rate="constant", eta0=1).fit(X, y)
    assert model.predict(X).tolist() == y.tolist()
    assert np.isfinite(model.coef_).all()


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_value_that_is_not_finite_is_named_with_its_place(loss, bad):
    model, X, y = model_and_problem(loss)
    model.fit(X, y)
    X[17, 3] = bad
    for call in (lambda: clone(model).fit(X, y), lambda: model.predict(X)):
        with pytest.raises(ValueError, match=r"X contains .* at row 17, column 3"):
            call()


@pytest.mark.parametrize(
    "parameters",
    [
        {"loss": "hinge"},
        {"alpha": -1},
        {"eta0": 0},
        {"batch_size": 0},
        {"max_iter": 2.5},
        {"learning_rate": "adam"},
        {"standardize": "yes"},
        {"alpha": 0, "learning_rate": "optimal"},
    ],
)
def test_a_bad_parameter_is_named(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        bv.SGDRegressor(**parameters).fit(*problem())


@pytest.mark.parametrize("row", [1, 2, 3])
def test_a_blow_up_on_one_row_of_many_is_not_missed(row):
    X, y = problem(5000)
    X = np.column_stack([X, 17.0 * (np.arange(len(y)) == row)])
    model = bv.SGDRegressor(learning_rate="constant", tol=None, max_iter=30, random_state=0)
    with pytest.raises(ValueError, match="diverged"):
        model.fit(X, y)


def test_a_huge_max_iter_reserves_no_memory():
    assert bv.SGDRegressor(max_iter=10**12, random_state=0).fit(*problem()).n_iter_ < 100
