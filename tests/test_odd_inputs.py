"""Containers and shapes that are unusual but legal get the usual answer; broken ones an error."""

import functools
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model, model_selection
from sklearn.exceptions import NotFittedError
from sklearn.neighbors import KNeighborsRegressor, kneighbors_graph
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import biasvar as bv
from biasvar.engine.cv_argument import make_plan
from biasvar.engine.dataset import make_dataset, numeric_matrix
from biasvar.engine.splits import Splits
from biasvar.inputs import check_finite, encode_labels
from biasvar.kernels.rows import repeat_set, stack_sets
from tests.test_routes import refit, run

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(60, 4))
y = X @ [1.0, 2.0, 3.0, 4.0] + RANDOM.normal(size=60)


@pytest.mark.parametrize("part", ["data", "indices", "indptr"])
def test_sparse_arrays_may_be_strided(part):
    table = sparse.csr_array(X)
    values = getattr(table, part)
    setattr(table, part, np.column_stack([values, values[::-1]])[:, 0])
    assert_allclose(bv.Ridge().fit(table, y).coef_, bv.Ridge().fit(X, y).coef_)


def test_sparse_index_types_may_differ():
    table = sparse.csr_array(X)
    table.indptr = table.indptr.astype(np.int64)
    assert_allclose(bv.Ridge().fit(table, y).coef_, bv.Ridge().fit(X, y).coef_)


@pytest.mark.parametrize(("part", "value"), [("indices", 60), ("indices", -1), ("indptr", 10**6)])
@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_array])
def test_a_malformed_sparse_matrix_is_refused(kind, part, value):
    table = kind(X)
    getattr(table, part)[3] = value
    with pytest.raises(ValueError, match="malformed sparse matrix"):
        bv.Ridge().fit(table, y)
    with pytest.raises(ValueError, match="malformed sparse matrix"):
        bv.evaluate(bv.Ridge(), table, y)


@pytest.mark.parametrize("name", ["X", "y", "sample_weight"])
@pytest.mark.parametrize("call", [bv.Ridge().fit, functools.partial(bv.evaluate, bv.Ridge())])
def test_a_masked_cell_is_a_missing_one(call, name):
    arguments = {"X": X, "y": y, "sample_weight": np.ones(60)}
    arguments[name] = np.ma.array(arguments[name], copy=True)
    call(**arguments)
    arguments[name][7] = np.ma.masked
    with pytest.raises(ValueError, match=f"{name} contains NaN at row"):
        call(**arguments)


def test_a_sparse_y_and_a_dictionary_of_columns_are_named():
    with pytest.raises(ValueError, match=r"y is sparse.*toarray"):
        bv.Ridge().fit(X, sparse.csr_array(X))
    with pytest.raises(ValueError, match="X must be a table or a list of rows, not dict"):
        bv.evaluate(bv.Ridge(), {"a": X[:, 0]}, y)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", "CF")
def test_one_bad_cell_of_a_large_table_is_found(dtype, order):
    table = np.full((70_001, 3), np.finfo(dtype).max, dtype, order)
    check_finite("X", table)
    table[:] = 1
    table[-1, -1] = np.inf
    with pytest.raises(ValueError, match="infinity at row 70000, column 2"):
        check_finite("X", table)


