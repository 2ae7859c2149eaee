"""Changing the import is the whole migration."""

import inspect

import mlxtend.evaluate
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection as sk
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import biasvar as bv
from biasvar.kernels.twister import draw_integers, shuffled, twister
from tests.test_ridge import draw

NAMES = ["cross_val_score", "cross_validate", "cross_val_predict"]
NAMES += ["learning_curve", "validation_curve"]
X, y = draw(200, 4)
LABELS = np.where(y > 0, "yes", "no")
SPLITTERS = [
    None,
    7,
    sk.KFold(3, shuffle=True, random_state=4),
    sk.RepeatedKFold(n_splits=3, n_repeats=2, random_state=1),
    sk.ShuffleSplit(4, test_size=0.2, random_state=2),
    sk.TimeSeriesSplit(3),
    sk.GroupKFold(3),
    sk.LeaveOneOut(),
]


def assert_same(ours, theirs):
    if isinstance(theirs, dict):
        assert list(ours) == list(theirs)
        for key in theirs.keys() - {"fit_time", "score_time"}:
            assert_same(ours[key], theirs[key])
    elif isinstance(theirs, tuple):
        for own, other in zip(ours, theirs, strict=True):
            assert_same(own, other)
    elif theirs.dtype.kind == "f":
        assert_allclose(ours, theirs, rtol=1e-9, atol=1e-12, strict=True)
    else:
        assert_array_equal(ours, theirs, strict=True)


@pytest.fixture
def same_but_fast(monkeypatch):
    """Check a call against scikit-learn's, and that it never reached scikit-learn's own loop."""

    def check(name, *args, **options):
        theirs = getattr(sk, name)(*args, **options)
        function = getattr(bv, name)
        with monkeypatch.context() as patch:
            patch.setattr("joblib.Parallel.__call__", lambda *_: pytest.fail("refitted"))
            assert_same(function(*args, **options), theirs)

    return check


@pytest.mark.parametrize("name", NAMES)
def test_signatures(name):
    assert str(inspect.signature(getattr(bv, name))) == str(inspect.signature(getattr(sk, name)))
    with pytest.raises(TypeError, match="colour"):
        getattr(bv, name)(Ridge(), X, y, colour=1, param_name="alpha", param_range=[1])


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "model", [bv.RidgeCV(), bv.LassoCV(alphas=5), make_pipeline(StandardScaler(), bv.RidgeCV(cv=3))]
)
def test_models_that_tune_themselves_skip_scikit_learns_loop(name, model, monkeypatch):
    is_pipeline, options = hasattr(model, "steps"), {"cv": 3}
    if name == "validation_curve":
        parameter = "ridgecv__" * is_pipeline + "fit_intercept"
        options |= {"param_name": parameter, "param_range": [True, False]}
    options["params"] = {} if is_pipeline else {"sample_weight": 1.0 + np.arange(200) % 3}
    theirs = getattr(sk, name)(model, X, y, **options)
    monkeypatch.setattr("sklearn.model_selection._validation.Parallel", None)
    assert_same(getattr(bv, name)(model, X, y, **options), theirs)


def test_an_unseeded_inner_splitter_draws_in_scikit_learns_order():
    model = bv.LassoCV(alphas=20, cv=sk.KFold(3, shuffle=True))
    scores = []
    for library in (bv, sk):
        np.random.seed(0)
        search = library.GridSearchCV(model, {"fit_intercept": [True, False]}, cv=2)
        scores.append(search.fit(X[:40], y[:40]).cv_results_["mean_test_score"])
    assert_same(*scores)


@pytest.mark.parametrize("cv", SPLITTERS)
@pytest.mark.parametrize("model", [Ridge(), make_pipeline(StandardScaler(), bv.Ridge(5.0))])
def test_scores_under_each_splitter(same_but_fast, model, cv):
    groups = np.arange(200) % 11 if isinstance(cv, sk.GroupKFold) else None
    options = {"cv": cv, "groups": groups, "scoring": "neg_mean_squared_error"}
    same_but_fast("cross_val_score", model, X, y, **options)


@pytest.mark.parametrize("scoring", [None, ["r2", "neg_mean_absolute_error"], {"fit": "r2"}])
@pytest.mark.parametrize("params", [None, {"sample_weight": np.geomspace(1e6, 1e11, 200)}])
def test_cross_validate(same_but_fast, scoring, params):
    options = {"return_train_score": True, "return_indices": True}
    same_but_fast("cross_validate", Ridge(), X, y, scoring=scoring, params=params, **options)


def test_many_targets_and_noise_free_scores(same_but_fast):
    same_but_fast("cross_val_score", Ridge(), X, np.column_stack([y, y**2]))
    same_but_fast("cross_val_predict", Ridge(), X, np.column_stack([y, y**2]))
    scoring = "neg_root_mean_squared_error"
    same_but_fast("cross_val_score", LinearRegression(), X, X[:, 0] + 1e-7 * y**2, scoring=scoring)


