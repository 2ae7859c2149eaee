import math
import warnings

import numba
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import datasets, linear_model
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from biasvar import LogisticRegression
from biasvar.engine import refit
from biasvar.engine.logistic_fits import as_labelled
from biasvar.kernels.arrays import frozen
from biasvar.kernels.elementary import exp_minus, log_above_one, log_one_plus
from biasvar.kernels.logistic.likelihood import Point, Sample, expand_at
from biasvar.kernels.parallel import SOLO
from tests.oracles.penalised import log_loss_sum, logistic_objective, logistic_violation, refitted
from tests.penalised_cases import classification, pairs_of, resampled

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
compiled_exp_minus = numba.njit(exp_minus)


@parametrize_with_checks([LogisticRegression(), LogisticRegression(l1_ratio=0.5)])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_published_coefficients_for_default(reference_data, published):
    table = pd.read_csv(reference_data / "Default.csv")
    table = table.assign(income=table.income / 1000, student=table.student == "Yes")
    for fit in published["default"]["logistic_published"]:
        model = LogisticRegression(C=np.inf).fit(table[fit["columns"]], table.default)
        assert [f"{value:.4f}" for value in (*model.intercept_, *model.coef_[0])] == fit["coef"]


@given(st.integers(0, 999), st.integers(2, 4), st.booleans())
def test_derivatives_match_finite_differences(seed, classes, is_sparse):
    rng, n_scores = np.random.default_rng(seed), 1 if classes == 2 else classes
    X, y = classification(20, 3, classes, seed)
    X[X < -0.5] = 0
    weights, theta = rng.uniform(0, 2, 20), rng.normal(size=n_scores * 4)
    matrix = sparse.csr_array(X) if is_sparse else X
    data = as_labelled(matrix, frozen(y, np.int64), n_scores, True)
    sample = Sample(frozen(np.arange(20), np.int64), frozen(weights), frozen(np.ones(classes)))

    def expand(theta):
        point = Point(np.empty(len(theta) + 1), np.empty((20, n_scores)))
        hessian = np.empty((len(theta), len(theta)))
        expand_at(SOLO, data, sample, theta, point, hessian)
        return point.sums, hessian

    sums, hessian = expand(theta)
    parts = theta.reshape(n_scores, 4)
    assert_allclose(sums[-1], log_loss_sum(X, y, weights, parts[:, :3], parts[:, 3]), rtol=1e-13)
    steps = 1e-5 * np.eye(len(theta))
    slopes = np.array([expand(theta + step)[0] - expand(theta - step)[0] for step in steps]) / 2e-5
    assert_allclose(sums[:-1], slopes[:, -1], atol=1e-7)
    assert_allclose(hessian, slopes[:, :-1], atol=1e-7)


@given(
    seed=st.integers(0, 9999),
    shape=st.sampled_from([(60, 1), (80, 6), (15, 25)]),
    classes=st.integers(2, 4),
    C=st.sampled_from([0.01, 1.0, 100.0]),
    l1_ratio=st.sampled_from([0.0, 0.4, 1.0]),
    fit_intercept=st.booleans(),
)
def test_solution_is_optimal_on_unscaled_columns(seed, shape, classes, C, l1_ratio, fit_intercept):
    rng = np.random.default_rng(seed)
    X, y = classification(*shape, classes, seed)
    X, weights = X * 10.0 ** rng.integers(-2, 4, shape[1]), rng.uniform(0.1, 3, len(y))
    model = LogisticRegression(C=C, l1_ratio=l1_ratio, fit_intercept=fit_intercept, tol=1e-8)
    assert logistic_violation(model.fit(X, y, weights), X, y, weights) < 1e-7


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("l1_ratio", [0.0, 0.5, 1.0])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_wide_solution_is_optimal(classes, l1_ratio, convert):
    X, y = classification(80, 1500, classes)
    X[X < 0.5] = 0
    model = LogisticRegression(l1_ratio=l1_ratio).fit(convert(X), y)
    assert logistic_violation(model, X, y) < 1e-4
    assert l1_ratio == 0 or (model.coef_ == 0).mean() > 0.8


