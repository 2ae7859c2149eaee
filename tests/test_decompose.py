import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import expit
from sklearn import linear_model, metrics, model_selection
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

import biasvar as bv
from biasvar.engine.dataset import make_dataset
from biasvar.engine.plans import listed
from biasvar.questions.fewer_splits import fewer_splits

FOLDS = model_selection.KFold(5, shuffle=True, random_state=0)


class RefittedRidge(linear_model.Ridge):
    """A subclass takes no shortcut."""


def linear_data(n=120, p=4, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    return X, X.sum(axis=1) + rng.standard_normal(n)


@given(
    loss=st.sampled_from(["squared", "log", "zero_one"]),
    classes=st.integers(2, 4),
    depth=st.sampled_from([1, 3, None]),
    seed=st.integers(0, 1000),
)
def test_terms_add_up(loss, classes, depth, seed):
    X, y = linear_data(80, seed=seed)
    labels = y.argsort().argsort() * classes // len(y)
    found = bv.decompose(bv.DecisionTreeClassifier(max_depth=depth), X, labels, loss=loss, rounds=2)
    assert found.variance + found.bias2_plus_noise == pytest.approx(found.loss)
    assert found.bias2_plus_noise >= 0
    assert found.variance >= 0 or loss == "zero_one"


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    ("loss", "method", "metric"),
    [
        ("squared", "predict_proba", metrics.brier_score_loss),
        ("log", "predict_proba", metrics.log_loss),
        ("zero_one", "predict", metrics.zero_one_loss),
    ],
)
def test_the_loss_is_that_of_plain_cross_validation(classes, loss, method, metric):
    X, y = linear_data()
    labels = np.array(["b", "a", "c"])[y.argsort().argsort() * classes // len(y)]
    held_out = model_selection.cross_val_predict(GaussianNB(), X, labels, cv=FOLDS, method=method)
    found = bv.decompose(GaussianNB(), X, labels, loss=loss, cv=FOLDS, rounds=2)
    assert found.loss == pytest.approx(metric(labels, held_out))
    assert found.train_size == 96


@pytest.mark.parametrize("cv", [5, 0.3, "loo"])
def test_a_route_changes_nothing(cv):
    X, y = linear_data(40)
    fast, slow = (bv.decompose(kind(), X, y, cv=cv, rounds=4) for kind in (bv.Ridge, RefittedRidge))
    assert slow.route == "refit" != fast.route
    assert [fast.loss, fast.variance] == pytest.approx([slow.loss, slow.variance], rel=1e-9)


@pytest.mark.parametrize(("n", "p"), [(500, 20), (100, 30)])
def test_least_squares_variance_matches_its_formula(n, p):
    found = [bv.decompose(bv.LinearRegression(), *linear_data(n, p, seed)) for seed in range(12)]
    expected = (p + 1) / (found[0].train_size - p - 2)
    assert np.mean([each.variance for each in found]) == pytest.approx(expected, rel=0.15)


def test_one_neighbour_has_as_much_variance_as_there_is_noise():
    rng = np.random.default_rng(0)
    X, y = rng.random((3000, 1)), rng.standard_normal(3000)
    found = bv.decompose(KNeighborsRegressor(1), X, y, rounds=4)
    assert found.variance == pytest.approx(1.0, rel=0.1)


def test_a_full_tree_on_duplicate_rows_has_the_variance_of_cell_means():
    rng = np.random.default_rng(0)
    X, y = rng.integers(10, size=(1000, 2)), rng.standard_normal(1000)
    truth = bv.simulate(
        bv.DecisionTreeRegressor(),
        lambda X: np.zeros(len(X)),
        lambda rng, n: rng.integers(10, size=(n, 2)),
        n=900,
        noise=1.0,
        rounds=50,
    )
    found = bv.decompose(bv.DecisionTreeRegressor(), X, y)
    assert found.variance == pytest.approx(truth.variance, rel=0.15)


def test_net_variance_is_near_the_truth():
    def chance(X):
        return expit(4 * X[:, 0])

    def sample(rng, n):
        return rng.standard_normal((n, 3))

    model, rng = bv.DecisionTreeClassifier(), np.random.default_rng(0)
    truth = bv.simulate(model, chance, sample, n=1800, loss="zero_one", rounds=200)
    tables = [sample(rng, 2000) for _ in range(20)]  # One estimate strays by a third.
    found = [bv.decompose(model, X, rng.random(2000) < chance(X), loss="zero_one") for X in tables]
    assert np.mean([each.variance for each in found]) == pytest.approx(truth.variance, rel=0.2)


def test_guessing_coin_flips_has_little_net_variance():
    """No vote can beat a coin, so the truth is 0."""
    for seed in range(8):
        X, coins = linear_data(300, seed=seed)[0], np.arange(300) % 2
        found = bv.decompose(bv.DecisionTreeClassifier(), X, coins, loss="zero_one", rounds=5)
        assert abs(found.variance) < 0.3 * found.loss


class GroupSpy(RegressorMixin, BaseEstimator):
    """Fails unless it trains on whole groups of 3, and is tested on others. X is the group."""

    def fit(self, X, y):
        self.groups_, counts = np.unique(X, return_counts=True)
        assert (counts == 3).all()
        self.mean_ = y.mean()
        return self

    def predict(self, X):
        assert not np.isin(X, self.groups_).any()
        return np.full(len(X), self.mean_)


def test_groups_stay_whole_and_unseen():
    groups = np.tile(np.arange(25), 3)
    found = bv.decompose(GroupSpy(), groups[:, None], np.sin(groups), groups=groups, cv=5)
    assert 0 < found.variance < found.loss


@pytest.mark.parametrize("question", [bv.decompose, bv.sweep, bv.diagnose])
def test_rows_of_no_weight_and_the_scale_of_weights_change_nothing(question):
    X, y = linear_data()
    weights = np.random.default_rng(0).integers(0, 4, len(y)).astype(float)
    corrupt = np.where(weights == 0, 1e9, y)
    clean = question(bv.LinearRegression(), X, y, sample_weight=weights)
    dirty = question(bv.LinearRegression(), X, corrupt, sample_weight=weights * 1e9)
    np.testing.assert_allclose(dirty.variance, clean.variance, rtol=1e-6)
    assert getattr(dirty, "noise", 0) == pytest.approx(getattr(clean, "noise", 0), rel=1e-3)


def test_containers_and_number_types_agree():
    X, y = (np.round(10 * part).astype(int) for part in linear_data())
    expected = bv.decompose(bv.Ridge(), X.astype(float), y.astype(float)).variance
    index = np.arange(1, len(y) + 1)
    forms = [(X, y), (pd.DataFrame(X, index), pd.DataFrame(y, index)), (sparse.csr_array(X), y)]
    for features, targets in forms:
        assert bv.decompose(bv.Ridge(), features, targets).variance == pytest.approx(expected)


def test_a_class_of_one_row_is_named():
    X, labels = linear_data(21)[0], np.repeat(["a", "b", "rare"], [10, 10, 1])
    with pytest.warns(UserWarning, match="'rare'"):
        assert bv.decompose(bv.DecisionTreeClassifier(), X, labels, cv=3).loss > 0
    with pytest.warns(UserWarning), pytest.raises(ValueError, match=r"'rare'.*too rare"):
        bv.decompose(bv.DecisionTreeClassifier(), X[10:], labels[10:], cv=3)


@pytest.mark.parametrize("question", [bv.decompose, bv.sweep, bv.diagnose])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": np.r_[np.ones(119), np.nan]}, "y contains NaN at row 119"),
        ({"X": np.r_[np.ones((119, 4)), [[1, np.inf, 1, 1]]]}, "X contains infinity"),
        ({"y": np.ones(7)}, "y has 7 rows"),
        ({"X": np.ones((0, 4)), "y": []}, "no rows"),
        ({"sample_weight": -np.ones(120)}, "sample_weight is negative"),
        ({"loss": "hinge"}, "loss must be one of"),
        ({"rounds": 1}, "rounds must be"),
        ({"groups": np.arange(120) % 4, "cv": 2}, "at least 4 groups"),
        ({"model": GaussianNB(), "y": np.ones(120)}, "only one class"),
    ],
)
def test_bad_arguments_are_named(question, changes, message):
    X, y = linear_data()
    with pytest.raises(ValueError, match=message):
        question(**{"model": bv.Ridge(), "X": X, "y": y, **changes})


