"""SGDRegressor and SGDClassifier: the update and its options."""

import pickle

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn import linear_model
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import biasvar as bv
from biasvar.kernels.descent.epoch import descent_state
from biasvar.kernels.descent.public import descent_weights, sgd_epoch
from biasvar.kernels.losses import SQUARED, Loss
from biasvar.kernels.penalties import Penalty
from biasvar.kernels.steps import StepRule
from biasvar.kernels.threads import thread_limit
from tests.oracles import descent as oracle

LOSSES = ["squared_error", "huber", "log_loss", "hinge"]
IN_ORDER = {"shuffle": False, "tol": None}
seeds, widths = st.integers(0, 2**16), st.integers(1, 21)


def problem(n=200, p=5, seed=0, classes=0, density=1.0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p)) * (rng.random((n, p)) < density)
    y = X @ rng.standard_normal(p) + 0.3 * rng.standard_normal(n) + 1
    return X, y.argsort().argsort() * classes // n if classes else y


def model_and_problem(loss, *shape, density=1.0, **parameters):
    classes = 2 * (loss in ("log_loss", "hinge"))
    model = (bv.SGDClassifier if classes else bv.SGDRegressor)(loss, **parameters)
    return model, *problem(*shape, classes=classes, density=density)


def assert_same_fit(ours, theirs, rtol=1e-9):
    np.testing.assert_allclose(ours.coef_, theirs.coef_, rtol=rtol, atol=1e-11)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, rtol=rtol, atol=1e-11)


