"""`bootstrap`, `jackknife` and `sampling_distribution`."""

import itertools
import json
import tracemalloc

import numba
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import clone, linear_model
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures, StandardScaler
from sklearn.tree import DecisionTreeRegressor

import biasvar as bv
from tests.oracles import metrics as oracle
from tests.oracles.bootstrap import jackknife_values

NAMED = {
    "mean": np.mean,
    "variance": np.var,
    "sample_variance": lambda x: np.var(x, ddof=1),
    "median": np.median,
}
SKEWED = np.random.default_rng(0).exponential(size=41)
small_numbers = st.lists(st.integers(-9, 9), min_size=3, max_size=12)


@numba.njit
def mean_and_product(x, table):
    if x[0] < 0:
        raise ArithmeticError("negative")
    return x.mean(), (x[0] * table[-1, 1])


def same(ours, theirs, rtol=1e-9):
    for field in ("estimate", "values", "bias", "standard_error", "interval"):
        np.testing.assert_allclose(
            getattr(ours, field), getattr(theirs, field), rtol=rtol, atol=1e-11
        )


@pytest.mark.parametrize("name", NAMED)
@pytest.mark.parametrize("groups", [None, np.arange(41) ** 2 % 13])
@pytest.mark.parametrize("x", [SKEWED, np.append(SKEWED[1:], 1e10)], ids=["plain", "outlier"])
def test_a_name_equals_its_function(name, groups, x):
    ours, theirs = (bv.bootstrap(s, x, rounds=200, groups=groups) for s in (name, NAMED[name]))
    same(ours, theirs, rtol=1e-7)
    np.testing.assert_allclose(ours.values, theirs.values, rtol=1e-12)


@pytest.mark.parametrize("name", NAMED)
@given(small_numbers, st.sampled_from([0, 1e10]))
def test_jackknife_values_equal_leaving_each_row_out(name, numbers, outlier):
    x = np.append(numbers, outlier)
    wanted = jackknife_values(NAMED[name], x)
    np.testing.assert_allclose(bv.jackknife(name, x).values, wanted, rtol=1e-12, atol=1e-12)


@given(small_numbers)
def test_the_jackknife_removes_the_bias_of_a_variance_exactly(x):
    variance, mean = bv.jackknife("variance", x), bv.jackknife("mean", x)
    assert variance.estimate - variance.bias == pytest.approx(np.var(x, ddof=1), abs=1e-11)
    assert mean.standard_error == pytest.approx(np.std(x, ddof=1) / np.sqrt(len(x)))


def test_the_jackknife_of_a_mean_is_the_t_interval():
    wanted = stats.ttest_1samp(SKEWED, 0).confidence_interval(0.9)
    assert bv.jackknife("mean", SKEWED, confidence=0.9).interval == pytest.approx(tuple(wanted))


@pytest.mark.parametrize("method", ["bca", "percentile"])
def test_intervals_equal_scipys_on_the_same_resamples(method):
    ours = bv.bootstrap("variance", SKEWED, method=method, confidence=0.9)
    earlier = type(
        "Earlier", (), {"bootstrap_distribution": ours.values, "confidence_interval": None}
    )
    options = {"method": method, "confidence_level": 0.9, "bootstrap_result": earlier}
    theirs = stats.bootstrap((SKEWED,), np.var, n_resamples=0, **options)
    assert ours.interval == pytest.approx(tuple(theirs.confidence_interval), rel=1e-9)
    assert ours.standard_error == pytest.approx(theirs.standard_error)


def test_blocks_in_place_of_single_rows_barely_move_the_interval():
    x = np.random.default_rng(1).lognormal(size=2000)
    exact, blocked = (bv.bootstrap(statistic, x) for statistic in ("mean", np.mean))
    # With 2,000 rounds, each end has a Monte Carlo error of 0.06 standard errors anyway.
    assert blocked.interval == pytest.approx(exact.interval, abs=0.05 * exact.standard_error)


@pytest.mark.parametrize("n", [30_001, 2**22 + 1])
def test_long_resamples_miss_one_row_in_e(n):
    share = lambda rows: np.mean(np.bincount(rows, minlength=n) == 0)  # noqa: E731
    result = bv.bootstrap(share, np.arange(n), rounds=2, method="percentile")
    np.testing.assert_allclose(result.values, 1 / np.e, atol=1.5 / np.sqrt(n))


def test_draws_are_uniform_and_independent():
    codes = bv.bootstrap(
        lambda x: x @ [9, 3, 1], np.arange(3), rounds=5400, method="percentile"
    ).values
    assert stats.chisquare(np.bincount(codes.astype(int), minlength=27)).pvalue > 0.01