@pytest.mark.filterwarnings("ignore:lbfgs failed")
@pytest.mark.parametrize("load", [datasets.load_breast_cancer, datasets.load_wine])
def test_objective_is_at_least_as_good_as_scikit_learns(load):
    X, y = load(return_X_y=True)
    exact = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(X, y)
    model = LogisticRegression().fit(X, y)
    assert logistic_objective(model, X, y) <= logistic_objective(exact, X, y) + 1e-10
    assert_allclose(model.predict_proba(X), exact.predict_proba(X), atol=1e-4)
    assert_allclose(np.exp(model.predict_log_proba(X)), model.predict_proba(X))


@pytest.mark.parametrize("class_weight", ["balanced", {0: 3.0, 2: 0.5}])
def test_class_weights_mean_what_they_do_in_scikit_learn(class_weight):
    X, y = classification(90, 3, 3)
    weights, settings = (
        np.linspace(0.2, 3, 90) * (1 + y),
        {"class_weight": class_weight, "tol": 1e-10},
    )
    theirs = linear_model.LogisticRegression(solver="newton-cholesky", **settings).fit(
        X, y, weights
    )
    assert_allclose(
        LogisticRegression(**settings).fit(X, y, weights).coef_, theirs.coef_, atol=1e-7
    )


@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
@pytest.mark.parametrize(
    "convert", [sparse.csr_array, sparse.csc_matrix, np.asfortranarray, np.float32, np.int16]
)
def test_storage_changes_nothing(convert, l1_ratio):
    X, y = classification(60, 4, 3)
    X, model = np.round(X), LogisticRegression(l1_ratio=l1_ratio)
    assert_allclose(model.fit(convert(X), y).coef_, model.fit(X, y).coef_, atol=1e-9)


@pytest.fixture
def no_refits(monkeypatch):
    monkeypatch.setattr(refit, "fit_rows", lambda *_: pytest.fail("a split was refitted"))


@pytest.mark.parametrize("kind", ["folds", "bootstrap", "subsets", "loo"])
@pytest.mark.parametrize(
    ("classes", "settings", "scaled"),
    [
        (2, {}, False),
        (3, {}, True),
        (2, {"l1_ratio": 1.0}, True),
        (3, {"l1_ratio": 0.5, "class_weight": "balanced"}, False),
        (2, {"fit_intercept": False, "class_weight": {0: 2.0}}, False),
    ],
)
def test_compiled_route_equals_looping_over_fit(kind, classes, settings, scaled, no_refits):
    X, y = classification(48, 4, classes)
    X, weights = X * [1, 30, 0.1, 1] + [0, 0, 0, 500], np.linspace(0, 2, 48)
    models = [LogisticRegression(C=C, **settings) for C in (3.0, 0.2)]
    models = [make_pipeline(StandardScaler(), m) for m in models] if scaled else models
    pairs = pairs_of(kind, 48)
    values, routes = resampled(models, X, y, "loo" if kind == "loo" else pairs, weights)
    assert routes == {"compiled"}
    for model, own in zip(models, values, strict=True):
        assert_allclose(own, refitted(model, X, y, pairs, weights), atol=5e-5)


@pytest.mark.parametrize(
    "settings", [{}, {"C": 1e9}, {"C": np.inf}, {"l1_ratio": 1.0}, {"tol": 0.3}, {"max_iter": 1}]
)
def test_held_out_labels_never_reach_their_own_predictions(settings):
    X, y = classification(200, 3)
    pairs = pairs_of("folds", 200)
    test = pairs[0][1]
    # One column is set in the test rows alone, and another differs from column 0 only there.
    X = np.c_[X, np.isin(np.arange(200), test[:20]), X[:, 0]]
    X[test, 4] = X[test, 1]
    flipped = y.copy()
    flipped[test] = 1 - y[test]
    model = LogisticRegression(**settings)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        one, other = (resampled([model], X, labels, pairs)[0][0, :50] for labels in (y, flipped))
    assert_allclose(one, other, atol=1e-6)