def test_trade_off_curve_equals_one_decomposition_for_each_value():
    X, y = linear_data()
    frame, alphas = pd.DataFrame(X, columns=list("abcd")), [0.1, 30.0, 1000.0]
    model = make_pipeline(StandardScaler(), linear_model.Ridge())
    curve = bv.sweep(model, frame, y, over="alpha", values=alphas, cv=FOLDS)
    train, _ = model_selection.validation_curve(
        model,
        X,
        y,
        param_name="ridge__alpha",
        param_range=alphas,
        cv=FOLDS,
        scoring="neg_mean_squared_error",
    )
    np.testing.assert_allclose(curve.train, -train.mean(axis=1))
    for place, alpha in enumerate(alphas):
        alone = bv.decompose(model.set_params(ridge__alpha=alpha), X, y, cv=FOLDS)
        assert curve.validation[place] == pytest.approx(alone.loss)
        assert curve.variance[place] == pytest.approx(alone.variance)
        np.testing.assert_allclose(curve.coefficients[place], model.fit(X, y)[-1].coef_)
    assert curve.coefficient_names == tuple("abcd")
    assert curve.best == 0.1


def test_flexibility_trades_bias_for_variance():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (200, 1))
    y = np.sin(np.pi * x[:, 0]) + 0.3 * rng.standard_normal(200)
    model = make_pipeline(PolynomialFeatures(), bv.LinearRegression())
    curve = bv.sweep(model, x, y, over="degree", values=[1, 5, 12])
    assert curve.best == 5
    assert curve.variance[2] > curve.variance[1]
    assert curve.bias2_plus_noise[0] > 2 * curve.bias2_plus_noise[1]
    assert curve.coefficients is None
    assert (
        bv.sweep(bv.DecisionTreeRegressor(), x, y, over="max_depth", values=[1, None]).best is None
    )


