import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from biasvar import ElasticNet, Lasso, LassoCV, evaluate
from tests.oracles.penalised import lasso_objective, lasso_violation, refitted
from tests.penalised_cases import pairs_of, regression, resampled

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
TALL, WIDE = (40, 6), (30, 90)


@parametrize_with_checks([Lasso(), ElasticNet(), LassoCV(alphas=10)])
def test_estimator_checks(estimator, check):
    check(estimator)


@given(
    seed=st.integers(0, 9999),
    shape=st.sampled_from([(30, 1), TALL, (10, 40), WIDE]),
    correlation=st.sampled_from([0.0, 0.99]),
    alpha=st.sampled_from([1e-4, 0.02, 0.5]),
    l1_ratio=st.sampled_from([0.0, 0.5, 1.0, 1.0]),
    flags=st.tuples(st.booleans(), st.booleans()),
    convert=st.sampled_from([np.asarray, sparse.csr_array]),
)
def test_solution_is_optimal(seed, shape, correlation, alpha, l1_ratio, flags, convert):
    rng = np.random.default_rng(seed)
    X, y = regression(*shape, seed, correlation)
    X, weights = (X > -1) * X * 10.0 ** rng.integers(-1, 3, shape[1]), rng.integers(4, size=len(y))
    model = ElasticNet(alpha, l1_ratio=l1_ratio, fit_intercept=flags[0], positive=flags[1])
    model.fit(convert(X), y, weights)
    assert lasso_violation(model, X, y, weights) < 1e-9
    assert not model.positive or model.coef_.min() >= 0


@pytest.mark.parametrize(
    ("shape", "density", "l1_ratio"),
    [((1500, 700), 1, 1.0), ((600, 3000), 0.02, 1.0), ((60, 900), 1, 0.01)],
)
def test_large_fits_stop_by_a_true_duality_gap(shape, density, l1_ratio):
    X, y = regression(*shape, correlation=0.1)
    X *= np.random.default_rng(1).random(shape) < density
    matrix = X if density == 1 else sparse.csr_array(X)
    loose, tight = (
        ElasticNet(0.001, l1_ratio=l1_ratio, tol=tol, max_iter=10**5).fit(matrix, y)
        for tol in (1e-3, 1e-10)
    )
    assert lasso_violation(tight, X, y) < 1e-6
    excess = np.subtract(*(lasso_objective(m, X, y, 0.001, l1_ratio) for m in (loose, tight)))
    assert excess <= loose.dual_gap_ + 1e-12 <= 1e-3 * y.var()


@pytest.mark.parametrize("shape", [TALL, WIDE])
def test_several_targets_match_scikit_learn(shape):
    X, y = regression(*shape)
    y = np.c_[y, X[:, 1] - y]
    theirs = linear_model.ElasticNet(0.1, tol=1e-13, max_iter=10**5).fit(X, y)
    ours = ElasticNet(0.1).fit(X, y)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-8)
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-8)