def test_leave_one_out_moves_although_the_full_fit_nearly_solves_each_split(no_refits):
    X, y = classification(3000, 2)
    model, rows = LogisticRegression(), np.arange(3000)
    exact = LogisticRegression(tol=1e-12)
    pairs = [(np.delete(rows, row), rows[[row]]) for row in range(5)]
    change = refitted(exact, X, y, pairs) - exact.fit(X, y).predict_proba(X[:5])
    found = resampled([model], X, y, pairs)[0][0] - exact.predict_proba(X[:5])
    assert_allclose(found, change, rtol=1e-3)


@pytest.mark.parametrize("settings", [{}, {"C": np.inf}, {"C": 0.1, "l1_ratio": 1.0}])
def test_large_folds_equal_looping_over_fit(settings, no_refits):
    X, y = classification(12_000, 4)
    order = y.argsort()
    X, y = np.c_[X, np.arange(12_000) % 300 == 1][order], y[order]  # Sorted, with a rare column.
    model, pairs = LogisticRegression(**settings), pairs_of("folds", 12_000)
    assert_allclose(resampled([model], X, y, pairs)[0][0], refitted(model, X, y, pairs), atol=5e-4)


@given(st.floats(0, 690))
def test_vectorised_functions_match_the_c_library(size):
    small = math.exp(-size)
    assert_allclose(compiled_exp_minus(size), small, rtol=4e-16 * (2 + size))
    assert_allclose(log_one_plus(small), math.log1p(small), rtol=1e-15)
    assert_allclose(log_above_one(1.0 + size), math.log(1.0 + size), rtol=1e-15)


@pytest.mark.parametrize(("n", "p", "classes"), [(12_000, 20, 2), (6_000, 8, 3), (1_500, 45, 6)])
def test_sampled_and_shared_curvatures_reach_the_minimum(n, p, classes):
    X, y = classification(n, p, classes)
    X += X[:, :1]
    X[:, -1] = 1e3 * np.isin(np.arange(n), [1, 7, 11, 13])  # A sample of rows misses these.
    exact = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(X, y)
    least = logistic_objective(exact, X, y)
    assert logistic_objective(LogisticRegression().fit(X, y), X, y) <= least * (1 + 1e-6)


@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
def test_threads_change_no_bit(l1_ratio):
    X, y = classification(20_000, 8)
    models = [LogisticRegression(l1_ratio=l1_ratio)]
    assert_array_equal(*(resampled(models, X, y, 3, n_jobs=jobs)[0] for jobs in (1, 2)))


def test_dependent_columns_share_and_empty_ones_get_nothing():
    X, y = classification(100, 2)
    plain = LogisticRegression(C=np.inf).fit(X, y)
    padded = LogisticRegression(C=np.inf).fit(np.c_[X, X[:, 0], np.zeros(100), [0.1] * 100], y)
    first, second = plain.coef_[0]
    assert_allclose(padded.coef_[0], [first / 2, second, first / 2, 0, 0], atol=1e-3)


def test_units_and_offsets_change_no_probability():
    X, y = classification(100, 3)
    moved = X * [1e-12, 1e6, 5e12] + [0, 0, 2e14]
    model = LogisticRegression(C=np.inf)
    assert_allclose(
        model.fit(moved, y).predict_proba(moved), model.fit(X, y).predict_proba(X), atol=1e-6
    )