def order_matters(estimator):
    reason = "one long step is not the same as several short ones in another order"
    names = (f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse"))
    return dict.fromkeys(names, reason)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(
    [bv.SGDRegressor(), bv.SGDClassifier(), bv.SGDClassifier("log_loss", standardize=True)],
    expected_failed_checks=order_matters,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("schedule", ["constant", "invscaling", "adagrad"])
@given(
    seed=seeds,
    p=widths,
    batch_size=st.sampled_from([1, 7, None]),
    alpha=st.sampled_from([0.0, 0.3]),
    power=st.sampled_from([0.25, 0.5, 0.7, 1.0]),
)
def test_unshuffled_epochs_equal_a_plain_loop(loss, schedule, seed, p, batch_size, alpha, power):
    parameters = {"learning_rate": schedule, "power_t": power, "batch_size": batch_size}
    model, X, y = model_and_problem(loss, 30, p, seed, alpha=alpha, **parameters, **IN_ORDER)
    weights = np.random.default_rng(seed).uniform(0.5, 2, 30)
    model.set_params(max_iter=3).fit(X, y, sample_weight=weights)
    coef, intercept, curve = oracle.descend(
        X,
        y,
        loss=loss,
        rate=lambda t: 0.01 / t ** (power * (schedule == "invscaling")),
        adagrad=schedule == "adagrad",
        l2=alpha,
        batch_size=batch_size or 30,
        epochs=3,
        weights=weights,
    )
    np.testing.assert_allclose(model.coef_.ravel(), coef, rtol=1e-9, atol=1e-13)
    np.testing.assert_allclose(model.intercept_, intercept, rtol=1e-9, atol=1e-13)
    if alpha == 0:
        np.testing.assert_allclose(model.loss_curve_, curve, rtol=1e-9)


@pytest.mark.parametrize("loss", LOSSES)
@given(seed=seeds, p=widths)
def test_a_full_batch_step_is_the_gradient_by_finite_differences(loss, seed, p):
    parameters = {"learning_rate": "constant", "eta0": 1e-3, "alpha": 0.5, "batch_size": None}
    model, X, y = model_and_problem(loss, 20, p, seed, max_iter=1, tol=None, **parameters)
    start = np.random.default_rng(seed + 1).standard_normal(p + 1) * 0.1
    model.fit(X, y, coef_init=start[:-1], intercept_init=start[-1])

    def objective(w):
        return oracle.losses(loss, y, X @ w[:-1] + w[-1]).mean() + 0.25 * w[:-1] @ w[:-1]

    expected = [(objective(start + d) - objective(start - d)) / 2e-7 for d in 1e-7 * np.eye(p + 1)]
    step = start - np.append(model.coef_, model.intercept_)
    np.testing.assert_allclose(step / 1e-3, expected, atol=1e-6)
    assert model.loss_curve_ == [pytest.approx(objective(start))]


@pytest.mark.parametrize("loss", ["squared_error", "log_loss"])
@pytest.mark.parametrize("l1_ratio", [0.0, 0.5, 1.0])
@pytest.mark.parametrize(
    ("schedule", "rate", "slack"), [("constant", 0.4, 1e-9), ("adagrad", 1, 2e-3)]
)
def test_solutions_meet_their_optimality_conditions(loss, l1_ratio, schedule, rate, slack):
    penalty = {"penalty": "elasticnet", "alpha": 0.1, "l1_ratio": l1_ratio}
    steps = {"learning_rate": schedule, "eta0": rate, "batch_size": None, "max_iter": 5000}
    model, X, y = model_and_problem(loss, 80, 10, tol=None, **penalty, **steps)
    coef = model.fit(X, y).coef_.ravel()
    slopes = oracle.slopes(loss, y, X @ coef + model.intercept_)
    smooth = slopes @ X / len(X) + 0.1 * (1 - l1_ratio) * coef
    l1 = 0.1 * l1_ratio
    assert abs(slopes.mean()) < slack
    assert np.abs(smooth + l1 * np.sign(coef))[coef != 0].max() < slack
    assert (np.abs(smooth[coef == 0]) <= l1 + slack).all()
    assert model.converged_


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("schedule", ["invscaling", "adagrad"])
@given(
    seed=seeds,
    p=widths,
    batch_size=st.sampled_from([1, 6, None]),
    penalty=st.sampled_from([None, "l1", "l2", "elasticnet"]),
)
def test_csr_equals_dense(loss, schedule, seed, p, batch_size, penalty):
    parameters = {"learning_rate": schedule, "penalty": penalty, "batch_size": batch_size}
    model, X, y = model_and_problem(loss, 41, p, seed, density=0.3, alpha=0.02, **parameters)
    model.set_params(max_iter=4, tol=None, random_state=seed)
    assert_same_fit(clone(model).fit(sparse.csr_array(X), y), model.fit(X, y))


@pytest.mark.parametrize("alpha", [0.0, 0.01])
def test_long_dense_adagrad_equals_csr(alpha):
    """Only after thousands of steps do dense rows take their square roots from a series."""
    X, y = problem(20_000, 14, density=0.7)
    X[:, 5] = 0.0
    model = bv.SGDRegressor(learning_rate="adagrad", eta0=0.1, alpha=alpha, max_iter=2, **IN_ORDER)
    assert_same_fit(clone(model).fit(X, y), model.fit(sparse.csr_array(X), y), rtol=1e-11)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_a_thread_that_reads_ahead_changes_no_bit(container):
    X, y = problem(4_200, 500)
    X, model = container(X), bv.SGDRegressor(eta0=1e-3, max_iter=2, tol=None, random_state=0)
    with thread_limit(1):
        alone = model.fit(X, y).coef_
    np.testing.assert_array_equal(model.fit(X, y).coef_, alone)


def test_csr_is_never_made_dense():
    n, p = 50_000, 1_000_000  # 400 GB if dense, and 5e10 operations if a step read every weight.
    X = sparse.csr_array((np.ones(n), np.arange(n) % 10 * 99_999, np.arange(n + 1)), shape=(n, p))
    y = np.arange(n) % 10.0
    for parameters in ({"penalty": "elasticnet"}, {"learning_rate": "adagrad", "batch_size": 2}):
        model = bv.SGDRegressor(max_iter=2, tol=None, eta0=0.3, **parameters).fit(X, y)
        assert model.score(X, y) > 0.99


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("SGDRegressor", {}),
        ("SGDRegressor", {"loss": "huber", "penalty": "l1", "alpha": 0.01, "tol": None}),
        ("SGDRegressor", {"learning_rate": "adaptive", "fit_intercept": False}),
        ("SGDClassifier", {"tol": None, "class_weight": {0: 2.0, 1: 0.5}}),
        (
            "SGDClassifier",
            {"loss": "log_loss", "alpha": 0.1, "tol": None, "class_weight": "balanced"},
        ),
    ],
)
@pytest.mark.parametrize("classes", [2, 3])
def test_unshuffled_fits_equal_scikit_learn(name, parameters, classes):
    X, y = problem(classes=classes * (name == "SGDClassifier"))
    X, y = X[y > np.quantile(y, 0.1) - X[:, 0]], y[y > np.quantile(y, 0.1) - X[:, 0]]
    ours, theirs = (
        getattr(module, name)(shuffle=False, max_iter=100, **parameters).fit(X, y)
        for module in (bv, linear_model)
    )
    assert_same_fit(ours, theirs)
    assert (ours.n_iter_, ours.t_) == (theirs.n_iter_, theirs.t_)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X))
    if hasattr(theirs, "predict_proba"):
        np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X))


