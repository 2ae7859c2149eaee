import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.linear_model import LinearRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import LinearSVC

import biasvar as bv
from biasvar.questions import population
from tests.oracles import decomposition as oracle


def sine(X):
    return np.sin(np.pi * np.asarray(X)[:, 0])


def uniform(rng, n):
    return rng.uniform(-1, 1, n)


def plane(rng, n):
    return rng.standard_normal((n, 2))


def three_classes(X):
    return softmax(np.column_stack([X, -X.sum(axis=1)]), axis=1)


def recording(kind, method):
    """Return a model, and the list that collects what each of its copies predicts."""
    seen = []

    def respond(self, X):
        seen.append(getattr(kind, method)(self, X))
        return seen[-1]

    return type("Recording", (kind,), {method: respond})(), seen


@pytest.mark.parametrize(
    ("name", "model"), [("constant", bv.Ridge(1e12)), ("line", bv.LinearRegression())]
)
def test_two_point_sine_gives_the_published_terms(published, name, model):
    grid = (np.arange(200) + 0.5) / 100 - 1
    found = bv.simulate(model, sine, uniform, n=2, rounds=20_000, X_test=grid)
    expected = published["sine_two_points"][name]["published"]
    assert [found.bias2, found.variance] == pytest.approx(expected, rel=0.04)
    assert found.noise == 0


def test_squared_terms_follow_their_definitions():
    model, seen = recording(LinearRegression, "predict")
    found = bv.simulate(model, sine, uniform, n=6, noise=0.3, rounds=60, X_test=15)
    bias2, variance = oracle.squared_terms(np.array(seen), sine(found.X_test))
    np.testing.assert_allclose(found.point_bias2, bias2, atol=1e-12)
    np.testing.assert_allclose(found.point_variance, variance)
    np.testing.assert_allclose(found.mean_prediction, np.mean(seen, axis=0))
    np.testing.assert_array_equal(found.predictions, seen[:50])
    assert found.noise == pytest.approx(0.09)


@pytest.mark.parametrize(
    ("loss", "method", "terms"),
    [("log", "predict_proba", oracle.log_terms), ("zero_one", "predict", oracle.zero_one_terms)],
)
def test_class_terms_follow_their_definitions(loss, method, terms):
    model, seen = recording(GaussianNB, method)
    found = bv.simulate(model, three_classes, plane, n=90, rounds=11, loss=loss, X_test=20)
    np.testing.assert_allclose(
        [found.point_bias2, found.point_variance, found.point_noise],
        terms(np.array(seen), three_classes(found.X_test)),
        atol=1e-12,
    )


@given(
    loss=st.sampled_from(["regression", "squared", "log", "zero_one"]),
    depth=st.sampled_from([1, 3, None]),
    is_binary=st.booleans(),
    rounds=st.integers(2, 9),
    seed=st.integers(0, 1000),
)
def test_terms_add_up_at_every_point(loss, depth, is_binary, rounds, seed):
    if loss == "regression":
        model, truth, options = bv.DecisionTreeRegressor(max_depth=depth), sine, {"noise": 0.5}
    else:
        model, options = bv.DecisionTreeClassifier(max_depth=depth), {"loss": loss}
        truth = (lambda X: three_classes(X)[:, 0]) if is_binary else three_classes
    found = bv.simulate(
        model, truth, plane, n=40, rounds=rounds, X_test=25, random_state=seed, **options
    )
    parts = found.point_bias2 + found.point_variance + found.point_noise
    np.testing.assert_allclose(parts, found.point_loss, atol=1e-10)
    assert found.bias2 + found.variance + found.noise == pytest.approx(found.loss)


def test_least_squares_has_its_known_variance_and_no_bias():
    found = bv.simulate(
        bv.LinearRegression(fit_intercept=False),
        lambda X: X.sum(axis=1),
        plane,
        n=23,
        noise=2.0,
        rounds=4000,
        X_test=[[1, 1], [1, -1]],
    )
    assert found.variance == pytest.approx(4 * 2 / (23 - 2 - 1), rel=0.05)
    assert abs(found.bias2) < 1e-3


def test_a_large_bias_costs_the_variance_no_digits():
    def variance(offset):
        model = bv.LinearRegression()
        return bv.simulate(model, lambda X: sine(X) + offset, uniform, n=9, rounds=30).variance

    assert variance(1e8) == pytest.approx(variance(0.0), rel=1e-5)


