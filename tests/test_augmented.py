import pickle
from dataclasses import dataclass

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import ndimage, sparse, stats
from sklearn import config_context
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import biasvar as bv
from biasvar.augmenters import Flip, Jitter, MixNoise, Rotate, Shift

RNG = np.random.default_rng
X = RNG(0).standard_normal((40, 12))
y = X[:, 0] + RNG(1).standard_normal(40)
AUGMENTERS = [
    Jitter(copies=2),
    MixNoise(RNG(2).standard_normal(100), copies=2),
    Flip((3, 4)),
    Shift((3, 4), copies=2),
    Rotate((2, 2, 3), copies=2),
]


@dataclass(frozen=True)
class Repeat:
    """Unlike a function's, its repr holds no address, so test names match between processes."""

    def __call__(self, X, y, rng):
        return X, y


repeat = Repeat()


@parametrize_with_checks(
    [bv.Augmented(Ridge(), repeat), bv.Augmented(LogisticRegression(tol=1e-10), repeat)],
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_no_copy_of_a_held_out_row_is_trained_on():
    nearest = KNeighborsRegressor(1)
    predictions = cross_val_predict(bv.Augmented(nearest, Jitter(1e-9, copies=3)), X, y)
    np.testing.assert_array_equal(predictions, cross_val_predict(nearest, X, y))
    assert not np.any(predictions == y)


def test_fits_on_old_and_new_rows_with_their_weights():
    weights, jitter = RNG(3).uniform(0, 2, 40), Jitter(0.5, copies=2)
    model = bv.Augmented(make_pipeline(StandardScaler(), Ridge()), jitter, random_state=7)
    model.fit(X, y, sample_weight=weights)
    rows, tiled = np.vstack([X, jitter(X, y, RNG(7))[0]]), np.tile(weights, 3)
    scaler = StandardScaler().fit(rows, sample_weight=tiled)
    ridge = Ridge().fit(scaler.transform(rows), np.tile(y, 3), tiled)
    np.testing.assert_allclose(model.predict(X), ridge.predict(scaler.transform(X)))
    assert model.n_added_ == 80


@pytest.mark.parametrize("container", [pd.DataFrame, pl.DataFrame, np.ndarray.tolist])
def test_containers_give_the_same_model(container):
    model = bv.Augmented(Ridge(), Jitter(), random_state=0)
    expected = model.fit(X, y).predict(X)
    np.testing.assert_allclose(model.fit(container(X), y).predict(container(X)), expected)


def test_an_augmenter_cannot_change_the_inputs():
    def in_place(X, y, rng):
        X += 1
        y += 1
        return X, y

    features, targets = X.copy(), y.copy()
    bv.Augmented(Ridge(), in_place).fit(features, targets)
    assert np.array_equal(features, X) and np.array_equal(targets, y)


@pytest.mark.parametrize(
    ("augmenter", "message"),
    [
        (lambda X, y, rng: X, "must return a pair"),
        (lambda X, y, rng: (X, y[1:]), "39 rows but its X has 40"),
        (lambda X, y, rng: (X[:, 1:], y), r"rows of shape \(11,\)"),
        (lambda X, y, rng: (X[:7], y[:7]), "whole copies"),
        (Shift((5, 5)), "product of 12"),
        (MixNoise(np.ones(11)), "at least 12 values"),
        (Jitter(-1), "scale must be"),
        (Jitter(copies=0), "copies must be"),
        (Flip((3, 4), "sideways"), "direction must be"),
    ],
)
def test_bad_augmenters_are_named(augmenter, message):
    with pytest.raises(ValueError, match=message):
        bv.Augmented(Ridge(), augmenter).fit(X, y, sample_weight=np.ones(40))


def test_sparse_rows_are_not_made_dense():
    with pytest.raises(TypeError, match="sparse"):
        bv.Augmented(Ridge(), Jitter()).fit(sparse.csr_array(X), y)


@pytest.mark.parametrize("augmenter", AUGMENTERS, ids=repr)
def test_copies_keep_their_targets_and_repeat_after_pickling(augmenter):
    new_X, new_y = augmenter(X, y, RNG(0))
    np.testing.assert_array_equal(new_y, np.tile(y, augmenter.copies))
    np.testing.assert_array_equal(new_X, pickle.loads(pickle.dumps(augmenter))(X, y, RNG(0))[0])
    assert new_X.shape == (40 * augmenter.copies, 12) and not np.allclose(new_X[:40], X)


def test_jitter_follows_each_columns_spread_and_keeps_gaps():
    table = RNG(0).standard_normal((5000, 3)) * [1e-6, 1e6, 0]
    table[0, 0] = np.nan
    change = Jitter(0.2)(table, np.zeros(5000), RNG(1))[0] - table
    np.testing.assert_allclose(np.nanstd(change, axis=0), [2e-7, 2e5, 0], rtol=0.05)
    assert np.isnan(change).sum() == 1


def test_jitter_is_gaussian_into_the_tails_and_independent():
    noise = Jitter(1.0, copies=2_000_000)([[-1], [1]], [0, 0], RNG(0))[0].reshape(-1, 2) - [-1, 1]
    edges = np.r_[-np.inf, np.linspace(-4.2, 4.2, 85), np.inf]
    expected = noise.size * np.diff(stats.norm.cdf(edges))
    assert stats.chisquare(np.histogram(noise, edges)[0], expected).pvalue > 1e-3
    assert abs(np.corrcoef(noise.T)[0, 1]) < 3e-3 and len(np.unique(noise[::10])) == 400_000


def test_mixed_noise_is_a_stretch_of_the_recording():
    added = (MixNoise(np.arange(14), scale=2)(X, y, RNG(0))[0] - X) / 2
    np.testing.assert_allclose(np.diff(added), 1)
    assert set(added[:, 0].round()) == {0, 1, 2}


def test_flips():
    image = np.arange(6.0)[None]
    assert Flip((2, 3))(image, [0], RNG(0))[0].tolist() == [[2, 1, 0, 5, 4, 3]]
    assert Flip((2, 3), "vertical")(image, [0], RNG(0))[0].tolist() == [[3, 4, 5, 0, 1, 2]]


def test_shift_and_rotation_equal_scipy_on_each_image():
    images, options = X.reshape(40, 3, 4), {"order": 1, "mode": "nearest"}
    moves, angles = RNG(5).uniform(-2, 2, (2, 40)).T, RNG(5).uniform(-90, 90, 40)
    shifted = [ndimage.shift(image, moves[i], **options) for i, image in enumerate(images)]
    turned = [
        ndimage.rotate(image, angles[i], reshape=False, **options) for i, image in enumerate(images)
    ]
    for augmenter, expected in [(Shift((3, 4), 2), shifted), (Rotate((3, 4), 90), turned)]:
        made = augmenter(X, y, RNG(5))[0]
        np.testing.assert_allclose(made, np.reshape(expected, X.shape), atol=1e-12)


class Refitted(bv.Augmented):
    """A subclass takes no shortcut."""


def mixed_pairs(X, y, rng):
    X, order = np.asarray(X), rng.permutation(len(y))
    return 0.8 * X + 0.2 * X[order], y


class Counting:
    """It keeps state, which each clone of the model starts afresh."""

    calls = 0

    def __call__(self, X, y, rng):
        self.calls += 1
        return X[:5] * (1 + self.calls), y[:5]


def assert_equals_refitting(build, X, y, route="compiled", tolerance=1e-9, **options):
    fast, slow = (bv.evaluate(build(kind), X, y, **options) for kind in (bv.Augmented, Refitted))
    assert (fast.route, slow.route) == (route, "refit")
    np.testing.assert_allclose(fast.fold_scores, slow.fold_scores, rtol=tolerance, atol=1e-12)


@pytest.mark.parametrize("augmenter", [*AUGMENTERS, mixed_pairs, repeat], ids=range(7))
@pytest.mark.parametrize("weights", [None, RNG(3).integers(3, size=40)], ids=["plain", "weights"])
def test_every_augmenter_resamples_as_refitting_does(augmenter, weights):
    frame = pd.DataFrame(X).add_prefix("x")
    assert_equals_refitting(lambda kind: kind(Ridge(), augmenter), frame, y, sample_weight=weights)


@pytest.mark.parametrize(
    ("model", "tolerance"),
    [
        (bv.LinearRegression(), 1e-9),
        (make_pipeline(PolynomialFeatures(3), StandardScaler(), bv.Ridge()), 1e-9),
        (bv.Lasso(0.1, tol=1e-10), 1e-6),
        (bv.LogisticRegression(tol=1e-10), 1e-6),
        (make_pipeline(StandardScaler(), bv.SGDRegressor(max_iter=5, tol=None)), 1e-9),
        (bv.RandomForestClassifier(5), 1e-9),
        (bv.HistGradientBoostingRegressor(max_iter=5), 1e-9),
    ],
    ids=range(7),
)
def test_every_kind_of_model_resamples_as_refitting_does(model, tolerance):
    target, metric = (
        (np.where(y > 0, "up", "down"), "brier") if is_classifier(model) else (y, "mse")
    )
    options = {"tolerance": tolerance, "metric": metric, "cv": 4}
    assert_equals_refitting(lambda kind: kind(model, Jitter(0.3, 2)), X, target, **options)


def test_odd_settings_resample_as_refitting_does():
    jitter, scaled = Jitter(0.3), make_pipeline(StandardScaler(), bv.Ridge())
    wide, tall = RNG(4).standard_normal((40, 300)), RNG(4).standard_normal((3000, 20))
    check = assert_equals_refitting
    check(lambda kind: kind(bv.Ridge(), jitter, random_state=RNG(1)), X, y, cv="loo")
    check(lambda kind: kind(bv.Ridge(), jitter), X.astype(np.float32), np.c_[y, -y])
    check(lambda kind: kind(scaled, jitter), X.astype(np.float32), y, route="refit")
    check(lambda kind: kind(scaled, jitter), wide, y, sample_weight=RNG(3).random(40))
    check(lambda kind: kind(bv.Ridge(), Shift((4, 5))), tall, tall[:, 0] ** 2, cv=3)
    check(lambda kind: kind(bv.Ridge(), Counting()), X, y)
    check(lambda kind: kind(bv.Ridge(), repeat), sparse.csr_array(X), y)
    check(lambda kind: make_pipeline(StandardScaler(), kind(bv.Ridge(), jitter)), X, y)


def by_own_spread(X, y, rng):
    """A frame's `std` is one for each column, and an array's is one for all."""
    return X + X.std(), y


def by_name(X, y, rng):
    return X.assign(x0=-X["x0"]), y


@pytest.mark.parametrize("augmenter", [by_own_spread, by_name])
@pytest.mark.parametrize("step", [StandardScaler(with_std=False), PolynomialFeatures(1)], ids=repr)
def test_an_augmenter_gets_the_frame_that_a_pipeline_makes(step, augmenter):
    def build(kind):
        return make_pipeline(clone(step), kind(bv.Ridge(), augmenter))

    frame = pd.DataFrame(X * np.arange(1, 13)).add_prefix("x")
    assert_equals_refitting(
        lambda kind: build(kind).set_output(transform="pandas"), frame, y, route="refit"
    )
    with config_context(transform_output="pandas"):
        assert_equals_refitting(build, frame, y, route="refit")


def test_an_augmenter_gets_an_array_in_place_of_a_list():
    def filled(X, y, rng):
        return np.where(X == 0, 1.0, X), y

    assert_equals_refitting(lambda kind: kind(bv.Ridge(), filled), X.round().tolist(), y)


@pytest.mark.parametrize(
    "member",
    [bv.Augmented(bv.Ridge(), Jitter()), make_pipeline(StandardScaler(), bv.Ridge())],
    ids=["augmented", "scaled"],
)
def test_infinity_is_refused_in_a_row_that_no_bag_draws(member):
    table, weights = X.astype(np.float32), np.ones(40)
    table[0, 0], weights[0] = np.inf, 0
    model = bv.BaggingRegressor(member, 2)
    with pytest.raises(ValueError, match="infinity at row 0"):
        bv.evaluate(model, table, y, cv=[(range(30), range(30, 40))], sample_weight=weights)


def test_a_label_of_the_augmenters_own_is_named():
    def blanks(X, y, rng):
        return np.zeros((3, 12)), np.full(3, 2)

    model = bv.Augmented(bv.DecisionTreeClassifier(), blanks)
    for metric in ("accuracy", "brier"):
        with pytest.raises(ValueError, match="label 2, which y does not hold"):
            bv.evaluate(model, X, (y > 0) * 1, metric=metric)


def test_a_search_shares_the_augmented_rows_and_finds_what_scikit_learn_does():
    model, grid = bv.Augmented(bv.Ridge(), Jitter(), random_state=0), {"model__alpha": [1, 30, 900]}
    ours, theirs = (kind(model, grid).fit(X, y) for kind in (bv.GridSearchCV, GridSearchCV))
    assert not ours.cv_results_["mean_score_time"].any()  # The mark of the fast route.
    np.testing.assert_allclose(*(each.cv_results_["mean_test_score"] for each in (ours, theirs)))


@pytest.mark.parametrize(
    ("augmenter", "message"),
    [(Jitter(copies="2"), "copies must be"), (Shift((5, 5)), "product of 12")],
)
def test_resampling_names_a_bad_augmenter(augmenter, message):
    with pytest.raises(ValueError, match=message):
        bv.evaluate(bv.Augmented(bv.Ridge(), augmenter), X, y)


def test_rotation_helps_on_few_digits():
    images, digits = load_digits(return_X_y=True)
    order = RNG(0).permutation(len(digits))
    train, test = order[:100], order[100:]
    plain, turned = (
        model.fit(images[train], digits[train]).score(images[test], digits[test])
        for model in (SVC(), bv.Augmented(SVC(), Rotate((8, 8), copies=8), random_state=0))
    )
    assert turned > plain + 0.01


def test_jitter_leaves_a_constant_column_as_it_is():
    X = np.column_stack([np.full(1000, 0.1), np.arange(1000.0)])
    X[0, 0] = np.nan
    rows = Jitter(1.0)(X, np.zeros(1000), RNG(0))[0]
    np.testing.assert_array_equal(np.unique(rows[:, 0]), [0.1, np.nan])
    assert not np.isin(rows[-1000:, 1], X[:, 1]).any()