def test_a_long_strong_l2_penalty_survives_rescaling():
    X, y = problem(5000, 3)
    parameters = {"learning_rate": "constant", "eta0": 0.1, "alpha": 5.0, "max_iter": 2, **IN_ORDER}
    theirs = linear_model.SGDRegressor(**parameters).fit(X, y)
    assert_same_fit(bv.SGDRegressor(**parameters).fit(X, y), theirs)


@pytest.mark.parametrize("schedule", ["invscaling", "adagrad"])
def test_l1_zeroes_idle_columns_exactly_and_spares_the_intercept(schedule):
    X, _ = problem(2000, 20)
    y = 2 * X[:, 0] - X[:, 1] + 10 + np.random.default_rng(1).standard_normal(2000)
    model = bv.SGDRegressor(penalty="l1", alpha=0.2, learning_rate=schedule, random_state=0)
    model.set_params(eta0=0.5 if schedule == "adagrad" else 0.01, max_iter=50, tol=None).fit(X, y)
    assert np.flatnonzero(model.coef_).tolist() == [0, 1]
    assert model.intercept_[0] == pytest.approx(10, abs=0.15)


def test_standardize_equals_a_scaler_and_returns_original_units():
    X, y = problem()
    X = np.column_stack([X * [1, 1e6, 1e-12, 5, 1] + [0, 0, 0, 3e3, -2], np.full(200, 0.1)])
    weights = np.linspace(0.1, 2, 200)
    scaler = StandardScaler().fit(X, sample_weight=weights)
    model = bv.SGDRegressor(random_state=0, alpha=0.01)
    scaled = clone(model).fit(scaler.transform(X), y, sample_weight=weights)
    model.set_params(standardize=True).fit(X, y, sample_weight=weights)
    np.testing.assert_allclose(model.coef_[:-1], (scaled.coef_ / scaler.scale_)[:-1], rtol=1e-9)
    np.testing.assert_allclose(model.predict(X), scaled.predict(scaler.transform(X)), atol=1e-9)
    assert abs(model.coef_[-1]) < 1e-12
    assert_same_fit(clone(model).fit(sparse.csr_array(X), y, sample_weight=weights), model)


def test_standardize_on_csr_reaches_the_dense_optimum():
    X, y = problem(density=0.4)
    X = X * [1, 1e3, 1e-3, 1, 1] + [0, 0, 0, 2000, 0]
    steps = {"batch_size": None, "learning_rate": "constant", "eta0": 0.5, "max_iter": 300}
    model = bv.SGDRegressor(standardize=True, alpha=0.3, tol=None, **steps)
    assert_same_fit(clone(model).fit(sparse.csr_array(X), y), model.fit(X, y))


def test_scaling_and_adagrad_each_cut_the_epochs_needed():
    X, y = problem(500, 3)
    floor = bv.SGDRegressor(random_state=0).fit(X, y).loss_curve_[-1]

    def epochs_needed(**parameters):
        model = bv.SGDRegressor(alpha=0, **{"learning_rate": "constant", **parameters})
        losses = bv.learning_rates(model, X * [50, 1, 1], y, epochs=200).losses
        return np.argmax((losses < 1.5 * floor).any(axis=0)) + 1

    plain = epochs_needed()
    assert plain > 10 * epochs_needed(standardize=True)
    assert plain > 4 * epochs_needed(learning_rate="adagrad")


@pytest.mark.parametrize("schedule", ["invscaling", "adagrad"])
@pytest.mark.parametrize("classes", [0, 3])
def test_partial_fit_in_pieces_equals_one_epoch(schedule, classes):
    X, y = problem(classes=classes)
    kind = bv.SGDClassifier if classes else bv.SGDRegressor
    model = kind(penalty="elasticnet", alpha=0.01, learning_rate=schedule, max_iter=1, **IN_ORDER)
    whole = clone(model).fit(X, y)
    for rows in np.split(np.arange(200), [1, 2, 90]):
        model = pickle.loads(pickle.dumps(model))
        model.partial_fit(X[rows], y[rows], *[[0, 1, 2]] * bool(classes))
    assert_same_fit(model, whole)
    assert (model.t_, len(model.loss_curve_)) == (201, 4)


