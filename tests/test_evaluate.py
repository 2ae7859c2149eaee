import dataclasses
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import ensemble, linear_model, metrics
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    RepeatedKFold,
    ShuffleSplit,
    StratifiedKFold,
    TimeSeriesSplit,
    cross_val_predict,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, RadiusNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, PolynomialFeatures, StandardScaler
from sklearn.utils.validation import check_is_fitted

import biasvar as bv
from biasvar.engine import point632
from biasvar.engine.dataset import make_dataset
from tests.oracles import uncertainty as naive

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((80, 3))
Y = X @ [1.0, -1.0, 0.5] + RANDOM.standard_normal(80)
WORDS = np.where(Y > 1.2, "rare", "usual")
WEIGHTS = RANDOM.uniform(0.2, 3, 80)
SPLITTERS = [
    KFold(7, shuffle=True, random_state=1),
    RepeatedKFold(n_splits=3, n_repeats=2, random_state=1),
    ShuffleSplit(3, test_size=0.2, random_state=1),
    TimeSeriesSplit(3),
]
VALUE_METRICS = {
    "mse": metrics.mean_squared_error,
    "rmse": metrics.root_mean_squared_error,
    "mae": metrics.mean_absolute_error,
    "r2": metrics.r2_score,
}


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize("cv", SPLITTERS, ids=lambda cv: type(cv).__name__)
def test_scores_and_predictions_equal_real_fits(cv, weights):
    pairs = list(cv.split(X))
    each = naive.held_out(linear_model.Ridge(), X, Y, pairs, weights)
    rows, pooled = np.concatenate([test for _, test in pairs]), np.concatenate(each)
    result = bv.evaluate(bv.Ridge(), X, Y, cv=cv, metric=list(VALUE_METRICS), sample_weight=weights)
    weights = np.ones(80) if weights is None else weights
    for name, score in VALUE_METRICS.items():
        assert result.scores[name] == pytest.approx(
            score(Y[rows], pooled, sample_weight=weights[rows]), rel=1e-9
        )
        folds = [
            score(Y[test], own, sample_weight=weights[test])
            for (_, test), own in zip(pairs, each, strict=True)
        ]
        np.testing.assert_allclose(result.fold_scores_by_metric[name], folds, rtol=1e-9)
        assert result.intervals[name][0] < result.scores[name] < result.intervals[name][1]
    by_row = pd.Series(pooled).groupby(rows).mean().reindex(range(80))
    np.testing.assert_allclose(result.predictions, by_row, rtol=1e-9)
    assert (result.metric, result.score, result.route) == ("mse", result.scores["mse"], "moments")


def test_class_metrics_are_pooled_and_labels_come_back():
    cv = StratifiedKFold(4)
    pairs = list(cv.split(X, WORDS))
    order = np.concatenate([test for _, test in pairs]).argsort()
    labels = np.concatenate(naive.held_out(GaussianNB(), X, WORDS, pairs))[order]
    chances = np.vstack(naive.held_out(GaussianNB(), X, WORDS, pairs, None, "predict_proba"))[order]
    expected = {
        "f1": metrics.f1_score(WORDS, labels, pos_label="rare"),
        "accuracy": metrics.accuracy_score(WORDS, labels),
        "balanced_accuracy": metrics.balanced_accuracy_score(WORDS, labels),
        "log_loss": metrics.log_loss(WORDS, chances),
        "roc_auc": metrics.roc_auc_score(WORDS == "rare", chances[:, 0]),
        "average_precision": metrics.average_precision_score(WORDS == "rare", chances[:, 0]),
    }
    result = bv.evaluate(GaussianNB(), X, WORDS, cv=cv, metric=list(expected), pos_label="rare")
    assert result.scores == pytest.approx(expected)
    assert result.predictions.tolist() == labels.tolist()
    np.testing.assert_allclose(result.probabilities, chances)
    np.testing.assert_array_equal(result.confusion, metrics.confusion_matrix(WORDS, labels))
    report = result.imbalance
    assert (report.minority, report.majority) == ("rare", "usual")
    assert (report.precision, report.recall, report.f1) == pytest.approx(
        [own[0] for own in metrics.precision_recall_fscore_support(WORDS, labels)[:3]]
    )
    curve = metrics.precision_recall_curve(WORDS == "rare", chances[:, 0])
    for ours, theirs in zip(result.precision_recall[1:], curve, strict=True):
        np.testing.assert_allclose(ours, theirs)