@pytest.mark.parametrize(
    "name", ["r2", "mae", "f1", "f1_macro", "brier", "log_loss", "roc_auc", "average_precision"]
)
def test_a_metric_equals_scikit_learns_function(name):
    rng = np.random.default_rng(2)
    truth, scores, weights = np.arange(20) % 2, rng.random(20), rng.random(20)
    guess = scores.round() if name.startswith("f1") else scores
    ours = bv.bootstrap(name, truth, guess, rounds=20, sample_weight=weights)
    same(ours, bv.bootstrap(lambda *a: oracle.score(name, *a), truth, guess, weights, rounds=20))


@pytest.mark.parametrize("name", ["recall", "roc_auc", "average_precision", "brier", "log_loss"])
def test_any_label_can_be_the_positive_one(name):
    truth, scores = SKEWED > 1, np.random.default_rng(3).random(41)
    words, guess = np.where(truth, "a", "b"), scores > 0.5 if name == "recall" else scores
    worded = np.where(guess, "a", "b") if name == "recall" else scores
    same(bv.bootstrap(name, words, worded, pos_label="a"), bv.bootstrap(name, truth, guess))


def test_weights_follow_their_rows():
    x, weights = np.append(SKEWED, 1e300), np.append(np.geomspace(1e6, 1e11, 41), 0)
    mean = lambda x, w: np.average(x[w > 0], weights=w[w > 0])  # noqa: E731
    variance = lambda x, w: mean((np.where(w > 0, x, 0) - mean(x, w)) ** 2, w)  # noqa: E731
    for name, function in [("mean", mean), ("variance", variance)]:
        ours = bv.bootstrap(name, x, sample_weight=weights, rounds=100)
        same(ours, bv.bootstrap(function, x, weights, rounds=100))


def test_undefined_rounds_are_left_out_and_reported():
    result = bv.bootstrap("roc_auc", [0] * 9 + [1], np.arange(10) * 7 % 10)
    count = np.isnan(result.values).sum()
    assert count == pytest.approx(2000 * 0.9**10, rel=0.1)
    assert result.standard_error == pytest.approx(np.nanstd(result.values, ddof=1))
    assert f"undefined in {count} rounds" in repr(result)


@pytest.mark.parametrize("name", NAMED)
def test_constant_data(name):
    result = bv.bootstrap(name, np.full(7, 0.1))
    assert (result.bias, result.standard_error) == (0, 0)
    assert result.interval == (result.estimate, result.estimate)


def test_a_numba_function_equals_its_python_form_and_its_errors_arrive():
    table = np.arange(82).reshape(41, 2)
    forms = mean_and_product, mean_and_product.py_func
    same(*(bv.bootstrap(form, SKEWED, table, rounds=200) for form in forms))
    with pytest.raises(ArithmeticError, match="negative"):
        bv.bootstrap(mean_and_product, np.append(SKEWED[1:], -1), table)


def test_a_function_gets_frames_by_position_and_cannot_change_the_data():
    frame = pd.DataFrame({"x": SKEWED}, index=range(1, 42))
    same(bv.jackknife(lambda rows: rows.x.mean(), frame), bv.jackknife("mean", frame))
    x = SKEWED.copy()
    bv.bootstrap(lambda rows: rows.sort() or rows[3], x, rounds=10)
    np.testing.assert_array_equal(x, SKEWED)


@pytest.mark.parametrize(
    "make",
    [
        lambda: bv.LinearRegression(),
        lambda: bv.Ridge(3.0, fit_intercept=False),
        lambda: bv.Lasso(0.05, tol=1e-12),
        lambda: linear_model.Ridge(),
        lambda: linear_model.Lars(),
        lambda: make_pipeline(StandardScaler(), bv.Ridge()),
        lambda: make_pipeline(
            PolynomialFeatures(include_bias=False), StandardScaler(with_mean=False), bv.Ridge()
        ),
    ],
)
def test_coefficients_equal_refitting(make):
    rng, model = np.random.default_rng(4), make()
    # The last column is set in one row, so many resamples leave it constant.
    X, y = (
        np.column_stack([rng.normal(5, 2, (30, 2)), np.arange(30) == 0]),
        rng.normal(size=(30, 2)),
    )

    def refit(X, y):
        fitted = clone(model).fit(X, y)
        last = fitted[-1] if hasattr(fitted, "steps") else fitted
        return np.column_stack([*[last.intercept_] * last.fit_intercept, last.coef_]).ravel()

    ours = bv.bootstrap(model, X, y, rounds=12, method="percentile")
    wanted = bv.bootstrap(refit, X, y, rounds=12, method="percentile")
    np.testing.assert_allclose(ours.values, wanted.values, rtol=1e-8, atol=1e-9)
    assert len(ours.names) == len(ours.estimate) and not hasattr(model, "n_features_in_")


