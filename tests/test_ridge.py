"""LinearRegression, Ridge and RidgeCV as single fits."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model
from sklearn.model_selection import KFold, LeaveOneOut
from sklearn.utils.estimator_checks import parametrize_with_checks

import biasvar as bv
from biasvar.kernels.arrays import frozen
from biasvar.kernels.ridge.leave_one_out import leave_one_out
from biasvar.kernels.ridge.problem import RidgeProblem
from biasvar.kernels.ridge.public import ridge_leverages
from biasvar.kernels.threads import thread_limit
from tests.oracles import ridge as oracle

NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
NIST += [f"Wampler{number}" for number in range(1, 6)]


def draw(n, p, seed=0, targets=()):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    return X, X @ rng.normal(size=(p, *targets)) + rng.normal(size=(n, *targets))


@parametrize_with_checks([bv.LinearRegression(), bv.Ridge(), bv.RidgeCV()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", NIST)
def test_nist_certified_digits(name, reference_data, published):
    facts = published["nist"][name]
    table = np.loadtxt(reference_data / "nist" / f"{name}.csv", delimiter=",", skiprows=1)
    y, X = table[:, 0], table[:, 1:]
    if facts["polynomial_degree"]:
        X = X ** np.arange(1, facts["polynomial_degree"] + 1)
    model = bv.LinearRegression(fit_intercept=facts["intercept"]).fit(X, y)
    found = np.append([model.intercept_][: facts["intercept"]], model.coef_)
    certified = np.array(facts["certified_coef"], float)
    assert_allclose(found, certified, rtol=1e-7 if name == "Filip" else 1e-12)


def test_published_prostate_fit(reference_data, published):
    table = pd.read_csv(reference_data / "prostate.csv")
    train, y = table.pop("train") == "T", table.pop("lpsa")
    X = (table - table.mean()) / table.std()
    model = bv.LinearRegression().fit(X[train], y[train])
    error = np.mean((model.predict(X[~train]) - y[~train]) ** 2)
    expected = np.array(published["prostate"]["least_squares_published"], float)
    assert_allclose([model.intercept_, *model.coef_, error], expected, atol=5e-4)


@given(
    st.integers(1, 14),
    st.integers(1, 9),
    st.sampled_from([0.0, 1e-15, 1e-3, 1.0, 1e4]),
    st.booleans(),
    st.sampled_from(["plain", "duplicate", "constant", "units", "offset"]),
    st.integers(0, 999),
)
def test_fit_equals_exact_arithmetic(n, p, alpha, fit_intercept, kind, seed):
    X, y = draw(n, p, seed, targets=(2,))
    X[:, -1] = {
        "plain": X[:, -1],
        "duplicate": 4 * X[:, 0],
        "constant": 0.1,
        "units": 1e5 * X[:, -1],
        "offset": 1e4 + X[:, -1],
    }[kind]
    weights = np.random.default_rng(seed).uniform(0.1, 3, n)
    model = bv.Ridge(alpha, fit_intercept=fit_intercept).fit(X, y, weights)
    exact = oracle.ridge(X, y, alpha, weights, fit_intercept)
    assert_allclose(
        model.coef_, exact.coef, rtol=1e-8, atol=1e-9 * np.abs(exact.coef).max() + 1e-30
    )
    assert_allclose(model.predict(X), exact(X), rtol=1e-9, atol=1e-9)


@given(st.sampled_from([(8, 20), (20, 4)]), st.sampled_from([0.0, 0.5]), st.integers(0, 999))
def test_whole_number_weights_equal_repeated_rows(shape, alpha, seed):
    X, y = draw(*shape, seed)
    counts = np.random.default_rng(seed).integers(0, 4, len(X))
    counts[:3] += 1
    weighted = bv.Ridge(alpha).fit(X, y, counts)
    repeated = bv.Ridge(alpha).fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert_allclose(weighted.predict(X), repeated.predict(X), atol=1e-9)


def test_columns_of_any_units_are_recovered():
    X, _ = draw(100, 2)
    X[:, 1] *= 1e6
    assert_allclose(bv.LinearRegression().fit(X, X @ [2, 3e-6]).coef_, [2, 3e-6], rtol=1e-12)


@pytest.mark.parametrize("with_duplicates", [False, True])
def test_tiny_column_is_kept_and_constant_one_is_not_scaled_up(with_duplicates):
    signal, other = draw(1000, 2)[0].T
    X = np.column_stack([1e-12 * signal, np.full(1000, 0.1), *[1e6 * other] * 2 * with_duplicates])
    model = bv.LinearRegression().fit(X, 3 * signal + 1 + 2 * other * with_duplicates)
    assert_allclose(model.coef_, [3e12, 0, *[1e-6] * 2 * with_duplicates], rtol=1e-10)


def test_a_column_whose_squares_underflow_is_refused():
    X, y = draw(30, 2)
    X[:, 1] *= 1e-170
    wide = 1e-170 * draw(30, 40)[0]
    wide[:, 0] = X[:, 0]
    large = sparse.random_array((3000, 900), density=0.003, rng=0, format="csr")
    large.data[large.indices == 1] = 1e-170
    for table in (X, wide, large):
        target = np.resize(y, table.shape[0])
        with pytest.raises(ValueError, match="Column 1 of X is so small"):
            bv.LinearRegression().fit(table, target)
        with pytest.raises(ValueError, match="Column 1 of X is so small"):
            bv.evaluate(bv.LinearRegression(), table, target)
    for table in (X, wide):
        expected = linear_model.Ridge().fit(table, y).predict(table)
        assert_allclose(bv.Ridge().fit(table, y).predict(table), expected)


def test_a_wide_table_of_tiny_values_is_refused():
    X, y = draw(10, 30)
    for scale in (1e-158, 1e-170):
        with pytest.raises(ValueError, match="Column 0 of X is so small"):
            bv.LinearRegression().fit(scale * X, y)


@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("gap", [0.0, 1e-7, 1e-10])
def test_dependent_columns_are_told_from_nearly_dependent_ones(gap, fit_intercept):
    X, y = draw(1500, 3)
    indicators = np.eye(3)[np.arange(1500) % 3]
    X = np.column_stack([X, indicators, 8 * X[:, 0] + gap * np.cos(np.arange(1500))])
    model = bv.LinearRegression(fit_intercept=fit_intercept).fit(X, y)
    exact = oracle.ridge(X, y, fit_intercept=fit_intercept).coef[0]
    assert_allclose(model.coef_, exact, rtol=1e-9, atol=1e-11 * np.abs(exact).max())


@pytest.mark.parametrize("fit_intercept", [False, True])
def test_a_large_nearly_singular_table_needs_no_qr(fit_intercept, monkeypatch):
    monkeypatch.setattr("biasvar.kernels.ridge.problem.triangular_factor", None)
    x, y = draw(1500, 1)
    X = np.column_stack([(x + 9) ** np.arange(1, 7), np.float32(x + 9)])
    exact = oracle.ridge(X, y, fit_intercept=fit_intercept).coef[0]
    assert_allclose(bv.LinearRegression(fit_intercept=fit_intercept).fit(X, y).coef_, exact, 1e-11)


@pytest.mark.parametrize("n", [40, 600])
def test_targets_are_refined_together(n):
    X, y = draw(n, 4, targets=(10,))
    X[:, 3], y[:, 1], y[:, 2] = X[:, 0] - X[:, 1], 1e9 * y[:, 1], 0.0
    X, weights = np.float64(np.float32(X)), np.arange(n) % 3.0
    exact = oracle.ridge(X, y, 0.0, weights).coef
    assert_allclose(bv.LinearRegression().fit(X, y, weights).coef_, exact, rtol=1e-12)


@pytest.mark.parametrize("alpha", [0.0, 1e-7])
def test_an_ill_conditioned_wide_table_keeps_its_digits(alpha):
    X, y = draw(12, 16)
    X[3] = X[4] + 3e-4 * X[3]
    exact = oracle.ridge(X, y, alpha).coef[0]
    assert_allclose(bv.Ridge(alpha).fit(X, y).coef_, exact, atol=1e-10 * np.abs(exact).max())


def test_a_wide_table_with_a_large_offset_keeps_its_digits():
    X, y = draw(10, 30)
    X = np.round(8 * X)
    assert_allclose(bv.Ridge().fit(X + 1e9, y).coef_, bv.Ridge().fit(X, y).coef_, atol=1e-13)


@pytest.mark.parametrize("shape", [(300, 7), (20, 300)])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_many_targets_equal_scikit_learn(shape, convert):
    X, y = draw(*shape, targets=(270,))
    X, y, weights = X + 5, y + 100, np.linspace(0.5, 2, len(X))
    for name, settings in [
        ("Ridge", {}),
        ("Ridge", {"alpha": 1.0 + np.arange(270) % 3}),
        ("RidgeCV", {"alpha_per_target": True}),
    ]:
        ours = getattr(bv, name)(**settings).fit(convert(X), y, weights)
        theirs = getattr(linear_model, name)(**settings).fit(X, y, weights)
        assert_allclose(ours.coef_, theirs.coef_, atol=1e-9)
        assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-7)


def test_many_targets_on_a_dask_array():
    X, y = draw(90, 4, targets=(60,))
    chunked = pytest.importorskip("dask.array").from_array(X + 5, chunks=(40, 4))
    expected = linear_model.Ridge().fit(X + 5, y)
    assert_allclose(bv.Ridge().fit(chunked, y).predict(chunked), expected.predict(X + 5), atol=1e-9)


@pytest.mark.parametrize("shape", [(150, 150), (150, 135), (150, 110)])
@pytest.mark.parametrize("count", [2, 12])
def test_nearly_square_leave_one_out_needs_few_refits(shape, count):
    X, y = draw(*shape)
    X, alphas = X + 4 * X[:, :1], np.geomspace(0.1, 10, count)
    assert (
        leave_one_out(
            RidgeProblem(X, frozen(y[:, None]), None, True), alphas, keep=False
        ).solved.sum()
        > 140
    )
    ours = bv.RidgeCV(alphas, store_cv_results=True).fit(X, y)
    theirs = linear_model.RidgeCV(alphas, store_cv_results=True, gcv_mode="svd").fit(X, y)
    assert_allclose(ours.cv_results_, theirs.cv_results_, rtol=1e-6, atol=1e-9)


def test_large_offset_fits_exactly():
    X = 2e14 + 5e12 * np.arange(12.0)[:, None]
    y = 3e-13 * X[:, 0] - 7
    assert bv.LinearRegression().fit(X, y).score(X, y) == pytest.approx(1, abs=1e-14)


def test_corrupt_rows_of_weight_zero_change_nothing():
    X, y = draw(40, 3)
    weights = np.geomspace(1e6, 1e11, 40)
    clean = bv.Ridge().fit(X[2:], y[2:], weights[2:])
    X[0], y[1], weights[:2] = 1e200, -1e200, 0
    assert_allclose(bv.Ridge().fit(X, y, weights).coef_, clean.coef_, rtol=1e-10)
    choices = [bv.RidgeCV([1, 1e12]).fit(X[s:], y[s:], weights[s:]) for s in (0, 2)]
    assert choices[0].best_score_ * 40 == pytest.approx(choices[1].best_score_ * 38)


@pytest.mark.parametrize("shape", [(5000, 7), (12, 300)])
@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        lambda X: X.astype(np.float32),
        lambda X: X.astype(np.int32),
        lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
        sparse.csr_array,
        sparse.coo_matrix,
        pd.DataFrame,
    ],
)
def test_layouts_and_types_give_the_float64_answer(shape, convert):
    X, y = draw(*shape)
    X = np.round(5 * X) + 3e5
    expected = linear_model.Ridge(solver="svd").fit(X, y)
    model = bv.Ridge().fit(convert(X), y)
    assert_allclose(model.coef_, expected.coef_, rtol=1e-8)
    assert_allclose(model.predict(convert(X)), expected.predict(X), atol=1e-8)


@pytest.mark.parametrize("alpha", [0.0, 2.0])
def test_large_sparse_table_is_solved_without_a_dense_copy(alpha):
    X = sparse.random_array((3000, 900), density=0.003, rng=0, format="csr")
    y, weights = np.random.default_rng(0).uniform(0.5, 2, size=(2, 3000))
    dense = bv.Ridge(alpha).fit(X.toarray(), y, weights)
    assert_allclose(bv.Ridge(alpha).fit(X, y, weights).coef_, dense.coef_, atol=1e-8)


def test_a_sparse_table_that_converges_slowly_is_solved_directly():
    X = sparse.random_array((3000, 900), density=0.003, rng=0, format="csr")
    X, y = X @ sparse.diags_array(np.geomspace(1, 1e4, 900)), draw(3000, 1)[1]
    dense = bv.LinearRegression().fit(X.toarray(), y)
    assert_allclose(bv.LinearRegression().fit(X, y).coef_, dense.coef_, rtol=1e-7)


@pytest.mark.parametrize("shape", [(700, 512), (900, 641), (530, 700)])
@pytest.mark.parametrize("alpha", [0.0, 1.0])
def test_a_system_that_is_factorised_in_tiles(shape, alpha):
    X, y = draw(*shape)
    X[:, 300], X[300] = X[:, 0], X[0]  # With no penalty, a later tile is singular.
    theirs = linear_model.Ridge(solver="svd") if alpha else linear_model.LinearRegression()
    found = bv.Ridge(alpha).fit(X, y).coef_
    assert_allclose(found, theirs.fit(X, y).coef_, atol=1e-9)
    with thread_limit(1):
        assert (bv.Ridge(alpha).fit(X, y).coef_ == found).all()


def test_long_sparse_rows_iterate_to_the_dense_answer(monkeypatch):
    X, y = sparse.random_array((700, 3000), density=0.02, rng=0, format="csr"), draw(700, 1)[1]
    expected = linear_model.Ridge().fit(X.toarray(), y)
    monkeypatch.setattr("biasvar.kernels.ridge.problem.inner_products", None)
    assert_allclose(bv.Ridge().fit(X, y).coef_, expected.coef_, atol=1e-9)


def test_frames_must_keep_their_column_names():
    X, y = draw(20, 3)
    frame = pd.DataFrame(X, columns=list("abc"))
    model = bv.Ridge().fit(frame, y)
    assert list(model.feature_names_in_) == list("abc")
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(frame[list("cba")])


def test_each_target_can_have_its_own_penalty():
    X, y = draw(30, 4, targets=(2,))
    expected = linear_model.Ridge(np.array([0.1, 30])).fit(X, y)
    assert_allclose(bv.Ridge([0.1, 30]).fit(X, y).coef_, expected.coef_)


@pytest.mark.parametrize("shape", [(40, 5), (15, 40)])
@pytest.mark.parametrize(
    "settings",
    [
        {"store_cv_results": True},
        {"alpha_per_target": True, "fit_intercept": False},
        {"scoring": "r2", "store_cv_results": True},
        {"scoring": "neg_mean_absolute_error", "alpha_per_target": True},
        {"cv": 4},
    ],
)
def test_ridge_cv_equals_scikit_learn(shape, settings):
    X, y = draw(*shape, targets=(2,))
    weights, alphas = np.random.default_rng(1).uniform(0.5, 2, len(X)), [30, 0.01, 1, 5]
    ours = bv.RidgeCV(alphas, **settings).fit(X, y, weights)
    theirs = linear_model.RidgeCV(alphas, **settings).fit(X, y, weights)
    for name in ("alpha_", "best_score_", "coef_", "intercept_", "cv_results_"):
        assert_allclose(getattr(ours, name, 0), getattr(theirs, name, 0), rtol=1e-7)


@pytest.mark.parametrize("alphas", [[1.0, 0.0], [1e-15, 1e-3]])
def test_zero_or_tiny_penalty_wins_on_noise_free_data(alphas):
    X, _ = draw(60, 25)
    model = bv.RidgeCV(alphas).fit(X, X @ np.arange(25.0))
    assert model.alpha_ == min(alphas)
    assert_allclose(model.coef_, np.arange(25.0), atol=1e-10)


@pytest.mark.parametrize("shape", [(12, 20), (14, 12)])
def test_leave_one_out_with_rows_of_weight_zero(shape):
    X, y = draw(*shape)
    weights, pairs = np.arange(len(X)) % 4.0, oracle.leave_one_out_pairs(len(X))
    model = bv.RidgeCV([0.0], scoring="r2", store_cv_results=True).fit(X, y, weights)
    assert_allclose(model.cv_results_, oracle.refit_each(pairs, X, y, weights), rtol=1e-9)


def test_ridge_cv_refits_rows_of_leverage_one():
    X, y = draw(20, 3)
    X[:, 2] = np.arange(20) == 7
    model = bv.RidgeCV([0.0], store_cv_results=True).fit(X, y)
    errors = (oracle.refit_each(oracle.leave_one_out_pairs(20), X, y)[:, 0] - y) ** 2
    assert_allclose(model.cv_results_[:, 0], errors, rtol=1e-9)
    assert model.best_score_ == pytest.approx(-errors.mean())


@pytest.mark.parametrize("model", [bv.LinearRegression(), bv.Ridge(), bv.RidgeCV()])
@pytest.mark.parametrize("shape", [(10, 4), (5, 12)])
def test_bad_input_is_named_with_its_place(model, shape):
    X, y = draw(*shape)
    bad_X, bad_y, weights = X.copy(), y.copy(), np.ones(len(X))
    bad_X[3, 2], bad_y[4], weights[1] = np.nan, np.inf, -1
    for arguments, message in [
        ((bad_X, y), "X contains NaN at row 3, column 2"),
        ((sparse.csr_array(bad_X), y), "X contains NaN at row 3, column 2"),
        ((X, bad_y), "y contains infinity at row 4"),
        ((X, y, weights), "sample_weight is negative at row 1"),
        ((X, y[1:]), f"y has {len(X) - 1} rows but X has {len(X)}"),
        ((X * 1e200, y), "overflow"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(*arguments)
    with pytest.raises(ValueError, match="X contains NaN at row 3, column 2"):
        model.fit(X, y).predict(bad_X)


@given(st.integers(2, 20), st.integers(1, 12), st.integers(1, 12), st.integers(0, 999))
def test_leverages_lie_in_the_unit_interval_and_sum_to_the_rank(n, p, rank, seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(-9, 10, (n, rank)) @ rng.integers(-9, 10, (rank, p))
    for fit_intercept, design in [(True, np.column_stack([np.ones(n), X])), (False, X)]:
        h = bv.leverage(X, fit_intercept=fit_intercept)
        assert h.min() >= 0 and h.max() <= 1
        assert h.sum() == pytest.approx(np.linalg.matrix_rank(design))
        assert_allclose(h, np.diag(design @ np.linalg.pinv(design, 1e-12)), atol=1e-9)


@pytest.mark.parametrize("alpha", [0.0, 2.0])
@pytest.mark.parametrize("last", [None, 0.1])
def test_leverages_of_a_small_table(alpha, last):
    X = draw(12, 3)[0] + 100
    X[:, 2] = last or X[:, 2]
    hat = oracle.ridge(X, np.eye(12), alpha)(X)
    assert_allclose(bv.leverage(X, alpha=alpha), np.diag(hat), atol=1e-11)


def test_leverage_refuses_bad_values():
    X = draw(12, 3)[0]
    for column in (1e-170 * X[:, 1], 1e-170 * (-1.0) ** np.arange(12)):
        with pytest.raises(ValueError, match="Column 3 of X is so small"):
            bv.leverage(np.column_stack([X, column]))
    with pytest.raises(ValueError, match="underflow"):
        ridge_leverages(frozen(X * [1, 1e-170, 1]), 0.0, None)
    X[4, 1] = np.nan
    with pytest.raises(ValueError, match="X contains NaN at row 4, column 1"):
        bv.leverage(X, alpha=1.0)


def test_penalised_leverage_is_a_rows_pull_on_its_own_fit():
    X, _ = draw(12, 3)
    weights = np.arange(12.0)
    hat = oracle.ridge(X, np.eye(12), 2.0, weights)(X)
    assert_allclose(bv.leverage(X, alpha=2.0, sample_weight=weights), np.diag(hat), atol=1e-12)


@pytest.mark.parametrize("offset", [1e6, 1.7e9])
def test_a_full_column_with_an_offset_in_a_large_sparse_table(offset):
    rng = np.random.default_rng(0)
    rest = sparse.random_array((4100, 4500), density=0.003, rng=0, format="csr")
    column = rng.integers(-99, 99, size=(4100, 1)) / 32
    y = column[:, 0] + rng.normal(size=4100)
    near, far = (sparse.hstack([column + own, rest], format="csr") for own in (0, offset))
    expected = bv.Ridge().fit(near, y)
    found = bv.Ridge().fit(far, y)
    assert_allclose(found.coef_, expected.coef_, atol=1e-8)
    assert_allclose(found.predict(far), expected.predict(near), atol=1e-5)


@pytest.mark.parametrize(("n", "p"), [(40, 4), (129, 74), (3000, 20), (30, 29)])
@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (20, 1), (0, 1e-8)])
@pytest.mark.parametrize("cv", [3, "loo"])
def test_float32_rounding_does_not_make_a_derived_column_independent(n, p, offset, unit, cv):
    X, y = draw(n, p)
    X = np.column_stack([X + offset, X[:, 0] - X[:, 1]])
    X[:, 2] *= unit
    single = X.astype(np.float32)
    rounded, exact = (bv.LinearRegression().fit(table, y) for table in (single, X))
    assert_allclose(rounded.coef_, exact.coef_, rtol=1e-3, atol=1e-3)
    splitter = LeaveOneOut() if cv == "loo" else KFold(cv)
    found = bv.cross_val_predict(bv.LinearRegression(), single, y, cv=splitter)
    for train, test in list(splitter.split(X))[:3]:
        refitted = bv.LinearRegression().fit(single[train], y[train]).predict(single[test])
        assert_allclose(found[test], refitted, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(("n", "p", "spoilt"), [(40, 4, 2), (200, 10, 10), (3000, 8, 2)])
@pytest.mark.parametrize("alpha", [0.0, 1.0])
def test_a_huge_float32_row_does_not_make_its_columns_dependent(n, p, spoilt, alpha):
    X, y = draw(n, p)
    X[0, :spoilt] = 1e9
    single = X.astype(np.float32)
    found, exact = (bv.Ridge(alpha=alpha).fit(table, y) for table in (single, np.float64(single)))
    assert_allclose(found.coef_, exact.coef_, rtol=1e-6)


@pytest.mark.parametrize("splitter", [KFold(5), LeaveOneOut()])
def test_high_float32_powers_are_all_kept_in_every_split(splitter):
    rng = np.random.default_rng(0)
    x = rng.random(60)
    X, y = np.float32(x[:, None] ** np.arange(1, 12)), np.sin(6 * x) + rng.normal(0, 0.05, 60)
    found = bv.cross_val_predict(bv.LinearRegression(), X, y, cv=splitter)
    for train, test in splitter.split(X):
        for table in (X, np.float64(X)):
            refitted = bv.LinearRegression().fit(table[train], y[train]).predict(X[test])
            assert_allclose(found[test], refitted, atol=1e-6)