def test_frames_and_many_outputs():
    found = bv.simulate(
        LinearRegression(),
        lambda X: np.column_stack([X["a"], X["b"] ** 2]),
        lambda rng, n: pd.DataFrame(plane(rng, n), columns=["a", "b"]),
        n=30,
        rounds=5,
        X_test=7,
    )
    assert found.predictions.shape == (5, 7, 2)
    assert json.loads(json.dumps(found.to_dict()))["rounds"] == 5


def test_a_classifier_without_probabilities_is_judged_by_its_labels():
    found = bv.simulate(LinearSVC(), three_classes, plane, n=50, rounds=4, X_test=30)
    assert found.loss_name == "error rate"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"n": 0}, "n must be"),
        ({"rounds": 1}, "rounds must be"),
        ({"noise": -1}, "noise must be"),
        ({"loss": "log"}, "needs a classifier"),
        ({"truth": lambda X: np.full(len(X), np.nan)}, r"truth\(X\) contains NaN"),
        ({"truth": lambda X: np.ones(3)}, r"truth\(X\) has 3 rows"),
        ({"sample_X": lambda rng, n: np.ones(n + 1)}, "returned 1001 rows"),
        ({"sample_X": lambda rng, n: np.ones((n, 0))}, "no columns"),
        ({"X_test": np.ones((4, 3))}, "X_test has 3 columns"),
        ({"model": GaussianNB()}, "must return probabilities"),
        ({"model": GaussianNB(), "noise": 1.0}, "noise is for regression"),
    ],
)
def test_bad_arguments_are_named(changes, message):
    arguments = {"model": bv.Ridge(), "truth": sine, "sample_X": uniform, "n": 5, "rounds": 3}
    with pytest.raises(ValueError, match=message):
        bv.simulate(**{**arguments, **changes})


@pytest.mark.parametrize(
    "front",
    [[], [StandardScaler()], [StandardScaler(with_mean=False)], [StandardScaler(with_std=False)]],
    ids=repr,
)
@pytest.mark.parametrize(
    "model",
    [bv.Ridge(fit_intercept=False), bv.LinearRegression(), bv.Lasso(0.01), LinearRegression()],
    ids=range(4),
)
def test_wide_data_sets_give_what_refitting_does(front, model):
    def sample_X(rng, n):
        return np.c_[rng.random((n, 250)), np.full(n, 0.1)]

    fast, refitted = (
        bv.simulate(
            make_pipeline(*steps, model), lambda X: X[:, :2], sample_X, n=10, rounds=4, X_test=20
        )
        for steps in (front, [FunctionTransformer(), *front])  # An unknown step has no shortcut.
    )
    np.testing.assert_allclose(fast.predictions, refitted.predictions, atol=1e-9)


def test_fitting_wide_data_sets_on_several_threads_changes_nothing():
    def run(n_jobs):
        model, options = bv.Ridge(), {"n": 70, "rounds": 5, "X_test": 9, "n_jobs": n_jobs}
        return bv.simulate(model, sine, lambda rng, n: rng.random((n, 1000)), **options)

    np.testing.assert_array_equal(run(1).predictions, run(2).predictions)


def test_stacks_of_any_size_and_type_hold_each_data_set_whole(monkeypatch):
    monkeypatch.setattr(population, "_BATCH_CELLS", 120)
    monkeypatch.setattr(population, "_STREAM_CELLS", 80)
    fits = [
        bv.simulate(
            bv.Ridge(),
            lambda X: X[:, 0] ** 2,
            lambda rng, n, kind=kind: rng.integers(9, size=(n, 2)).astype(kind),
            n=20,
            rounds=7,
            X_test=np.eye(2),
        ).predictions
        for kind in (float, int)
    ]
    np.testing.assert_allclose(*fits)
    assert len(np.unique(fits[0], axis=0)) == 7


def test_drawing_on_several_threads_changes_nothing():
    def run(n_jobs):
        options = {"n": 2000, "noise": 1.0, "rounds": 12, "n_jobs": n_jobs}
        return bv.simulate(
            bv.Ridge(), lambda X: X[:, 0], lambda rng, n: rng.random((n, 9)), **options
        )

    np.testing.assert_array_equal(run(None).predictions, run(2).predictions)


@pytest.mark.parametrize("question", [bv.simulate, bv.how_many_folds])
def test_a_data_set_that_lacks_a_class_is_named(question):
    with pytest.raises(ValueError, match="of class 1, so try a larger n"):
        question(bv.LogisticRegression(), lambda X: np.full(len(X), 0.001), plane, n=30, rounds=5)