def test_partial_fit_keeps_its_first_scaling_on_sparse_rows_too():
    X, y = problem()
    X[100:, 0] = 0
    first = bv.SGDRegressor(standardize=True, random_state=0).partial_fit(X[:100], y[:100])
    second = pickle.loads(pickle.dumps(first)).partial_fit(sparse.csr_array(X[100:]), y[100:])
    assert_same_fit(first.partial_fit(X[100:], y[100:]), second)


def test_partial_fit_honours_edited_weights_and_survives_a_failure():
    X, y = problem()
    model = bv.SGDRegressor(random_state=0).fit(X, y)
    model.coef_ = edited = model.coef_ * 0.5
    with pytest.raises(ValueError, match="diverged"):
        model.partial_fit(X * 1e4, y)
    model.set_params(eta0=1e-15).partial_fit(X, y)
    np.testing.assert_allclose(model.coef_, edited)


def test_partial_fit_checks_its_classes():
    X, y = problem(classes=3)
    with pytest.raises(ValueError, match="classes must be passed"):
        bv.SGDClassifier().partial_fit(X, y)
    with pytest.raises(ValueError, match="label 2, which is not in classes"):
        bv.SGDClassifier().partial_fit(X, y, classes=[0, 1])


@pytest.mark.parametrize("parameters", [{}, {"learning_rate": "adagrad"}, {"standardize": True}])
def test_a_warm_start_begins_at_the_last_weights(parameters):
    X, y = problem()
    model = bv.SGDRegressor(random_state=0, warm_start=True, alpha=0, eta0=0.1, **parameters)
    before = model.fit(X + 1, y).coef_, model.intercept_
    model.set_params(eta0=1e-14, max_iter=1, tol=None).fit(X + 1, y)
    np.testing.assert_allclose(np.append(model.coef_, model.intercept_), np.append(*before))


@pytest.mark.parametrize("classes", [0, 2])
def test_early_stopping_scores_rows_that_it_does_not_train_on(classes):
    X = np.eye(100)  # A row's own weight moves only if that row is trained on.
    y = np.arange(100) % 2 if classes else np.arange(100.0) / 50 + 1
    model = (bv.SGDClassifier if classes else bv.SGDRegressor)(early_stopping=True, random_state=0)
    model.set_params(validation_fraction=0.2, learning_rate="constant", eta0=0.1).fit(X, y)
    held_out = model.coef_.ravel() == 0
    assert held_out.sum() == 20
    assert model.validation_scores_[-1] == pytest.approx(model.score(X[held_out], y[held_out]))
    assert len(model.validation_scores_) == model.n_iter_ < 1000
    assert not classes or y[held_out].sum() == 10


def test_converged_tells_a_finished_descent_from_a_cut_or_bouncing_one():
    X, y = problem()
    assert bv.SGDRegressor(random_state=0).fit(X, y).converged_
    assert bv.SGDRegressor(tol=None, max_iter=200, random_state=0).fit(X, y).converged_
    assert not bv.SGDRegressor(tol=None, max_iter=8, eta0=1e-3).fit(X, y).converged_
    with pytest.warns(ConvergenceWarning, match="max_iter=3"):
        assert not bv.SGDRegressor(max_iter=3).fit(X, y).converged_
    assert not bv.SGDRegressor(eta0=1e-4).fit(X, y / 100).converged_  # `tol` stops it at once.
    bouncing = bv.SGDClassifier(learning_rate="constant", eta0=5, random_state=0)
    assert not bouncing.fit(X, np.arange(200) % 2).converged_


@numba.njit
def users_own_training(X, y, adagrad):
    rule = StepRule(0.05, 0.0, 1.0, adagrad)
    state = descent_state(X.shape[1], adagrad)
    for _ in range(3):
        sgd_epoch(X, y, np.arange(len(y)), state, Loss(SQUARED, 0.0), Penalty(0.0, 1e-4), rule)
    return descent_weights(state, X.shape[1])


@pytest.mark.parametrize("schedule", ["constant", "adagrad"])
def test_epochs_run_inside_a_users_own_numba_code(schedule):
    X, y = problem()
    model = bv.SGDRegressor(learning_rate=schedule, eta0=0.05, max_iter=3, **IN_ORDER).fit(X, y)
    coef, intercept = users_own_training(X, y, schedule == "adagrad")
    np.testing.assert_allclose(np.append(coef, intercept), np.append(model.coef_, model.intercept_))
    with pytest.raises(ValueError, match="one value for each row"):
        users_own_training(X, y[1:], False)