def test_always_guessing_the_majority_is_exposed():
    y = np.arange(100) < 5
    result = bv.evaluate(DummyClassifier(), np.zeros((100, 1)), y, cv=5)
    report = result.imbalance
    assert (result.score, report.majority_accuracy, report.recall, report.f1) == (0.95, 0.95, 0, 0)
    assert "always guessing False has accuracy 0.95" in repr(result)


def test_a_rare_class_is_ranked_without_probabilities():
    curve = bv.evaluate(linear_model.RidgeClassifier(), X, WORDS, cv=4).precision_recall
    assert curve.label == "rare"
    assert metrics.auc(curve.recall, curve.precision) > 2 * np.mean(WORDS == "rare")


def test_balanced_classes_get_no_report():
    result = bv.evaluate(GaussianNB(), X, np.median(Y) < Y, cv=4)
    assert result.imbalance is None
    with pytest.raises(ValueError, match="average_precision"):
        _ = result.precision_recall


def test_untested_rows_have_no_label_and_repeats_vote():
    holdout = bv.evaluate(GaussianNB(), X, WORDS, cv=0.25)
    assert holdout.predictions.tolist().count(None) == 60
    pairs = [([0], [3]), ([1], [3]), ([2], [3])]
    voted = bv.evaluate(DummyClassifier(), X[:4], ["b", "a", "b", "a"], cv=pairs)
    assert voted.predictions.tolist() == [None, None, None, "b"]


def test_r2_and_auc_are_pooled_under_leave_one_out():
    result = bv.evaluate(bv.Ridge(), X, Y, cv="loo", metric="r2")
    assert result.route == "leverage"
    assert result.score == pytest.approx(metrics.r2_score(Y, result.predictions))
    ranked = bv.evaluate(GaussianNB(), X[:30], Y[:30] > 0, cv="loo", metric=["roc_auc", "brier"])
    assert ranked.score == pytest.approx(
        metrics.roc_auc_score(Y[:30] > 0, ranked.probabilities[:, 1])
    )
    assert np.isnan(ranked.fold_scores).all()
    assert np.isfinite([ranked.interval, result.interval]).all()


def test_a_constant_target_of_a_tenth_is_scored_like_one_of_one():
    model = DummyRegressor(strategy="median")
    scores = [bv.evaluate(model, X, np.full(80, c), metric="r2").score for c in (0.1, 1.0)]
    assert scores == [1.0, 1.0]


@given(row=st.integers(0, 79), cv=st.sampled_from([2, 10, "loo"]))
def test_a_held_out_target_never_changes_its_own_prediction(row, cv):
    changed = Y + 5.0 * (np.arange(80) == row)
    before, after = (bv.evaluate(bv.Ridge(), X, y, cv=cv).predictions[row] for y in (Y, changed))
    assert after == pytest.approx(before, abs=1e-9)


@pytest.mark.parametrize("cv", [5, "loo", ".632+"])
def test_corrupt_rows_of_no_weight_change_nothing(cv):
    weights = np.where(np.arange(80) % 9, WEIGHTS, 0.0)
    clean, corrupt = (
        bv.evaluate(bv.Ridge(), X, y, cv=cv, metric=["mse", "r2"], sample_weight=weights)
        for y in (Y, np.where(weights > 0, Y, 1e12))
    )
    assert corrupt.scores == pytest.approx(clean.scores)
    assert corrupt.intervals["r2"] == pytest.approx(clean.intervals["r2"])