def test_a_far_outlier_neither_stops_a_fit_early_nor_spoils_a_fold():
    X, y = classification(50, 2)
    plain, pairs = LogisticRegression().fit(X[1:], y[1:]), pairs_of("folds", 50)
    X[0, 0] = 1e10 * np.sign(plain.coef_[0, 0]) * (2 * y[0] - 1)
    assert_allclose(LogisticRegression().fit(X, y).coef_, plain.coef_, atol=1e-4)
    values = resampled([plain], X, y, pairs)[0][0]
    assert_allclose(values, refitted(plain, X, y, pairs), atol=5e-5)


def test_weights_equal_repeats_and_a_weight_of_zero_hides_a_corrupt_row():
    X, y = classification(40, 3)
    counts = np.arange(40) % 4
    repeated = LogisticRegression().fit(X.repeat(counts, axis=0), y.repeat(counts))
    X[counts == 0] = 1e300
    assert_allclose(LogisticRegression().fit(X, y, counts).coef_, repeated.coef_, atol=1e-8)
    assert_allclose(
        LogisticRegression(C=1e-9).fit(X, y, 1e9 * counts).coef_, repeated.coef_, atol=1e-8
    )


@pytest.mark.parametrize("labels", [np.array(["no", "yes"]), np.array([-1, 1])])
def test_labels_come_back(labels):
    X, y = classification(40, 2)
    assert_array_equal(
        LogisticRegression().fit(X, labels[y]).predict(X),
        labels[LogisticRegression().fit(X, y).predict(X)],
    )


@pytest.mark.parametrize("case", ["complete", "partial", "three classes"])
def test_separation_gives_finite_output_and_a_warning(case):
    X, y = np.arange(10.0)[:, None], np.arange(10) >= 5
    if case == "partial":
        X, y = classification(300, 2)
        X = np.c_[X, X[:, 0] + (np.arange(300) < 30) * y]
    if case == "three classes":
        X, y = datasets.load_iris(return_X_y=True)
    with pytest.warns(ConvergenceWarning, match="separated"):
        model = LogisticRegression(C=np.inf).fit(X, y)
    assert np.isfinite(model.predict_log_proba(X)).all()


def test_a_constant_feature_gives_the_intercept_only_model():
    model = LogisticRegression(C=np.inf).fit(np.full((8, 1), 0.1), np.arange(8) < 2)
    assert_allclose(model.predict_proba([[7.0]]), [[0.75, 0.25]])


def test_warm_start_resumes_and_stopping_short_warns():
    X, y = datasets.load_breast_cancer(return_X_y=True)
    model = LogisticRegression(max_iter=1, warm_start=True)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        objectives = [logistic_objective(model.fit(X, y), X, y) for _ in range(2)]
    assert objectives[1] < objectives[0]


@pytest.mark.parametrize(
    "settings",
    [{"C": 0}, {"C": np.nan}, {"l1_ratio": 2}, {"tol": -1}, {"max_iter": 0}, {"class_weight": "x"}],
)
def test_bad_parameters_are_named(settings):
    X, y = classification(20, 2)
    with pytest.raises(ValueError, match=next(iter(settings))):
        resampled([LogisticRegression(**settings)], X, y, 2)


@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "NaN at row 3, column 1"), (1e200, "overflow")]
)
@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
def test_bad_values_are_named(value, message, l1_ratio):
    X, y = classification(20, 2)
    X[3, 1] = value
    with pytest.raises(ValueError, match=message):
        LogisticRegression(l1_ratio=l1_ratio).fit(X, y)


def assert_reaches_the_minimum(X, y):
    def objective(model):
        chances = model.predict_proba(X)[np.arange(len(y)), y]
        return (0.5 * np.sum(model.coef_**2) - np.log(chances).sum()) / len(y)

    exact = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-10, max_iter=300)
    assert objective(LogisticRegression().fit(X, y)) < objective(exact.fit(X, y)) + 1e-3


