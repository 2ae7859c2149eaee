import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import linear_model
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.model_selection import KFold, RepeatedKFold
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

import biasvar as bv
from tests.oracles import uncertainty as naive

RANDOM = np.random.default_rng(2)
X = RANDOM.standard_normal((150, 3))
Y = X @ [1.0, -1.0, 0.5] + RANDOM.standard_normal(150)


def three_models():
    return {"mean": DummyRegressor(), "ridge": bv.Ridge(1.0), "stronger": bv.Ridge(3.0)}


@pytest.mark.parametrize("cv", [10, 0.4, "loo", ".632+"])
def test_each_score_is_that_of_evaluate(cv):
    result = bv.compare(three_models(), X, Y, cv=cv, metric="r2", repeats=1 if cv == 10 else None)
    for name, model in three_models().items():
        alone = bv.evaluate(model, X, Y, cv=cv, metric="r2")
        assert result.scores[name] == pytest.approx(alone.score)
        assert result.intervals[name] == pytest.approx(alone.interval)
    assert list(result.scores.values()) == sorted(result.scores.values(), reverse=True)
    assert result.p_value("ridge", "mean") < 0.01


def test_the_verdict_separates_clear_wins_from_close_calls():
    result = bv.compare(three_models(), X, Y)
    assert result.p_value("ridge", "stronger") > 0.05
    assert "is better than mean (p" in result.verdict
    assert "cannot tell it from" in result.verdict


def test_the_paired_test_is_a_corrected_t_test_adjusted_for_the_pairs():
    result = bv.compare(three_models(), X, Y, cv="loo")
    gaps = result.fold_scores["mean"] - result.fold_scores["ridge"]
    error = gaps.std(ddof=1) * np.sqrt(1 / 150 + 1 / 149)
    found, mirrored = result.difference("mean", "ridge"), result.difference("ridge", "mean")
    assert found.unadjusted_p_value == pytest.approx(2 * stats.t.sf(gaps.mean() / error, 149))
    assert found.interval == pytest.approx(stats.t.interval(1 - 0.05 / 3, 149, gaps.mean(), error))
    assert (mirrored.value, mirrored.p_value) == (-found.value, found.p_value)
    raw = [pair.unadjusted_p_value for pair in result.differences]
    assert [pair.p_value for pair in result.differences] == pytest.approx(naive.holm(raw))


def test_an_unseeded_splitter_is_shared_and_rounding_is_no_difference():
    models = {
        "plain": linear_model.LinearRegression(),
        "scaled": make_pipeline(StandardScaler(), bv.LinearRegression()),
    }
    result = bv.compare(models, X, Y, cv=KFold(5, shuffle=True), random_state=None)
    np.testing.assert_allclose(*result.fold_scores.values())
    assert result.p_value("plain", "scaled") == 1


def test_classifiers_are_ranked_in_the_metrics_direction():
    models = {"prior": DummyClassifier(), "bayes": GaussianNB()}
    for metric in ["accuracy", "log_loss", "roc_auc", "f1"]:
        result = bv.compare(models, X, Y > 0.5, metric=metric)
        assert result.verdict.startswith("bayes is better than prior")
        assert json.loads(json.dumps(result.to_dict()))["best"] == "bayes"


def test_names_stay_text():
    result = bv.compare({"<b>\x1b[2J": bv.Ridge(), 7: DummyRegressor()}, X, Y)
    assert "\x1b" not in repr(result)
    assert "<b>" not in result._repr_html_()


def test_one_held_out_row_cannot_be_tested():
    assert "too little" in bv.compare(three_models(), X, Y, cv=[(range(99), [99])]).verdict


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="at least two names"):
        bv.compare([bv.Ridge(), bv.Ridge()], X, Y)
    with pytest.raises(ValueError, match="mixes classifiers"):
        bv.compare({"a": bv.Ridge(), "b": GaussianNB()}, X, Y)
    with pytest.raises(ValueError, match="one name"):
        bv.compare(three_models(), X, Y, metric=["mse", "r2"])
    with pytest.raises(ValueError, match="repeats needs cv to be a number of folds"):
        bv.compare(three_models(), X, Y, cv="loo", repeats=2)
    with pytest.raises(ValueError, match="not 'lasso'"):
        bv.compare(three_models(), X, Y).p_value("ridge", "lasso")


def test_auto_tells_a_line_from_a_curve_but_not_one_curve_from_another(reference_data):
    auto = pd.read_csv(reference_data / "Auto.csv")
    models = {
        degree: make_pipeline(PolynomialFeatures(degree, include_bias=False), bv.LinearRegression())
        for degree in (1, 2, 7)
    }
    cv = RepeatedKFold(n_splits=10, n_repeats=10, random_state=0)
    result = bv.compare(models, auto[["horsepower"]], auto["mpg"], cv=cv)
    assert stats.ttest_rel(result.fold_scores[2], result.fold_scores[7]).pvalue < 0.05
    assert result.difference(2, 7).unadjusted_p_value > 0.3
    assert result.p_value(1, 2) < 0.05