def test_frames_integers_and_columns_are_read_by_position():
    whole, counts = (10 * X).astype(int), (10 * np.abs(Y)).astype(np.uint8)
    expected = bv.evaluate(bv.Ridge(), whole.astype(float), counts.astype(float))
    index = range(1, 81)
    result = bv.evaluate(bv.Ridge(), pd.DataFrame(whole, index), pd.DataFrame(counts, index))
    assert result.score == pytest.approx(expected.score)
    np.testing.assert_allclose(result.predictions, expected.predictions)


def test_many_targets_are_averaged():
    both = bv.evaluate(bv.Ridge(), X, np.c_[Y, X[:, 0] ** 2], metric=["r2", "mse"])
    each = [bv.evaluate(bv.Ridge(), X, y, metric="r2").score for y in (Y, X[:, 0] ** 2)]
    assert both.score == pytest.approx(np.mean(each))
    assert both.predictions.shape == (80, 2)


def test_a_class_of_one_row_is_named():
    y = np.repeat(["a", "b", "lonely"], [10, 10, 1])
    with pytest.warns(UserWarning, match="lonely"):
        result = bv.evaluate(KNeighborsClassifier(3), X[:21], y, cv=3, metric="brier")
    assert result.probabilities.shape == (21, 3)
    assert result.imbalance.minority == "lonely"


@pytest.mark.parametrize(
    ("model", "y", "loss"),
    [
        (linear_model.Ridge(), Y, lambda a, b: (a - b) ** 2),
        (KNeighborsClassifier(1), Y > 0, lambda a, b: float(a != b)),
        (KNeighborsClassifier(1), np.arange(80) % 2, lambda a, b: float(a != b)),
    ],
    ids=["ridge", "memoriser", "no signal"],
)
def test_point_632_plus_equals_the_published_rule(model, y, loss, monkeypatch):
    monkeypatch.setattr(point632, "_MAX_ROUNDS", 30)
    pairs = list(point632.bootstrap_plan(make_dataset(X, y, classify=False), 0).pairs())
    losses = np.array(naive.point_632_plus(model, X, y, pairs, loss))
    result = bv.evaluate(model, X, y, cv=".632+")
    blended, out_of_bag = losses if result.metric == "mse" else 1 - losses
    assert result.score == pytest.approx(blended)
    assert result.interval[0] < min(blended, out_of_bag)
    assert result.interval[1] > max(blended, out_of_bag)


def test_the_result_is_frozen_repeatable_and_plain():
    model = linear_model.SGDClassifier()
    state = np.random.get_state()[1].copy()
    result, again = (bv.evaluate(model, X, WORDS, cv=3) for _ in range(2))
    assert json.dumps(result.to_dict()) == json.dumps(pickle.loads(pickle.dumps(again)).to_dict())
    np.testing.assert_array_equal(np.random.get_state()[1], state)
    with pytest.raises(NotFittedError):
        check_is_fitted(model)
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.score = 0
    assert not result.predictions.flags.writeable
    assert not result.fold_scores_by_metric["accuracy"].flags.writeable


@pytest.mark.parametrize(
    ("model", "y", "arguments", "message"),
    [
        (GaussianNB(), WORDS, {"metric": "mse"}, "is for regressors"),
        (GaussianNB(), np.arange(80) % 3, {"metric": "f1"}, "needs 2 classes.*f1_macro"),
        (GaussianNB(), WORDS, {"metric": "f1", "pos_label": 1}, "pos_label must be one of"),
        (GaussianNB(), WORDS, {"pos_label": "rare"}, "no metric has a positive class"),
        (DummyRegressor(), Y, {"metric": "f1"}, "is for classifiers"),
        (DummyRegressor(), Y, {"metric": []}, "empty"),
        (DummyRegressor(), Y, {"metric": "neg_mean_squared_error"}, "Did you mean 'mse'"),
        (DummyRegressor(), Y, {"confidence": 95}, "confidence must be"),
        (DummyRegressor(), Y, {"cv": ".632"}, r"cv must be.*\.632\+"),
        (DummyRegressor(), Y, {"cv": [([0], [80])]}, "names row 80"),
        (DummyRegressor(), Y, {"cv": [([1], [0])], "sample_weight": range(80)}, "every held-out"),
        (DummyRegressor(), Y[:5], {}, "y has 5 rows"),
        (DummyRegressor(), Y * np.nan, {}, "y contains NaN at row 0"),
    ],
)
def test_bad_arguments_are_named(model, y, arguments, message):
    with pytest.raises(ValueError, match=message):
        bv.evaluate(model, X, y, **arguments)