def test_a_missing_class_or_category_makes_a_coefficient_undefined():
    frame, labels = pd.DataFrame({"kind": list("abcbcbcb")}), list("xxxyxxxx")
    model = make_pipeline(OneHotEncoder(), linear_model.LogisticRegression())
    result = bv.bootstrap(model, frame, labels, rounds=20, method="percentile")
    drawn = bv.bootstrap(lambda rows: rows, np.arange(8), rounds=20, method="percentile").values
    lacks_class, lacks_a = (drawn != 3).all(axis=1), (drawn != 0).all(axis=1)
    assert result.names == ["(intercept)", "kind_a", "kind_b", "kind_c"]
    assert lacks_class.any() and (np.isnan(result.values[:, 0]) == lacks_class).all()
    assert (np.isnan(result.values[:, 1]) == (lacks_class | lacks_a)).all()


def test_published_portfolio_standard_error(reference_data, published):
    def share(x, y):
        (var_x, cov), (_, var_y) = np.cov(x, y)
        return (var_y - cov) / (var_x + var_y - 2 * cov)

    table, wanted = pd.read_csv(reference_data / "Portfolio.csv"), published["portfolio"]
    result = bv.bootstrap(share, table.X.to_numpy(), table.Y.to_numpy(), rounds=4000)
    assert result.estimate == pytest.approx(float(wanted["estimate_published"]), rel=1e-12)
    # The published figure has about 2% of Monte Carlo error itself.
    assert result.standard_error == pytest.approx(float(wanted["bootstrap_se_published"]), rel=0.05)


def test_published_auto_standard_errors(reference_data, published):
    table = pd.read_csv(reference_data / "Auto.csv")
    result = bv.bootstrap(bv.LinearRegression(), table[["horsepower"]], table.mpg, rounds=10_000)
    wanted = np.array(published["auto"]["bootstrap_se_of_line_published"]["values"], float)
    assert result.names == ["(intercept)", "horsepower"]
    np.testing.assert_allclose(result.standard_error, wanted, rtol=0.04)


@given(st.lists(st.integers(-9, 9), min_size=2, max_size=4), st.integers(2, 4))
def test_every_sample_of_a_population_gives_the_exact_identities(population, n):
    def over_every_sample(name):
        every = itertools.product(population, repeat=n)
        sample = lambda _, shape: np.array(list(itertools.islice(every, shape[0])))  # noqa: E731
        return bv.sampling_distribution(name, sample, n=n, rounds=len(population) ** n)

    variance = np.var(population)
    assert over_every_sample("mean").values.var() == pytest.approx(variance / n)
    assert over_every_sample("variance").mean == pytest.approx((n - 1) / n * variance)
    assert over_every_sample("sample_variance").mean == pytest.approx(variance)


def test_random_samples_reproduce_the_identities():
    options = {"sample": lambda rng, shape: rng.normal(7, 2, shape), "n": 5, "rounds": 200_000}
    assert bv.sampling_distribution("mean", **options).variance == pytest.approx(4 / 5, rel=0.01)
    assert bv.sampling_distribution("variance", **options).mean == pytest.approx(3.2, rel=0.01)


def test_paired_samples():
    def sample(rng, shape):
        X = rng.normal(size=(*shape, 1))
        return X, 1 + 2 * X[..., 0] + rng.normal(size=shape)

    line = bv.sampling_distribution(bv.LinearRegression(), sample, n=13, rounds=5000)
    np.testing.assert_allclose(line.mean, [1, 2], atol=0.02)
    assert line.variance[1] == pytest.approx(1 / (13 - 3), rel=0.08)
    forms = "mse", lambda x, y: np.mean((x[:, 0] - y) ** 2)
    named, plain = (bv.sampling_distribution(form, sample, n=13, rounds=300) for form in forms)
    np.testing.assert_allclose(named.values, plain.values)