@given(arrays(st.sampled_from(["?", "i1", "u1", "i8", "u8", "f4", "f8"]), st.integers(1, 80)))
def test_labels_are_encoded_as_by_sorting(values):
    values = np.nan_to_num(values)
    for labels in (values, values % 7, values // 1):
        found, expected = encode_labels("y", labels), np.unique(labels, return_inverse=True)
        assert_array_equal(found[0], expected[0], strict=True)
        assert_array_equal(found[1], expected[1])


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_column_names_are_recorded_and_checked(frame):
    table = frame(dict(zip("abcd", X.T, strict=True)))
    model = bv.Ridge().fit(table, y)
    assert_array_equal(model.feature_names_in_, np.array(list("abcd"), object), strict=True)
    assert_allclose(model.predict(table), bv.Ridge().fit(X, y).predict(X))
    with pytest.raises(ValueError, match="same order"):
        model.predict(table[list("abdc")])
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        model.predict(X)
    assert not hasattr(model.fit(X, y), "feature_names_in_")
    with pytest.warns(UserWarning, match="fitted without feature names"):
        model.predict(table)


def test_a_frame_of_sparse_columns_stays_sparse():
    frame = pd.DataFrame(X * (X > 0)).astype(pd.SparseDtype(float, 0.0))
    assert_array_equal(numeric_matrix(frame).toarray(), X * (X > 0))
    assert numeric_matrix(pd.DataFrame(X).astype(pd.SparseDtype(float, np.nan))) is None


@pytest.mark.parametrize(
    "table", [X.astype("f2"), pd.DataFrame(X * 9).astype({0: "f4", 1: "i2", 2: "f4", 3: "f4"})]
)
def test_drop_ins_keep_the_rounding_of_narrow_types(table):
    model = make_pipeline(StandardScaler(), linear_model.Ridge())
    expected = model_selection.cross_val_score(model, table, y)
    assert_array_equal(bv.cross_val_score(model, table, y), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": None}, "X must be a table"),
        ({"y": y + 1j}, "Complex data"),
        ({"y": np.array([1] * 59 + ["NaT"], "m8[s]")}, "y contains NaN at row 59"),
        ({"groups": np.zeros((60, 2))}, "groups must hold one label for each row"),
        ({"groups": "patient"}, "groups must hold one label for each row"),
        ({"sample_weight": [pd.NA] * 60}, "sample_weight must hold numbers"),
        ({"cv": (np.arange(30), np.arange(30, 60))}, "not a pair"),
        ({"cv": np.arange(60) % 3}, "PredefinedSplit"),
        ({"cv": model_selection.KFold}, "cv must be"),
    ],
)
def test_errors_name_the_argument(change, message):
    with pytest.raises(ValueError, match=message):
        bv.evaluate(bv.Ridge(), **{"X": X, "y": y, **change})


@pytest.mark.parametrize("make", [bv.Ridge, bv.RidgeCV, bv.DecisionTreeRegressor])
def test_a_failed_fit_leaves_the_model_as_it_was(make):
    model = make()
    with pytest.raises(ValueError, match="NaN"):
        model.fit(X, y * np.nan)
    with pytest.raises(NotFittedError):
        model.predict(X)
    before = model.fit(X, y).predict(X)
    with pytest.raises(ValueError, match="NaN"):
        model.fit(X[:, :2], y * np.nan)
    assert_array_equal(model.predict(X), before)
    with pytest.raises(ValueError, match="features"):
        model.predict(X[:, :2])


def test_assigned_coefficients_must_match_the_columns():
    model = bv.Ridge().fit(X, y)
    model.coef_ = model.coef_[:2]
    with pytest.raises(ValueError, match="coef_ has 2"):
        model.predict(X)


def test_settings_need_not_pickle():
    model = bv.RidgeCV(scoring=lambda fitted, X, y: fitted.score(X, y))
    options = {"param_name": "fit_intercept", "param_range": [True, False], "cv": 2}
    expected = model_selection.validation_curve(model, X, y, **options)
    assert_allclose(bv.validation_curve(model, X, y, **options), expected)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.EfficiencyWarning")
def test_precomputed_distances_may_be_sparse():
    model, graph = (
        KNeighborsRegressor(metric="precomputed"),
        kneighbors_graph(X, 40, mode="distance"),
    )
    found, _, pairs = run(model, graph, y, "folds")
    assert_allclose(found, refit(KNeighborsRegressor(), X, y, pairs))
    with pytest.raises(ValueError, match="a column for each"):
        run(model, np.abs(X), y, "folds")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_fold_of_weight_zero_has_no_say_in_ridge_cv():
    weights, alphas = np.repeat([0.0, 1.0], [20, 40]), [1e3, 1e-2, 1e2]
    found = bv.RidgeCV(alphas, cv=3).fit(X, y, weights)
    expected = linear_model.RidgeCV(alphas, cv=2).fit(X[20:], y[20:])
    assert found.alpha_ == expected.alpha_ == 1e-2
    assert_allclose(found.best_score_, expected.best_score_)