def test_learning_curve_of_least_squares_follows_its_formula():
    curve = bv.sweep(bv.LinearRegression(), *linear_data(1000, 20), values=[100, 200, 600, 800])
    assert curve.values.tolist() == [100, 200, 600, 800]
    np.testing.assert_allclose(curve.variance, 21 / (curve.values - 22), rtol=0.3)
    np.testing.assert_allclose(curve.train, 1 - 21 / curve.values, rtol=0.15)
    np.testing.assert_allclose(curve.validation, 1 + 21 / (curve.values - 22), rtol=0.15)


def test_sorted_rows_give_a_flat_curve(reference_data):
    auto = pd.read_csv(reference_data / "Auto.csv")
    curve = bv.sweep(bv.Ridge(), auto[["weight", "year"]], auto["mpg"], values=[0.1, 1.0])
    assert curve.validation[0] < 1.25 * curve.validation[1]


def test_default_sizes_skip_those_that_the_model_cannot_take():
    X, y = linear_data(200)
    assert bv.sweep(KNeighborsRegressor(30), X, y, rounds=2).values[0] == 40
    with pytest.raises(ValueError, match="n_neighbors"):
        bv.sweep(KNeighborsRegressor(30), X, y, values=[10, 100], rounds=2)


def test_forecast_removes_the_variance_that_more_rows_would():
    curves = [bv.sweep(bv.LinearRegression(), *linear_data(150, 40, seed)) for seed in range(10)]
    forecasts, truth = np.array([curve.forecast(600) for curve in curves]), 1 + 41 / 558
    assert forecasts[:, 0].mean() == pytest.approx(truth, rel=0.1)
    assert np.mean([curve.validation[-1] for curve in curves]) > 1.3 * truth
    assert np.sum((forecasts[:, 1] < truth) & (truth < forecasts[:, 2])) >= 8
    assert curves[0].forecast(120).estimate == pytest.approx(curves[0].validation[-1])
    with pytest.raises(ValueError, match="4 times the data"):
        curves[0].forecast(601)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"over": "depth"}, "Choose from: alpha"),
        ({"over": "fit_intercept"}, "no default values"),
        ({"values": []}, "at least one value"),
        ({"values": [97]}, "at most 96"),
        ({"values": [0.5, 1.5]}, "as a fraction"),
        ({"over": "alpha"}, "needs over='train_size'"),
    ],
)
def test_bad_sweeps_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        bv.sweep(bv.Ridge(), *linear_data(), **options).forecast(200)


