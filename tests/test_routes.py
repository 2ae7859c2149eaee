"""The `moments` and `leverage` routes change the time, never the answer."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import clone, linear_model
from sklearn.model_selection import (
    LeavePOut,
    RepeatedKFold,
    ShuffleSplit,
    TimeSeriesSplit,
    cross_val_predict,
    learning_curve,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

import biasvar as bv
from biasvar.engine import plans, ridge_wide
from biasvar.engine.cv_argument import make_plan
from biasvar.engine.dataset import make_dataset
from biasvar.engine.resampling import Resampler
from tests.oracles import ridge as oracle
from tests.test_ridge import draw

PLANS = {
    "folds": lambda data: make_plan(3, data),
    "holdout": lambda data: make_plan(0.3, data),
    "loo": lambda data: make_plan("loo", data),
    "repeated": lambda data: make_plan(RepeatedKFold(n_splits=2, n_repeats=2), data),
    "shuffled": lambda data: make_plan(ShuffleSplit(3, test_size=0.3), data),
    "time": lambda data: make_plan(TimeSeriesSplit(2), data),
    "bootstrap": lambda data: plans.bootstrap(data, 5, seed=0),
    "subsets": lambda data: plans.nested_subsets(
        make_plan(2, data), [data.n_rows // 3, data.n_rows // 2]
    ),
}


def run(model, X, y, plan, weights=None):
    """Return the engine's predictions, the routes that it took, and the plan's pairs."""
    data = make_dataset(X, y, classify=False, sample_weight=weights)
    plan = PLANS[plan](data) if isinstance(plan, str) else make_plan(plan, data)
    outcomes = list(Resampler([model], data).outcomes(plan, ["predict"]))
    predictions = np.concatenate([outcome.predictions["predict"][0] for outcome in outcomes])
    return predictions, {outcome.route for outcome in outcomes}, list(plan.pairs())


def refit(model, X, y, pairs):
    each = [clone(model).fit(X[train], y[train]).predict(X[test]) for train, test in pairs]
    return np.concatenate(each).reshape(-1, 1)


def assert_same(found, expected):
    assert_allclose(found, expected, rtol=1e-9, atol=1e-9)


@settings(max_examples=4 * settings.default.max_examples)
@given(
    st.sampled_from(list(PLANS)),
    st.sampled_from([(13, 1), (14, 3), (7, 9)]),
    st.sampled_from([0.0, 1e-8, 0.7]),
    st.sampled_from(["plain", "duplicate", "constant", "rare", "units"]),
    st.booleans(),
    st.booleans(),
    st.integers(0, 999),
)
def test_routes_equal_exact_refits(plan, shape, alpha, kind, scale, weighted, seed):
    X, y = draw(*shape, seed, targets=(2,))
    X[:, -1] = {
        "plain": X[:, -1],
        "duplicate": 2 * X[:, 0],
        "constant": 0.25,
        "rare": np.arange(len(X)) == 1,
        "units": 1e4 * X[:, -1],
    }[kind]
    weights = np.random.default_rng(seed).integers(1, 9, len(X)) / 2 if weighted else None
    fit_intercept = scale or bool(seed % 2)
    model = bv.Ridge(alpha, fit_intercept=fit_intercept)
    model = make_pipeline(StandardScaler(), model) if scale else model
    found, _, pairs = run(model, X, y, plan, weights)
    options = {"alpha": alpha, "scale": scale, "fit_intercept": fit_intercept}
    assert_same(found, oracle.refit_each(pairs, X, y, weights, **options))


@pytest.mark.parametrize("plan", PLANS)
@pytest.mark.parametrize(
    "model",
    [
        linear_model.Ridge(3.0),
        linear_model.LinearRegression(fit_intercept=False),
        make_pipeline(StandardScaler(), linear_model.LinearRegression()),
        make_pipeline(StandardScaler(), linear_model.Ridge(fit_intercept=False)),
        make_pipeline(StandardScaler(with_mean=False), bv.Ridge(fit_intercept=False)),
        make_pipeline(PolynomialFeatures(2), StandardScaler(with_std=False), bv.Ridge()),
        make_pipeline(PolynomialFeatures(2), "passthrough", linear_model.LinearRegression()),
    ],
)
def test_scikit_learn_models_and_pipelines_take_fast_routes(model, plan):
    X, y = draw(45, 2)
    X = X * [1, 4] + 2
    found, routes, pairs = run(model, X, y, plan)
    assert "refit" not in routes
    assert_same(found, refit(model, X, y, pairs))


@pytest.mark.parametrize("plan", [plan for plan in PLANS if plan != "loo"])
@pytest.mark.parametrize("convert", [np.asarray, np.asfortranarray, sparse.csr_array])
def test_large_tables_share_rows_between_splits(plan, convert):
    X, y = draw(9000, 20)
    found, routes, pairs = run(bv.Ridge(), convert(X), y, plan)
    assert routes == {"moments"}
    assert_same(found, refit(linear_model.Ridge(), X, y, pairs))


@pytest.mark.parametrize(("plan", "route"), [("folds", "moments"), ("loo", "leverage")])
@pytest.mark.parametrize("model", [linear_model.Ridge(), linear_model.LinearRegression()])
def test_wide_tables_take_the_dual_form(model, plan, route):
    X, y = draw(20, 300)
    found, routes, pairs = run(model, X, y, plan)
    assert routes == {route}
    assert_same(found, refit(model, X, y, pairs))


@pytest.mark.parametrize("plan", ["folds", "loo", "bootstrap"])
@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize(("centre", "scale"), [(True, True), (False, True), (True, False)])
@pytest.mark.parametrize("kind", [linear_model.Ridge, linear_model.LinearRegression])
def test_wide_tables_behind_a_scaler(kind, centre, scale, fit_intercept, plan):
    X, y = draw(12, 300)
    X = X * np.linspace(0.5, 3, 300) + 1
    X[:, 7] = 0.1
    scaler = StandardScaler(with_mean=centre, with_std=scale)
    model = make_pipeline(scaler, kind(fit_intercept=fit_intercept))
    found, routes, pairs = run(model, X, y + 5, plan)
    assert routes == {"moments"}
    assert_same(found, refit(model, X, y + 5, pairs))


@pytest.mark.parametrize("shape", [(24, 300), (24, 30), (60, 5)])
@pytest.mark.parametrize("alpha", [0.0, 1e-6, 1.0])
@pytest.mark.parametrize("kind", ["offset", "constant", "plain"])
def test_a_scalers_rounding_reaches_a_model_with_no_intercept(kind, alpha, shape):
    X, y = draw(*shape)
    X = {"offset": X + 1e7, "constant": np.insert(X, 0, 0.1, axis=1), "plain": X + 9}[kind]
    model = make_pipeline(StandardScaler(), bv.Ridge(alpha, fit_intercept=False))
    found, _, pairs = run(model, X, y + 50, "folds")
    assert_same(found, refit(model, X, y + 50, pairs))


@pytest.mark.parametrize("plan", ["folds", "loo"])
def test_a_scaler_hides_the_offset_whose_rounding_parts_two_columns(plan):
    X, y = draw(40, 3)
    X[:, 2] = 3 * X[:, 0] + 1e5
    model = make_pipeline(StandardScaler(), bv.LinearRegression())
    found, _, pairs = run(model, X, y, plan)
    assert_same(found, refit(model, X, y, pairs))


@pytest.mark.parametrize("held_out", [1e15, 0.0])
def test_held_out_rows_do_not_choose_a_sparse_columns_offset(held_out):
    rng = np.random.default_rng(0)
    column, train = rng.integers(-99, 99, size=(9000, 1)) / 32, np.arange(1000)
    y = column[:, 0] + rng.normal(size=9000)
    column[train] += 1e6
    column[1100:] = held_out
    column[1000:1100] += 1e6
    rest = sparse.random_array((9000, 4100), density=0.002, rng=0, format="csr")
    X = sparse.hstack([column, rest], format="csr")
    expected = bv.Ridge().fit(X[train], y[train])
    weighted = bv.Ridge().fit(X, y, np.arange(9000) < 1000)
    assert_allclose(weighted.coef_, expected.coef_, atol=1e-9)
    test = np.arange(1000, 1100)
    found, routes, _ = run(bv.Ridge(), X, y, [(train, test), (np.arange(1100, 9000), test)])
    assert routes == {"compiled"}
    assert_allclose(found[:100, 0], expected.predict(X[test]), atol=1e-8)


@pytest.mark.parametrize("plan", ["folds", "bootstrap", "subsets", "time"])
def test_short_splits_of_a_square_table_take_the_dual_form(plan):
    X, y = draw(60, 25 if plan in ("subsets", "time") else 50)
    found, routes, pairs = run(linear_model.LinearRegression(), X, y, plan)
    assert routes == {"moments"}
    assert_same(found, refit(linear_model.LinearRegression(), X, y, pairs))


@pytest.mark.parametrize(("plan", "fit_intercept"), [("folds", True), ("bootstrap", False)])
@pytest.mark.parametrize("shape", [(1500, 600), (500, 3000)])
def test_large_sparse_tables_iterate(shape, plan, fit_intercept, monkeypatch):
    monkeypatch.setattr("biasvar.engine.ridge_learner._direct_learner", lambda *_: None)
    X = sparse.random_array(shape, density=0.005, rng=0, format="csr")
    y = draw(shape[0], 1)[1]
    found, routes, pairs = run(bv.Ridge(fit_intercept=fit_intercept), X, y, plan)
    assert routes == {"compiled"}
    assert_same(
        found, refit(linear_model.Ridge(fit_intercept=fit_intercept), X.toarray(), y, pairs)
    )


@pytest.mark.parametrize("noise", [1e-6, 0.1, 1.0])
def test_errors_from_moments_equal_those_of_predictions(noise):
    X = np.tile(draw(600, 2)[0], 30)
    y = X.mean(axis=1) + noise * np.cos(np.arange(600))
    settings = {"cv": 3, "scoring": "neg_mean_squared_error", "train_sizes": [0.3, 0.5, 1.0]}
    found = bv.learning_curve(bv.Ridge(), X, y, **settings)
    expected = learning_curve(bv.Ridge(), X, y, **settings)
    assert_allclose(found[1:], expected[1:], rtol=1e-9)


@pytest.mark.parametrize("plan", ["folds", "bootstrap", "time"])
@pytest.mark.parametrize(("alpha", "fit_intercept"), [(0.0, True), (1e-9, True), (0.0, False)])
@pytest.mark.parametrize("has_duplicate", [False, True])
def test_nearly_dependent_columns_need_no_refits(has_duplicate, alpha, fit_intercept, plan):
    X, y = draw(45, 4)
    X[:, 2] = X[:, 0] - X[:, 1] + 1e-7 * X[:, 2]
    X[:, 3] = 2 * X[:, 0] if has_duplicate else X[:, 3] + 50
    data = make_dataset(X, y, classify=False)
    learner = Resampler([bv.Ridge(alpha, fit_intercept=fit_intercept)], data).families[0].learner
    resamples = PLANS[plan](data)
    answers = [learner.predict(splits, ["predict"], None) for splits in resamples.batches()]
    assert all(each.solved.all() for each in answers)
    found = np.concatenate([each.predictions["predict"][0] for each in answers])
    options = {"alpha": alpha, "fit_intercept": fit_intercept}
    assert_same(found, oracle.refit_each(resamples.pairs(), X, y, **options))


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("alpha", [0.0, 2.0])
@pytest.mark.parametrize("kind", ["dense", "scaled", "sparse", "weighted"])
def test_splits_of_few_rows_are_solved_apart(kind, alpha, fit_intercept, monkeypatch):
    X, y = draw(600, 1500)
    X, weights = X + 1.0, np.arange(600) % 3 if kind == "weighted" else None
    pairs = [(np.r_[500:530, 7, 7], np.r_[590, 3, 7]), (np.r_[40:0:-1], np.r_[100:120])]
    model = bv.Ridge(alpha, fit_intercept=fit_intercept)
    model = make_pipeline(StandardScaler(), model) if kind == "scaled" else model
    table = sparse.csr_array(X) if kind == "sparse" else X
    sizes, fit_duals = [], ridge_wide.fit_duals
    monkeypatch.setattr(
        ridge_wide, "fit_duals", lambda K, *rest: sizes.append(K.shape[1]) or fit_duals(K, *rest)
    )
    found, routes, _ = run(model, table, y, pairs, weights)
    assert (routes, len(sizes)) == ({"moments"}, 2)
    assert max(sizes) <= 60
    keywords = [{} if weights is None else {"sample_weight": weights[rows]} for rows, _ in pairs]
    each = [
        clone(model).fit(X[train], y[train], **own).predict(X[test])
        for (train, test), own in zip(pairs, keywords, strict=True)
    ]
    assert_same(found[:, 0], np.concatenate(each))
    X[590, 4] = np.nan
    with pytest.raises(ValueError, match="row 590"):
        run(model, X, y, pairs, weights)


def test_a_scaler_does_not_magnify_a_logistic_columns_last_bit():
    X, y = draw(90, 3)
    X[:, 1], y = np.where(X[:, 1] > 0, 0.1, np.nextafter(0.1, 1)), y > np.median(y)
    model = make_pipeline(StandardScaler(), bv.LogisticRegression(tol=1e-10))
    expected = cross_val_predict(model, X, y, method="predict_proba")
    assert_allclose(bv.cross_val_predict(model, X, y, method="predict_proba"), expected, atol=1e-8)


def test_many_folds_merge_in_groups():
    X, y = draw(75, 3)
    model = make_pipeline(StandardScaler(), linear_model.Ridge())
    for cv in ("loo", 37, [(np.delete(np.arange(75), row), [row]) for row in range(35)]):
        found, routes, pairs = run(model, X, y, cv)
        assert routes == {"moments"}
        assert_same(found, refit(model, X, y, pairs))


def test_overlapping_test_sets():
    X, y = draw(9, 2)
    found, routes, pairs = run(bv.Ridge(), X, y, LeavePOut(2))
    assert routes == {"moments"}
    assert_same(found, refit(linear_model.Ridge(), X, y, pairs))


class ShiftedRidge(linear_model.Ridge):
    def predict(self, X):
        return super().predict(X) + 1


@pytest.mark.parametrize("plan", ["folds", "loo"])
@pytest.mark.parametrize(
    "model",
    [
        linear_model.LinearRegression(),  # It drops the small column.
        linear_model.Ridge(solver="lsqr"),
        linear_model.Ridge(positive=True),
        ShiftedRidge(),
    ],
)
def test_models_that_moments_cannot_match_are_refitted(model, plan):
    X, y = draw(30, 2)
    X[:, 1] *= 1e7
    found, routes, pairs = run(model, X, y, plan)
    assert routes == {"refit"}
    assert_array_equal(found, refit(model, X, y, pairs))


def test_auto_leave_one_out_on_raw_powers(reference_data, published):
    table = pd.read_csv(reference_data / "Auto.csv")
    x, y = table[["horsepower"]].to_numpy(float), table["mpg"].to_numpy()
    for degree, expected in enumerate(published["auto"]["loo_mse_computed_at_60_digits"], 1):
        found, routes, _ = run(bv.LinearRegression(), x ** np.arange(1, degree + 1), y, "loo")
        assert routes == {"leverage"}
        assert np.mean((found[:, 0] - y) ** 2) == pytest.approx(float(expected), rel=1e-9)


@pytest.mark.parametrize("shape", [(20, 3), (6, 5)])
def test_rows_of_leverage_one_equal_real_refits(shape):
    X, y = draw(*shape)
    X[:, 0] = np.arange(len(X)) == 4
    found, _, pairs = run(bv.LinearRegression(), X, y, "loo")
    assert_same(found, oracle.refit_each(pairs, X, y))


@pytest.mark.parametrize("scale", [False, True])
def test_category_seen_only_in_the_test_fold_gets_no_weight(scale):
    X, y = draw(40, 1)
    X = np.column_stack([X, np.eye(4)[np.append(3, np.arange(39) % 3)]])
    model = make_pipeline(*[StandardScaler()] * scale, bv.LinearRegression())
    found, routes, pairs = run(model, X, y, 5)
    assert routes == {"moments"}
    assert_same(found, oracle.refit_each(pairs, X, y, scale=scale))


@pytest.mark.parametrize("plan", ["folds", "loo", "bootstrap"])
@pytest.mark.parametrize("place", ["one column", "two columns", "target"])
def test_held_out_outlier_cancels_no_digits(plan, place):
    X, y = draw(51, 3)
    if place == "target":
        y[7] = 1e10
    else:
        X[7, : 1 + (place == "two columns")] = 1e10
    found, _, pairs = run(bv.Ridge(), X, y, plan)
    is_held_out = np.concatenate([np.full(len(test), 7 in test) for _, test in pairs])
    assert is_held_out.any()
    assert_same(found[is_held_out], oracle.refit_each(pairs, X, y, alpha=1.0)[is_held_out])


@pytest.mark.parametrize("model", [bv.LinearRegression(), linear_model.LinearRegression()])
def test_constant_feature_gives_the_intercept_only_model(model):
    X, y = np.array([[0.1]] * 7 + [[5.0]]), np.arange(8.0)
    found, _, _ = run(model, X, y, [(np.arange(7), [7])])
    assert found.item() == pytest.approx(3.0)


@given(st.sampled_from(["folds", "loo", "holdout"]), st.floats(-1e9, 1e9), st.booleans())
def test_a_held_out_target_never_changes_its_own_prediction(plan, value, scale):
    X, y = draw(15, 3)
    model = make_pipeline(*[StandardScaler()] * scale, bv.Ridge())
    before, _, pairs = run(model, X, y, plan)
    y[pairs[0][1][0]] = value
    assert run(model, X, y, plan)[0][0] == pytest.approx(before[0], abs=1e-12)


@pytest.mark.parametrize("plan", ["folds", "loo", "holdout"])
def test_missing_value_is_named_by_its_row_in_the_whole_table(plan):
    X, y = draw(30, 3)
    for row in range(25, 30):
        broken = X.copy()
        broken[row, 1] = np.nan
        with pytest.raises(ValueError, match=f"X contains NaN at row {row}, column 1"):
            run(bv.Ridge(), broken, y, plan)


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("has_rare_column", [False, True])
def test_broad_bootstraps_iterate_unless_a_resample_is_singular(
    scale, has_rare_column, monkeypatch
):
    X, y = draw(4200, 200)
    if has_rare_column:
        X[:, 0] = np.arange(len(X)) == 5
    else:
        monkeypatch.setattr("biasvar.engine.moments_route.training_moments", None)
    model = make_pipeline(*[StandardScaler()] * scale, bv.Ridge(0.0 if has_rare_column else 50.0))
    plan = plans.bootstrap(make_dataset(X, y, classify=False), 16, seed=0)
    found, routes, pairs = run(model, X + 3, y, plan)
    assert routes == {"moments"}
    assert_same(found, refit(model, X + 3, y, pairs))


@pytest.mark.parametrize("options", [{}, {"with_mean": False}, {"with_std": False}])
@pytest.mark.parametrize("plan", ["folds", "bootstrap"])
@pytest.mark.parametrize(
    "last",
    [bv.Ridge(fit_intercept=False), bv.LinearRegression(), bv.Lasso(0.01, tol=1e-12)],
    ids=["ridge", "least squares", "lasso"],
)
def test_float32_rows_are_rounded_as_a_scaler_rounds_them(last, plan, options):
    X, y = draw(90, 4)
    X = np.column_stack([X * [1, 1e-3, 50, 1] + [0, 5, 1e3, 0], np.full(90, 0.1)])
    X = np.asfortranarray(X, np.float32)
    model = make_pipeline(StandardScaler(**options), last)
    found, routes, pairs = run(model, X, y, plan)
    assert routes == {"compiled"}
    assert_same(found, refit(model, X, y, pairs))