def test_an_outlier_in_other_splits_costs_a_shared_test_set_no_digits():
    table, rows = X.copy(), np.arange(60)
    table[0, 0] = 1e14
    pairs = [(rows[:40], rows[40:]), (rows[:30], rows[40:]), (rows[1:40], rows[40:])]
    data = make_dataset(table, y, classify=False)
    train = stack_sets([train for train, _ in pairs])
    splits = Splits(60, repeat_set(rows[40:], 3), train)
    answers = bv.Ridge._learner([bv.Ridge()], data, None).predict(splits, ["predict"], rows[:3])
    assert answers.solved[0, 2]
    expected = refit(linear_model.Ridge(), table, y, pairs[2:])
    assert_allclose(answers.predictions["predict"][0, 40:], expected, rtol=1e-10)


def test_the_decomposition_refuses_other_test_columns():
    frame = pd.DataFrame(X, columns=list("abcd"))
    for other, message in [(frame[list("dcba")], "same order"), (X[:, :3], "X_test has")]:
        with pytest.raises(ValueError, match=message):
            bv.bias_variance_decomp(bv.Ridge(), frame, y, other, y, loss="mse")


@pytest.mark.parametrize("n_columns", [4, 70])
def test_many_targets_equal_scikit_learn(n_columns):
    random = np.random.default_rng(1)
    table, targets = random.normal(size=(30, n_columns)), random.normal(size=(30, 257))
    targets[5, 200] = 1e4  # Its row is refitted, in that block alone.
    options = {"alphas": [0.1, 10.0, 1e3], "alpha_per_target": True, "store_cv_results": True}
    found, expected = (m.RidgeCV(**options).fit(table, targets) for m in (bv, linear_model))
    for name in ("alpha_", "best_score_", "cv_results_", "coef_", "intercept_"):
        assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-7, atol=1e-9)
    for plan, route in [("folds", "moments"), ("loo", "leverage")]:
        predictions, routes, pairs = run(bv.Ridge(), table, targets, plan)
        assert routes == {route}
        expected = refit(linear_model.Ridge(), table, targets, pairs)
        assert_allclose(predictions.reshape(-1, 1), expected, atol=1e-8)


def test_memory_grows_in_proportion_to_the_targets():
    def peak(n_targets):
        targets = np.random.default_rng(2).normal(size=(60, n_targets))
        tracemalloc.start()
        bv.RidgeCV().fit(X, targets)
        bv.cross_val_score(bv.Ridge(), X, targets, cv=2)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(200)  # Loads the kernels.
    assert peak(1600) < 6 * peak(400)


@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "NaN at row 2"), (np.inf, "infinity"), (1e170, "overflow")]
)
def test_penalised_leverage_refuses_a_bad_value_in_a_lone_column(value, message):
    with pytest.raises(ValueError, match=message):
        bv.leverage(np.array([[1.0], [2.0], [value], [4.0]]), alpha=1.0)


@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
@pytest.mark.parametrize(
    "cv",
    [
        model_selection.KFold(3),
        model_selection.LeaveOneOut(),
        model_selection.ShuffleSplit(2),
        [(np.arange(30), np.arange(30, 60))],
    ],
)
def test_a_splitter_may_not_divide_a_group(cv):
    with pytest.raises(ValueError, match="trains on others of its group"):
        bv.evaluate(bv.Ridge(), X, y, cv=cv, groups=np.arange(60) % 5)


def test_any_splitter_that_keeps_groups_whole_is_accepted():
    data = make_dataset(X, y, classify=False, groups=np.arange(60) // 10)
    assert make_plan(model_selection.KFold(3), data).n_splits == 3
