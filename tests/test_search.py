import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import clone, linear_model, model_selection
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.exceptions import FitFailedWarning
from sklearn.model_selection import GroupKFold, KFold, RepeatedKFold, ShuffleSplit
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import biasvar as bv
from biasvar.estimators.simplicity import complexity_ranks
from tests.oracles import uncertainty as naive

RANDOM = np.random.default_rng(3)
X = RANDOM.standard_normal((120, 5))
Y = X[:, 0] - X[:, 1] ** 2 + RANDOM.standard_normal(120)
GROUPS = np.arange(120) // 6
ALPHAS = {"alpha": [30.0, 0.0, 1000.0, 1.0, 100.0]}
POLYNOMIAL = make_pipeline(PolynomialFeatures(), StandardScaler(), bv.Ridge())
TWO_SCORERS = {"fit": "r2", "size": "neg_mean_absolute_error"}

# Name -> the model, its grid, the search's other parameters, and the keywords of `fit`.
FAST = {
    "ridge": (bv.Ridge(), ALPHAS, {}, {}),
    "scikit-learn's ridge": (linear_model.Ridge(), {"alpha": [1, 50]}, {"refit": False}, {}),
    "train scores": (bv.Ridge(), ALPHAS, {"return_train_score": True, "cv": 3}, {}),
    "weights": (bv.Ridge(), ALPHAS, {}, {"sample_weight": RANDOM.random(120)}),
    "groups": (bv.Ridge(), ALPHAS, {"cv": GroupKFold(4)}, {"groups": GROUPS}),
    "two scorers": (bv.Ridge(), ALPHAS, {"scoring": TWO_SCORERS, "refit": "size"}, {}),
    "no refit": (bv.Ridge(), ALPHAS, {"scoring": ["r2"], "refit": False}, {}),
    "own rule": (bv.Ridge(), ALPHAS, {"refit": lambda results: 2}, {}),
    "two grids": (bv.Ridge(), [ALPHAS, {"fit_intercept": [False]}], {}, {}),
    "pipeline": (
        POLYNOMIAL,
        {"polynomialfeatures__degree": [1, 2], "ridge__alpha": [1, 10]},
        {"cv": ShuffleSplit(3, random_state=0)},
        {},
    ),
}
HANDED_OVER = {
    "other model": (KNeighborsRegressor(), {"n_neighbors": [1, 5]}, {}, {}),
    "other scorer": (bv.Ridge(), ALPHAS, {"scoring": "neg_max_error"}, {}),
}


def assert_same_search(ours, theirs):
    assert list(ours.cv_results_) == list(theirs.cv_results_)
    for key, expected in theirs.cv_results_.items():
        if key.startswith("param"):
            assert repr(ours.cv_results_[key]) == repr(expected)
        elif not key.endswith("_time"):
            np.testing.assert_allclose(ours.cv_results_[key], expected, 1e-9, 1e-12, strict=True)
    fitted = {name for name in vars(theirs) if name.endswith("_")}
    assert {name for name in vars(ours) if name.endswith("_")} == fitted
    for name in fitted & {"best_index_", "best_params_", "n_splits_", "multimetric_"}:
        assert getattr(ours, name) == getattr(theirs, name)


@pytest.mark.parametrize("case", [*FAST, *HANDED_OVER])
def test_it_equals_scikit_learn(case):
    model, grid, options, params = {**FAST, **HANDED_OVER}[case]
    frame = pd.DataFrame(X, range(1, 121), list("abcde"))
    ours, theirs = (
        library.GridSearchCV(model, grid, **options).fit(frame, Y, **params)
        for library in (bv, model_selection)
    )
    assert_same_search(ours, theirs)
    assert ours.cv_results_["mean_score_time"].any() == (case in HANDED_OVER)
    if options.get("refit", True):
        np.testing.assert_allclose(ours.predict(frame), theirs.predict(frame))
        assert ours.score(frame, Y) == pytest.approx(theirs.score(frame, Y))


def test_a_classifier_is_stratified_as_in_scikit_learn():
    labels = np.sort(np.where(Y > 0, "up", "down"))
    arguments = (bv.DecisionTreeClassifier(random_state=0), {"max_depth": [1, 3, None]})
    ours, theirs = (m.GridSearchCV(*arguments).fit(X, labels) for m in (bv, model_selection))
    assert_same_search(ours, theirs)


def test_a_candidate_that_fails_never_wins():
    search = bv.GridSearchCV(bv.Ridge(), {"alpha": [-1.0, 1.0]}, cv=KFold(3).split(X), refit="1se")
    with pytest.warns(UserWarning, match="non-finite"), pytest.warns(FitFailedWarning):
        search.fit(X, Y)
    assert search.best_params_ == {"alpha": 1.0}
    assert search.corrected_score_ == pytest.approx(search.best_score_)


