import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.model_selection import KFold, RepeatedKFold
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor

import biasvar as bv
from biasvar.engine.cv_argument import make_plan
from biasvar.engine.dataset import make_dataset
from biasvar.engine.held_out import HeldOut
from biasvar.engine.intervals import holm, mean_estimate
from biasvar.engine.selection import scores_of_choice
from tests.oracles import uncertainty as naive

RANDOM = np.random.default_rng(1)
X = RANDOM.standard_normal((60, 2))
Y = X[:, 0] + RANDOM.standard_normal(60)
SEEDS = st.integers(0, 10**6)


def estimate(values, cv, **arguments):
    """The estimate of the mean of one value for each row."""
    data = make_dataset(values[:, None], values, classify=False, **arguments)
    held = HeldOut.of(list(make_plan(cv, data).batches()), data)
    return mean_estimate(values[held.rows], held)


@pytest.mark.parametrize(
    ("cv", "tested", "factor"),
    [("loo", Y, 1 / 60 + 1 / 59), ([(range(40), range(40, 60))], Y[40:], 1 / 20 + 1 / 40)],
)
def test_the_variance_is_nadeau_and_bengios_with_the_spread_of_rows(cv, tested, factor):
    error = tested.std(ddof=1) * np.sqrt(factor)
    expected = stats.t.interval(0.9, len(tested) - 1, tested.mean(), error)
    found = estimate(Y, cv)
    assert found.interval(0.9) == pytest.approx(expected)
    assert 0.0 in [pytest.approx(end, abs=1e-9) for end in found.interval(1 - found.p_value())]


def test_folds_that_differ_set_the_error():
    fold_means = RANDOM.standard_normal(10)
    found = estimate(np.repeat(fold_means, 500), KFold(10))
    error = fold_means.std(ddof=1) * np.sqrt(1 / 10 + 1 / 9)
    expected = stats.t.interval(0.95, 9, fold_means.mean(), error)
    assert found.interval() == pytest.approx(expected, rel=0.01)


def test_listing_the_same_folds_again_brings_nothing():
    folds = list(KFold(10).split(X))
    assert estimate(Y, folds * 5).standard_error == pytest.approx(estimate(Y, folds).standard_error)


def test_repeats_narrow_the_interval_only_for_a_stable_model():
    def inflation(model):
        cv = RepeatedKFold(n_splits=10, n_repeats=5)
        result = bv.evaluate(model, X, Y, cv=cv)
        return result.standard_error**2 / (((result.predictions - Y) ** 2).var(ddof=1) / 60)

    assert inflation(DummyRegressor(strategy="constant", constant=0)) < 1.3
    assert inflation(KNeighborsRegressor(1)) > 1.5


def test_folds_of_one_group_cannot_be_redrawn():
    models = {"mean": DummyRegressor(), "ridge": bv.Ridge()}
    once, thrice = (
        bv.compare(models, X, Y, groups=np.arange(60) // 6, repeats=repeats) for repeats in (1, 3)
    )
    assert thrice.p_value("mean", "ridge") == pytest.approx(once.p_value("mean", "ridge"))


def test_a_group_counts_as_one_observation():
    copies = estimate(np.repeat(Y, 7), "loo", groups=np.repeat(np.arange(60), 7))
    assert copies.interval() == pytest.approx(estimate(Y, "loo").interval())


@given(scale=st.floats(1e-6, 1e11))
def test_the_unit_of_the_weights_does_not_matter(scale):
    weights = np.arange(60.0) % 4
    one, other = (estimate(Y, 5, sample_weight=weights * s) for s in (1.0, scale))
    assert other.interval() == pytest.approx(one.interval())


@given(seed=SEEDS, cv=st.sampled_from([2, 10, 0.3, "loo"]), rate=st.floats(0, 1))
def test_intervals_hold_the_score_nest_and_keep_to_their_limits(seed, cv, rate):
    found = estimate((np.random.default_rng(seed).random(60) < rate).astype(float), cv)
    for limits in [(0, 1), (0, np.inf), (-np.inf, 1)]:
        (low, high), (lower, higher) = found.interval(0.8, limits), found.interval(0.99, limits)
        assert limits[0] <= lower <= low <= found.value <= high <= higher <= limits[1]


@pytest.mark.parametrize(
    ("metric", "score", "model", "y"),
    [
        ("r2", metrics.r2_score, DummyRegressor(), Y),
        ("rmse", metrics.root_mean_squared_error, DummyRegressor(), Y),
        ("f1", metrics.f1_score, GaussianNB(), Y > 0),
        ("balanced_accuracy", metrics.balanced_accuracy_score, GaussianNB(), Y > 0),
    ],
)
def test_other_metrics_take_the_jackknife(metric, score, model, y):
    result = bv.evaluate(model, X, y, cv=[(range(30), range(30, 60))], metric=metric)
    predicted = result.predictions[30:].astype(y.dtype)
    variance = naive.jackknife_variance(score, y[30:], predicted)
    assert result.standard_error == pytest.approx(np.sqrt(2 * variance))


def test_a_perfect_score_still_has_room_for_doubt():
    y = np.arange(100) < 10
    names = ["accuracy", "recall", "roc_auc"]
    result = bv.evaluate(
        GaussianNB(), y[:, None] + np.linspace(0, 0.1, 100)[:, None], y, metric=names
    )
    assert list(result.scores.values()) == [1, 1, 1]
    assert 0.9 < result.intervals["accuracy"][0] < 0.97
    assert result.intervals["recall"] == result.intervals["roc_auc"]
    assert 0.4 < result.intervals["recall"][0] < 0.7  # It rests on ten rows.
    assert bv.evaluate(DummyClassifier(), y[:, None], y, metric="precision").interval == (0, 1)


def test_one_held_out_row_has_no_interval():
    result = bv.evaluate(DummyRegressor(), X, Y, cv=[(range(59), [59])])
    assert np.isnan(result.interval).all()
    assert "no interval for mse" in repr(result)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=8))
def test_holm(p_values):
    np.testing.assert_allclose(holm(np.array(p_values)), naive.holm(p_values))


def test_the_corrected_choice_matches_every_possible_resample():
    scores = np.random.default_rng(2).random((6, 5))
    assert scores_of_choice(scores).mean() == pytest.approx(naive.score_of_choice(scores), abs=0.02)


@given(seed=SEEDS)
def test_a_model_that_always_wins_needs_no_correction(seed):
    scores = np.random.default_rng(seed).random((4, 150))
    scores[2] += 1
    scores[0, 7] = np.nan
    np.testing.assert_allclose(scores_of_choice(scores), scores[2])


def test_copies_within_a_group_do_not_vouch_for_each_other():
    random, groups = np.random.default_rng(3), np.repeat(np.arange(20), 5)
    luck = [random.integers(2, size=(50, 20)).astype(float)[:, groups] for _ in range(40)]
    assert np.mean([scores_of_choice(own, groups=groups) for own in luck]) < 0.54
    assert np.mean([scores_of_choice(own) for own in luck]) > 0.6