@pytest.mark.parametrize("shape", [TALL, WIDE])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"positive": True, "fit_intercept": False},
        {"cv": ShuffleSplit(3, train_size=0.5, test_size=0.3, random_state=0)},
        {"alphas": [0.1, 1.0, 0.3]},
    ],
)
def test_lasso_cv_matches_scikit_learn(shape, settings):
    X, y = regression(*shape)
    y = -y if "positive" in settings else y  # So that some coefficients do rise above 0.
    weights, settings = np.linspace(0.5, 2, len(y)), {"alphas": 12, "eps": 0.03, **settings}
    theirs = linear_model.LassoCV(tol=1e-13, max_iter=10**5, **settings).fit(X, y, weights)
    ours = LassoCV(**settings).fit(X, y, weights)
    for name in ("alphas_", "mse_path_", "alpha_", "coef_", "intercept_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-8)
    last = Lasso(ours.alphas_[-1], positive=ours.positive, fit_intercept=ours.fit_intercept)
    assert_allclose(ours.coef_path_[-1], last.fit(X, y, weights).coef_, atol=1e-9)
    assert_allclose(ours.intercept_path_[-1], last.intercept_, atol=1e-9)


@pytest.mark.parametrize("kind", ["folds", "bootstrap", "subsets", "loo"])
@pytest.mark.parametrize(("shape", "route"), [(TALL, "moments"), (WIDE, "compiled")])
@pytest.mark.parametrize(("l1_ratio", "scaled"), [(1.0, False), (0.5, True)])
def test_route_equals_looping_over_fit(kind, shape, route, l1_ratio, scaled):
    X, y = regression(*shape)
    X[:, 0], X[:, 1], X[:, 2] = X[:, 0] * 30, X[:, 1] + 1e4, 0.1
    weights, pairs = np.linspace(0, 2, len(y)), pairs_of(kind, len(y))
    models = [ElasticNet(alpha, l1_ratio=l1_ratio) for alpha in (0.05, 0.4)]
    models = [make_pipeline(StandardScaler(), m) for m in models] if scaled else models
    values, routes = resampled(models, X, y, "loo" if kind == "loo" else pairs, weights)
    assert routes == {route}
    for model, own in zip(models, values, strict=True):
        assert_allclose(own, refitted(model, X, y, pairs, weights), atol=1e-8)


@pytest.mark.parametrize("shape", [TALL, WIDE])
def test_a_left_out_row_never_breaks_a_tie_between_columns(shape):
    X, y = regression(*shape)
    X[1:, 1], y = X[1:, 0], y + 3 * X[:, 0]
    found = []
    for y[0] in (-20.0, 20.0):
        found.append(resampled([Lasso(0.1)], X, y, "loo")[0][0, 0])
    assert_allclose(*found, atol=1e-9)


@pytest.mark.parametrize("shape", [(20_000, 20), (100, 600)])
def test_threads_change_no_bit(shape):
    X, y = regression(*shape)
    assert_array_equal(*(LassoCV(alphas=20, n_jobs=jobs).fit(X, y).mse_path_ for jobs in (1, 2)))


@pytest.mark.parametrize("alpha", [0.0, 1e-15])
def test_no_penalty_is_least_squares(alpha):
    X, _ = regression(60, 25)
    coef = np.arange(25.0)
    assert_allclose(Lasso(alpha).fit(X, X @ coef).coef_, coef, atol=1e-8)
    search = LassoCV(alphas=[1.0, alpha, 0.1]).fit(X, X @ coef)
    assert search.alpha_ == alpha
    assert 0 <= search.mse_path_[-1].max() < 1e-15


def test_units_and_offsets_cost_no_digits():
    X, _ = regression(100, 3)
    units = np.array([1e-12, 1, 1e6])
    model = Lasso(0.0).fit(np.c_[X * units, [0.1] * 100], X.sum(axis=1))
    assert_allclose(model.coef_, [*(1 / units), 0], rtol=1e-9)
    steps = np.arange(12.0)
    far = (2e14 + 5e12 * steps)[:, None]
    assert Lasso(1e-3).fit(far, steps).score(far, steps) == pytest.approx(1, abs=1e-12)


@pytest.mark.parametrize("shape", [TALL, WIDE])
def test_a_held_out_outlier_and_corrupt_rows_of_no_weight_leave_no_trace(shape):
    X, y = regression(*shape)
    pairs, weights = pairs_of("folds", len(y))[:1], np.linspace(1e6, 1e11, len(y))
    X[pairs[0][1][0], 0] = 1e10
    corrupt = pairs[0][0][0]
    X[corrupt], y[corrupt], weights[corrupt] = 1e200, -1e200, 0
    clean = [(pairs[0][0][1:], pairs[0][1])]
    values = resampled([Lasso(0.1)], X, y, pairs, weights)[0][0]
    assert_allclose(values, refitted(Lasso(0.1), X, y, clean, weights), rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("shape", [TALL, WIDE])
def test_number_types_change_nothing(shape):
    X, y = regression(*shape)
    near = np.float32(3e5 + 5 * X)
    assert_allclose(Lasso(0.3).fit(near, y).coef_, Lasso(0.3).fit(near - 3e5, y).coef_, atol=1e-9)
    whole = np.uint8(10 * X + 100)
    assert_allclose(Lasso().fit(whole, y).coef_, Lasso().fit(whole * 1.0, y).coef_)


@pytest.mark.parametrize("model", [Lasso(0.0), LassoCV(cv=2)])
@pytest.mark.parametrize("p", [1, 80])
def test_constant_features_give_the_intercept_only_model(model, p):
    model.fit(np.full((6, p), 0.1), np.arange(6.0))
    assert_allclose(model.predict(np.ones((1, p))), 2.5)


@pytest.mark.parametrize("shape", [TALL, WIDE])
def test_warm_start_resumes_and_stopping_short_warns(shape):
    X, y = regression(*shape)
    model = Lasso(0.01, max_iter=1, warm_start=True)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model.fit(X, y)
    assert model.set_params(max_iter=1000).fit(X, y).fit(X, y).n_iter_ == 2


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (Lasso(-1), "alpha"),
        (ElasticNet(l1_ratio=2), "l1_ratio"),
        (Lasso(max_iter=0), "max_iter"),
        (LassoCV(alphas=[]), "alphas"),
        (LassoCV(alphas=[np.nan]), "alphas"),
        (LassoCV(eps=0), "eps"),
    ],
)
def test_bad_parameters_are_named(model, name):
    with pytest.raises(ValueError, match=name):
        resampled([model], *regression(*TALL), 2)