@pytest.mark.parametrize("statistic", ["variance", "median", "roc_auc", np.max, "population"])
def test_memory_does_not_grow_with_rows_times_rounds(statistic):
    x = np.random.default_rng(5).random(10_000)
    arrays = (x[::-1] > 0.5, x) if statistic == "roc_auc" else (x,)

    def call(rounds):
        if statistic == "population":
            return bv.sampling_distribution(
                "mean", lambda rng, shape: rng.random(shape), n=10_000, rounds=rounds
            )
        return bv.bootstrap(statistic, *arrays, rounds=rounds)

    call(100)
    tracemalloc.start()
    call(2000)  # All its rows at once would take 160 MB.
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 25e6


@pytest.mark.parametrize("name", ["variance", "median", "roc_auc", "f1", "mse"])
def test_results_depend_on_the_seed_and_not_on_threads(name):
    rng = np.random.default_rng(6)
    x = rng.random(3000)
    arrays = (x,) if name in NAMED else (rng.integers(0, 2, 3000), x.round() if name == "f1" else x)
    options = [{}, {"n_jobs": 1}, {"random_state": 1}]
    usual, alone, other = (bv.bootstrap(name, *arrays, rounds=300, **o).values for o in options)
    assert (usual == alone).all() and (usual != other).any()


def test_results_are_frozen_and_readable():
    result = bv.bootstrap(lambda x: [x.min(), x.max()], SKEWED, rounds=50)
    assert "statistic[1]" in repr(result) and "95% BCa interval" in result._repr_html_()
    assert json.loads(json.dumps(result.to_dict()))["estimate"] == [SKEWED.min(), SKEWED.max()]
    assert not (result.values.flags.writeable or result.interval[0].flags.writeable)
    assert "use the bootstrap" in repr(bv.jackknife("median", SKEWED))


@pytest.mark.parametrize(
    ("args", "options", "message"),
    [
        (("mode", SKEWED), {}, "statistic must be"),
        (("mean",), {}, "Pass the data"),
        (("mean", []), {}, "with rows"),
        (("mean", [1.0]), {}, "at least 2 rows"),
        (("mean", [1, np.nan]), {}, "NaN at row 1"),
        (("mean", np.ones((3, 2))), {}, "one vector"),
        (("mean", SKEWED), {"rounds": 1}, "rounds"),
        (("mean", SKEWED), {"confidence": 95}, "confidence"),
        (("mean", SKEWED), {"groups": [1] * 41}, "2 groups"),
        (("mean", SKEWED), {"pos_label": 1}, "pos_label"),
        (("median", SKEWED), {"sample_weight": SKEWED}, "no sample_weight"),
        (("f1", [0, 1, 2], [0, 1, 1]), {}, "f1_macro"),
        (("roc_auc", [1, 1], [0, 1]), {}, "undefined on these data"),
        ((np.dot, SKEWED, SKEWED[1:]), {}, "Array 1 has 40 rows"),
        ((np.unique, SKEWED), {}, "same shape"),
        ((lambda x: None, SKEWED), {}, "must return a number"),
        ((DecisionTreeRegressor(), SKEWED[:, None], SKEWED), {}, "no coef_"),
    ],
)
def test_bad_input_is_named(args, options, message):
    with pytest.raises(ValueError, match=message):
        bv.bootstrap(*args, **options)


def test_other_refusals():
    with pytest.raises(MemoryError, match="Lower rounds"):
        bv.bootstrap("mean", SKEWED, rounds=10**13)
    with pytest.raises(ValueError, match="without row 2"):
        bv.jackknife("roc_auc", [0, 0, 1, 0], [1, 2, 3, 4])
    with pytest.raises(ValueError, match="whose shape begins with"):
        bv.sampling_distribution("mean", lambda rng, shape: rng.random(5), n=5)


@pytest.mark.parametrize("name", ["mean", "variance", "median"])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (np.inf, "infinity")])
def test_a_population_that_is_not_finite_is_named(name, value, word):
    with pytest.raises(ValueError, match=f"contains {word}"):
        bv.sampling_distribution(name, lambda rng, shape: rng.choice([1, 2, 3, value], shape), n=2)


@pytest.mark.parametrize("n", [1, 2, 3, 6, 7, 100, 101])
@pytest.mark.parametrize(
    ("name", "function"), [("mean", np.mean), ("variance", np.var), ("median", np.median)]
)
def test_each_sample_gets_its_own_statistic(name, function, n):
    def sample(rng, shape):
        return 1e6 + rng.integers(9, size=shape) / 4

    found = bv.sampling_distribution(name, sample, n=n, rounds=20)
    wanted = function(sample(np.random.default_rng(0), (20, n)), axis=1)
    np.testing.assert_allclose(found.values, wanted, rtol=1e-12)