@pytest.mark.parametrize(
    ("model", "grid"),
    [(bv.Ridge(), ALPHAS), (KNeighborsRegressor(), {"n_neighbors": [7, 3, 70, 12, 5, 9]})],
)
def test_one_standard_error_takes_the_simplest_good_candidate(model, grid):
    search = bv.GridSearchCV(model, grid, refit="1se").fit(X, Y)
    ((name, values),) = grid.items()
    each = [
        model_selection.cross_val_score(clone(model).set_params(**{name: v}), X, Y) for v in values
    ]
    best = max(each, key=np.mean)
    floor = best.mean() - best.std(ddof=1) / np.sqrt(5)
    expected = max(v for v, scores in zip(values, each, strict=True) if scores.mean() >= floor)
    assert search.best_estimator_.get_params()[name] == expected
    assert search.corrected_score_ <= search.best_score_ < best.mean()
    assert pickle.loads(pickle.dumps(search)).refit == "1se"


def test_simplicity_follows_every_known_parameter():
    grid = [{"max_depth": d, "min_samples_leaf": m} for d, m in [(None, 1), (2, 9), (5, 1), (2, 1)]]
    ranks = complexity_ranks([bv.DecisionTreeRegressor(**own) for own in grid], grid)
    assert ranks.argsort().tolist() == [1, 3, 2, 0]


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ({"fit_intercept": [True, False]}, {}, "cannot tell which values"),
        (ALPHAS, {"scoring": TWO_SCORERS}, "single scoring"),
        (ALPHAS, {"cv": ShuffleSplit(1, random_state=0)}, "at least 2 splits"),
        (ALPHAS, {"error_score": "skip"}, "error_score"),
        ({"alfa": [1]}, {}, "Invalid parameter 'alfa'"),
    ],
)
def test_bad_arguments_are_named(grid, options, message):
    with pytest.raises(ValueError, match=message):
        bv.GridSearchCV(bv.Ridge(), grid, refit="1se", **options).fit(X, Y)


def test_the_corrected_score_removes_the_winners_luck():
    coins = {"random_state": range(30)}
    search = bv.GridSearchCV(DummyClassifier(strategy="uniform"), coins, cv=4).fit(X, Y > -1)
    scores = np.array([search.cv_results_[f"split{i}_test_score"] for i in range(4)]).T
    assert search.corrected_score_ == pytest.approx(naive.score_of_choice(scores), abs=0.01)
    assert search.corrected_score_ < search.best_score_ - 0.03


def test_each_repeat_is_corrected_on_its_own():
    folds = list(KFold(4).split(X))
    repeated = RepeatedKFold(n_splits=4, n_repeats=3, random_state=0)
    once, thrice, named, listed = (
        bv.GridSearchCV(bv.Ridge(), ALPHAS, cv=cv).fit(X, Y).corrected_score_
        for cv in (folds, folds * 3, repeated, list(repeated.split(X)))
    )
    assert (thrice, listed) == pytest.approx((once, named))


def test_overlapping_test_rows_have_no_corrected_score():
    cv = ShuffleSplit(3, test_size=0.5, random_state=0)
    for plan in (cv, list(cv.split(X))):
        with pytest.raises(AttributeError, match="do not overlap"):
            _ = bv.GridSearchCV(bv.Ridge(), ALPHAS, cv=plan).fit(X, Y).corrected_score_


def test_evaluating_a_search_is_nested_cross_validation():
    outer, reference = KFold(3), model_selection.GridSearchCV(bv.Ridge(), ALPHAS)
    nested = bv.evaluate(bv.GridSearchCV(bv.Ridge(), ALPHAS), X, Y, cv=outer)
    expected = model_selection.cross_val_predict(reference, X, Y, cv=outer)
    np.testing.assert_allclose(nested.predictions, expected)


def test_groups_reach_a_nested_search():
    search = bv.GridSearchCV(bv.Ridge(), ALPHAS, cv=GroupKFold(3))
    nested = bv.evaluate(search, X, Y, cv=GroupKFold(2), groups=GROUPS)
    expected = model_selection.cross_val_predict(
        search, X, Y, cv=GroupKFold(2), groups=GROUPS, params={"groups": GROUPS}
    )
    np.testing.assert_allclose(nested.predictions, expected)


@parametrize_with_checks(
    [bv.GridSearchCV(bv.Ridge(), {"alpha": [0.1, 1.0]}, cv=2, error_score="raise")]
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_a_quantile_is_not_taken_for_a_penalty():
    search = bv.GridSearchCV(GradientBoostingRegressor(), {"alpha": [0.1, 0.9]}, refit="1se")
    with pytest.raises(ValueError, match="cannot tell which values"):
        search.fit(np.eye(10), np.arange(10.0))