def test_rare_large_values_that_a_sample_of_rows_misses():
    rng = np.random.default_rng(3)
    X = rng.normal(size=(100_000, 30))
    y = (2 * X[:, -1] + rng.logistic(size=len(X)) > 0) * 1
    X[:, :3] = 0
    for column in range(3):
        X[rng.choice(len(X), 3), column] = 1e4
    assert_reaches_the_minimum(X, y)


def test_a_strong_common_factor_in_a_wide_table():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 1500))
    y = (1.5 * X[:, -2:] + rng.gumbel(size=(1000, 2))).argmax(axis=1)
    assert_reaches_the_minimum(X + 1000 * rng.normal(size=(1000, 1)), y)


def wide_case(classes, flaw):
    rng = np.random.default_rng(classes)
    X, y = classification(300, 420, classes)
    weights = rng.uniform(0.5, 2, 300)
    if flaw == "factors":
        X += 5 * rng.normal(size=(300, 3)) @ rng.normal(size=(3, 420))
    if flaw == "beyond float32":
        X[:, :2] *= [1e45, 1e-50]
    if flaw == "corrupt rows":
        X[::7], weights[::7] = 1e300, 0
    return X, y, weights


@pytest.mark.parametrize("classes", [2, 3, 4, 7])
@pytest.mark.parametrize("flaw", ["none", "factors", "beyond float32", "corrupt rows"])
def test_steps_in_float32_leave_no_trace(classes, flaw):
    X, y, weights = wide_case(classes, flaw)
    kept = weights > 0
    tight = LogisticRegression(tol=1e-10, max_iter=1000).fit(X, y, weights)
    default = LogisticRegression().fit(X, y, weights)
    X, y, weights = X[kept], y[kept], weights[kept]
    assert logistic_violation(tight, X, y, weights) < 1e-9
    assert_allclose(default.predict_proba(X), tight.predict_proba(X), atol=1e-3)


def test_wide_folds_equal_looping_over_fit_on_any_number_of_threads(no_refits):
    X, y, weights = wide_case(3, "factors")
    model, pairs = LogisticRegression(), pairs_of("folds", 300)[:3]
    one, two = (resampled([model], X, y, pairs, weights, n_jobs=jobs)[0][0] for jobs in (1, 2))
    assert_array_equal(one, two)
    assert_allclose(one, refitted(model, X, y, pairs, weights), atol=1e-6)


def test_wide_separation_gives_a_warning():
    X, y, _ = wide_case(2, "none")
    with pytest.warns(ConvergenceWarning, match="separated"):
        assert LogisticRegression(C=np.inf).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
def test_a_sparse_tables_full_column_may_have_a_large_offset(l1_ratio):
    rng = np.random.default_rng(0)
    X, signal = rng.normal(size=(150, 400)) * (rng.random((150, 400)) < 0.05), rng.normal(size=150)
    X[:, 0], y = 1.7e9 + 100 * signal, signal + 0.3 * rng.normal(size=150) > 0
    model, pairs = LogisticRegression(l1_ratio=l1_ratio), pairs_of("folds", 150)
    found = resampled([model], sparse.csr_array(X), y, pairs)[0][0]
    assert_allclose(found, refitted(model, X, y, pairs), atol=2e-3)


def test_a_weak_penalty_on_wide_counts_leaves_no_oversized_coefficients():
    for seed in range(40):
        rng = np.random.default_rng(seed)
        X, y = np.exp(2 * rng.normal(size=(40, 470))).round(), np.arange(40) % 2
        found, least = (
            logistic_objective(LogisticRegression(C=1e3, tol=tol).fit(X, y), X, y)
            for tol in (1e-4, 1e-9)
        )
        assert found < 2 * least


def test_the_last_step_does_not_overturn_confident_rows():
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X, y = 1e12 * (rng.normal(size=(500, 192)) > 2.4), rng.integers(2, size=500)
        found, least = (
            logistic_objective(LogisticRegression(tol=tol).fit(X, y), X, y) for tol in (1e-4, 1e-9)
        )
        assert found == pytest.approx(least, abs=1e-5)