@pytest.fixture(scope="module")
def auto_error(reference_data):
    auto = pd.read_csv(reference_data / "Auto.csv")

    def evaluate(degree, cv):
        powers = PolynomialFeatures(degree, include_bias=False)
        model = make_pipeline(powers, bv.LinearRegression())
        return bv.evaluate(model, auto[["horsepower"]], auto["mpg"], cv=cv)

    return evaluate


def test_published_auto_errors(auto_error, published):
    answers = published["auto"]
    for degree, value in enumerate(answers["loo_mse_computed_at_60_digits"], 1):
        assert auto_error(degree, "loo").score == pytest.approx(float(value), rel=1e-9)
    for degree, value in enumerate(answers["kfold_mse_published"]["values"], 1):
        assert auto_error(degree, 10).fold_scores.mean() == pytest.approx(float(value), abs=1e-8)
    for degree, value in enumerate(answers["holdout_mse_published"]["values"], 1):
        assert auto_error(degree, 0.5).score == pytest.approx(float(value), abs=1e-8)


def test_a_rare_class_that_was_never_held_out_is_not_said_to_be_missed():
    y, rows = np.repeat([2, 0, 1], [1, 15, 14]), np.arange(30)
    result = bv.evaluate(DummyClassifier(), rows[:, None], y, cv=[(rows[::2], rows[1::2])])
    assert result.imbalance.sentence().endswith("No row of the rarest class, 2, was held out.")


@pytest.mark.parametrize(("cv", "auc"), [("loo", 0.0), (5, 0.5)])
def test_the_bias_of_leave_one_out_rankings_is_pointed_out(cv, auc):
    X, y = np.zeros((20, 1)), np.arange(20) % 2
    result = bv.evaluate(DummyClassifier(), X, y, cv=cv, metric="roc_auc")
    assert result.score == auc
    assert ("understates" in str(result)) == (cv == "loo")


def _table_with_a_gap():
    X = np.random.default_rng(0).normal(size=(200, 3))
    labels = X[:, 0] > 0
    X[150, 1] = np.nan
    return X, labels


@pytest.mark.parametrize("cv", [5, "alo"])
def test_a_missing_cell_is_placed_in_the_whole_table(cv):
    with pytest.raises(ValueError, match="NaN at row 150, column 1"):
        bv.evaluate(bv.LogisticRegression(), *_table_with_a_gap(), cv=cv)


def test_approximate_leave_one_out_names_what_stands_in_its_way():
    X, labels = (each[:100] for each in _table_with_a_gap())
    with pytest.raises(ValueError, match="C must be"):
        bv.evaluate(bv.LogisticRegression(C=-1), X, labels, cv="alo")
    model = make_pipeline(StandardScaler(), bv.LogisticRegression())
    with pytest.raises(ValueError, match="StandardScaler only on float64"):
        bv.evaluate(model, X.astype(np.float32), labels, cv="alo")


def test_a_predicted_label_that_y_lacks_is_named():
    X, labels = (each[:100] for each in _table_with_a_gap())
    with pytest.raises(ValueError, match="label -1"), pytest.warns(UserWarning, match="Outlier"):
        model = RadiusNeighborsClassifier(0.1, outlier_label=-1)
        bv.evaluate(model, X, labels * 1, metric=["log_loss", "accuracy"])