@pytest.mark.parametrize("model", [Lasso(), LassoCV()])
@pytest.mark.parametrize("shape", [TALL, WIDE])
@pytest.mark.parametrize(
    ("value", "message"), [(np.inf, "infinity at row 3, column 1"), (1e200, "overflow")]
)
def test_bad_values_are_named(model, shape, value, message):
    X, y = regression(*shape)
    X[3, 1] = value
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)


def test_blocks_of_many_targets_equal_each_target_alone():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 3))
    Y = X @ rng.normal(size=(3, 230)) + rng.normal(size=(40, 230))
    model, some = Lasso(0.2, warm_start=True), [0, 99, 100, 229]
    assert_allclose(model.fit(X, Y).fit(X, Y).coef_[some], Lasso(0.2).fit(X, Y[:, some]).coef_)
    for cv in (4, "alo"):
        many, few = (evaluate(Lasso(0.2), X, y, cv=cv) for y in (Y, Y[:, some]))
        assert many.route == few.route
        assert_allclose(many.predictions[:, some], few.predictions)


@pytest.mark.parametrize(("alpha", "route"), [(0.5, "compiled"), (0.003, "moments")])
@pytest.mark.parametrize("correlation", [0.0, 0.8])
def test_a_broad_table_takes_working_sets_only_if_few_columns_contend(alpha, route, correlation):
    X, noise = regression(400, 220, 0, correlation)
    y = X[:, 0] - X[:, 1] + noise / noise.std()
    result = evaluate(Lasso(alpha), X, y, cv=ShuffleSplit(1, random_state=0))
    ((train, test),) = ShuffleSplit(1, random_state=0).split(X)
    theirs = linear_model.Lasso(alpha, tol=1e-10, max_iter=10**5).fit(X[train], y[train])
    assert result.route == route
    assert_allclose(result.predictions[test], theirs.predict(X[test]), atol=2e-3)


def test_a_wide_sparse_tables_full_column_may_have_a_large_offset():
    rng = np.random.default_rng(0)
    X, signal = rng.normal(size=(150, 400)) * (rng.random((150, 400)) < 0.05), rng.normal(size=150)
    X[:, 0], y = 1.7e9 + 100 * signal, 3 * signal + 0.1 * rng.normal(size=150)
    model, pairs = Lasso(), pairs_of("folds", 150)
    assert model.fit(sparse.csr_array(X), y).score(X, y) > 0.99
    found = resampled([model], sparse.csr_array(X), y, pairs)[0][0]
    assert_allclose(found, refitted(model, X, y, pairs), atol=1e-5)


def test_a_held_out_zero_does_not_hide_a_sparse_columns_offset():
    rng = np.random.default_rng(0)
    X, signal = rng.normal(size=(150, 400)) * (rng.random((150, 400)) < 0.05), rng.normal(size=150)
    X[:, 0], y = 1.7e9 + 100 * signal, 3 * signal + 0.1 * rng.normal(size=150)
    X[0, 0], pairs = 0.0, [(np.arange(30, 150), np.arange(30))]
    found = resampled([Lasso()], sparse.csr_array(X), y, pairs)[0][0]
    assert_allclose(found, refitted(Lasso(), X, y, pairs), atol=1e-5)