@pytest.mark.parametrize("frame", [pd.DataFrame(X, index=range(1, 201)), pl.DataFrame(X)])
def test_frames_are_read_by_position(same_but_fast, frame):
    target = pd.Series(y, index=range(1, 201))
    same_but_fast("cross_val_predict", Ridge(), frame, target, cv=SPLITTERS[2])
    same_but_fast("cross_val_score", Ridge(), frame, target.to_frame())


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("sizes", [np.linspace(0.1, 1, 4), [20, 90, 50]])
@pytest.mark.parametrize("scoring", [None, "neg_mean_absolute_error"])
def test_learning_curve(same_but_fast, shuffle, sizes, scoring):
    options = {"train_sizes": sizes, "shuffle": shuffle, "random_state": 3, "scoring": scoring}
    same_but_fast("learning_curve", Ridge(), X, y, cv=3, **options)


def test_large_learning_curve(same_but_fast):
    same_but_fast("learning_curve", Ridge(), *draw(9000, 20))


def test_validation_curve(same_but_fast):
    model, name = make_pipeline(StandardScaler(), Ridge()), "ridge__alpha"
    same_but_fast("validation_curve", model, X, y, param_name=name, param_range=[0, 1, 100])
    options = {"param_name": "fit_intercept", "param_range": [True, False]}
    same_but_fast("validation_curve", Ridge(), X, y + 3, **options)


@pytest.mark.parametrize("scoring", [None, "roc_auc", "neg_log_loss", "f1_macro"])
def test_classifier_scores(same_but_fast, scoring):
    model = bv.DecisionTreeClassifier(max_depth=2, random_state=0)
    same_but_fast("cross_val_score", model, X, LABELS, scoring=scoring)


@pytest.mark.parametrize("method", ["predict", "predict_proba"])
def test_classifier_predictions(same_but_fast, method):
    model = bv.DecisionTreeClassifier(max_depth=2, random_state=0)
    same_but_fast("cross_val_predict", model, X, LABELS, method=method)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (KNeighborsRegressor(), {}),
        (Ridge(), {"scoring": "explained_variance"}),
        (Ridge(), {"scoring": lambda model, X, y: model.coef_[0]}),
    ],
)
def test_other_calls_are_handed_over(model, options):
    expected = sk.cross_val_score(model, X, y, cv=3, **options)
    assert_same(bv.cross_val_score(model, X, y, cv=sk.KFold(3).split(X), **options), expected)


def test_errors_are_scikit_learns():
    with pytest.raises(ValueError, match="only works for partitions"):
        bv.cross_val_predict(Ridge(), X, y, cv=SPLITTERS[4])
    with pytest.raises(ValueError, match="'alpha' parameter"):
        bv.cross_val_score(Ridge(-1), X, y, error_score="raise")
    with pytest.raises(IndexError):
        bv.cross_val_score(Ridge(), X, y, cv=[([0, 1, 200], [3, 4])])


def test_an_unseeded_splitter_follows_the_global_seed():
    scores = []
    for module in (bv, sk):
        np.random.seed(5)
        scores.append(module.cross_val_score(Ridge(), X, y, cv=sk.KFold(shuffle=True)))
    assert_same(*scores)


@pytest.mark.parametrize(
    ("model", "target", "options"),
    [
        (Ridge(), y, {"loss": "mse"}),
        (Ridge(), y, {"loss": "mse", "sample_weight": np.arange(150.0)}),
        (KNeighborsRegressor(), y, {"loss": "mse"}),
        (KNeighborsClassifier(), np.digitize(y, [-1, 1]) * 2, {}),
        (KNeighborsClassifier(), np.digitize(y, [-1, 1]) * 2, {"loss": "mse"}),
    ],
)
def test_bias_variance_decomp_equals_mlxtend(model, target, options):
    data = X[:150], target[:150], X[150:], target[150:]
    ours = bv.bias_variance_decomp(model, *data, num_rounds=12, random_seed=7, **options)
    assert not hasattr(model, "n_features_in_")
    theirs = mlxtend.evaluate.bias_variance_decomp(
        type(model)(), *data, num_rounds=12, random_seed=7, **options
    )
    assert_allclose(ours, theirs, rtol=1e-10)


@pytest.mark.parametrize("bound", [1, 2, 150, 1024, 1025, 80_000, 2**32])
def test_compiled_draws_equal_numpys(bound):
    ours, theirs = twister(3), np.random.RandomState(3)
    for count in (5, 2000, 619):
        assert_array_equal(draw_integers(ours, bound, count), theirs.randint(bound, size=count))
        assert_array_equal(shuffled(ours, np.arange(count)), theirs.permutation(count))


@pytest.mark.filterwarnings("ignore")
def test_a_score_that_one_class_cannot_define_is_nan():
    X, model = np.arange(20.0)[:, None], bv.DecisionTreeClassifier()
    assert np.isnan(bv.cross_val_score(model, X, np.zeros(20), scoring="neg_log_loss")).all()


@pytest.mark.parametrize("level", [0.0, 0.5, 2.0**30])
def test_r2_of_a_fold_whose_target_is_constant(level):
    flat = np.where(np.arange(len(y)) < 40, level, y + level)
    ours, theirs = (
        module.cross_validate(Ridge(), X, flat, return_train_score=True) for module in (bv, sk)
    )
    assert ours["test_score"][0] == 0
    for side in ("test_score", "train_score"):
        assert_allclose(ours[side], theirs[side], rtol=1e-6)


def test_a_call_that_is_handed_over_draws_its_random_splits_once():
    def run(module):
        cv = sk.KFold(3, shuffle=True, random_state=np.random.RandomState(0))
        return module.cross_val_predict(Ridge(), X, y[:, None], cv=cv), cv.random_state.rand(1)

    assert_same(run(bv), run(sk))