class TimeSpy(RegressorMixin, BaseEstimator):
    """Fails if its rows are out of order, or if an unseen row is from the past. X is the time."""

    def fit(self, X, y):
        assert (np.diff(X[:, 0]) > 0).all()
        self.times_, self.mean_ = X[:, 0], y.mean()
        return self

    def predict(self, X):
        assert (np.setdiff1d(X, self.times_) > self.times_.max()).all()
        return np.full(len(X), self.mean_)


@pytest.mark.parametrize("question", [bv.decompose, bv.sweep, bv.diagnose])
@pytest.mark.parametrize("splits", [4, 60])
def test_no_extra_fit_sees_the_future(question, splits):
    times, cv = np.arange(200.0), model_selection.TimeSeriesSplit(splits, test_size=160 // splits)
    assert np.all(question(TimeSpy(), times[:, None], np.sin(times), cv=cv, rounds=3).variance > 0)


@given(
    splitter=st.sampled_from(
        [
            model_selection.LeaveOneGroupOut(),
            model_selection.GroupShuffleSplit(40, test_size=1, random_state=0),
            model_selection.TimeSeriesSplit(40, test_size=2, gap=3),
            model_selection.TimeSeriesSplit(40, test_size=2, max_train_size=30),
        ]
    ),
    count=st.integers(1, 50),
)
def test_a_merged_split_keeps_apart_whatever_the_plan_does(splitter, count):
    X, y = linear_data()
    groups = None if hasattr(splitter, "gap") else np.arange(len(y)) % 40
    pairs = list(splitter.split(X, y, groups))
    merged = fewer_splits(listed(pairs, len(y)), make_dataset(X, y, classify=False), count)
    assert len(merged) == min(count, len(pairs))
    for train, test in merged:
        for row in test:
            assert any(row in own and set(train) <= set(allowed) for allowed, own in pairs)


def test_growing_training_sets_are_probed_across_their_range():
    cv = model_selection.TimeSeriesSplit(10)
    curve = bv.sweep(bv.Ridge(), *linear_data(600), cv=cv, rounds=3, values=[50, 150, 250])
    assert curve.values.tolist() == [50, 150, 250]


def test_a_size_made_of_whole_groups_is_reported_as_it_is():
    curve = bv.sweep(bv.Ridge(), *linear_data(300), groups=np.arange(300) % 10, values=[5, 100])
    assert curve.values.tolist() == [30, 90]


def test_the_best_value_keeps_its_type():
    X, y = linear_data()
    curve = bv.sweep(bv.DecisionTreeRegressor(), X, y, over="min_samples_leaf", values=[3, 0.45])
    assert repr(curve.best) == "3"


def test_a_training_set_of_no_weight_is_named():
    weights = np.arange(120) < 20
    with pytest.raises(ValueError, match="sample_weight is zero"):
        bv.decompose(bv.Ridge(), *linear_data(), cv=model_selection.KFold(3), sample_weight=weights)