@pytest.mark.parametrize("gap", [np.datetime64("NaT", "D"), np.float32("nan"), pd.NA])
def test_a_missing_group_is_refused(gap):
    groups = np.arange(20).astype("M8[D]" if isinstance(gap, np.datetime64) else object)
    groups[7] = gap
    with pytest.raises(ValueError, match=r"groups .* row 7"):
        bv.evaluate(bv.Ridge(), np.eye(20), np.arange(20), cv=2, groups=groups)


@pytest.mark.parametrize(
    "inner",
    [
        lambda cv: bv.LassoCV(cv=cv, alphas=5),
        lambda cv: linear_model.RidgeCV(cv=cv),
        lambda cv: make_pipeline(StandardScaler(), bv.RidgeCV([1, 30, 100], cv=cv)),
        lambda cv: bv.GridSearchCV(bv.Ridge(), {"alpha": [1, 30, 100]}, cv=cv),
    ],
)
def test_an_inner_splitter_gets_the_training_rows_groups(inner):
    random = np.random.default_rng(1)
    X, groups = random.normal(size=(60, 8)), np.arange(60) % 12
    y = X[:, 0] + 2 * random.normal(size=60)
    found = bv.evaluate(inner(GroupKFold(3)), X, y, cv=GroupKFold(2), groups=groups).predictions
    for train, test in GroupKFold(2).split(X, y, groups):
        splits = list(GroupKFold(3).split(train, groups=groups[train]))
        np.testing.assert_allclose(
            found[test], inner(splits).fit(X[train], y[train]).predict(X[test])
        )


def test_a_search_over_a_pipeline_gets_the_weights():
    random = np.random.default_rng(2)
    X, y, weights = random.normal(size=(60, 3)), random.normal(size=60), random.random(60)
    model = make_pipeline(StandardScaler(), bv.Ridge(30))
    search = bv.GridSearchCV(model, {"ridge__alpha": [30]})
    searched, plain = (bv.evaluate(m, X, y, cv=2, sample_weight=weights) for m in (search, model))
    np.testing.assert_allclose(searched.predictions, plain.predictions)


@pytest.mark.parametrize(
    "model",
    [
        KNeighborsClassifier(4),
        make_pipeline(StandardScaler(), KNeighborsClassifier(4, weights="distance")),
        ensemble.BaggingClassifier(n_estimators=2, random_state=0),
        ensemble.ExtraTreesClassifier(2, random_state=0),
        ensemble.RandomForestClassifier(2, random_state=0),
    ],
)
def test_labels_read_from_probabilities_are_the_models_own_even_at_ties(model):
    random = np.random.default_rng(3)
    X, y = random.integers(4, size=(90, 2)), random.choice(list("aaabbc"), 90)
    result = bv.evaluate(model, X, y, cv=KFold(3), metric=["accuracy", "log_loss"])
    np.testing.assert_array_equal(result.predictions, cross_val_predict(model, X, y, cv=KFold(3)))


@pytest.mark.parametrize("weights", [None, np.arange(1.0, 31)], ids=["plain", "weights"])
@pytest.mark.parametrize("last", [bv.Ridge(), bv.LinearRegression(), bv.Lasso(0.1, tol=1e-12)])
def test_repeats_of_wide_float32_rows_count_as_refitting_counts_them(last, weights):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((30, 250), np.float32)
    cv = [(rng.integers(25, size=25), np.arange(25, 30)) for _ in range(3)]
    fast, refitted = (
        bv.evaluate(make_pipeline(*front, last), X, X[:, 0], cv=cv, sample_weight=weights)
        for front in ([StandardScaler()], [FunctionTransformer(), StandardScaler()])
    )
    assert (fast.route, refitted.route) == ("compiled", "refit")
    np.testing.assert_allclose(fast.fold_scores, refitted.fold_scores, rtol=1e-8)
