"""The compiled route of the SGD estimators, and the choice of a learning rate."""

import json

import numpy as np
import pytest
from scipy import sparse
from sklearn import linear_model
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import biasvar as bv
from biasvar.engine import plans
from biasvar.engine.dataset import make_dataset
from biasvar.engine.descents import Trainer
from biasvar.engine.folds import k_fold
from biasvar.engine.refit import fit_rows, respond
from biasvar.engine.resampling import Resampler
from biasvar.kernels.threads import thread_limit
from tests.test_sgd import problem

STEADY = {"learning_rate": "invscaling", "eta0": 0.1}
CASES = {
    "plain": bv.SGDRegressor(random_state=1),
    "standardized": bv.SGDRegressor(standardize=True, penalty="l1", random_state=1),
    "scaler": make_pipeline(StandardScaler(), bv.SGDRegressor(random_state=1, fit_intercept=False)),
    "scale only": make_pipeline(StandardScaler(with_mean=False), bv.SGDRegressor(random_state=1)),
    "centre and standardize": make_pipeline(
        StandardScaler(with_std=False), bv.SGDRegressor(random_state=1, standardize=True)
    ),
    "early": bv.SGDRegressor(early_stopping=True, random_state=np.random.RandomState(2)),
    "adagrad": bv.SGDRegressor(learning_rate="adagrad", eta0=0.5, batch_size=8, random_state=1),
    "hinge": bv.SGDClassifier(class_weight="balanced", random_state=1, **STEADY),
    "log": bv.SGDClassifier("log_loss", early_stopping=True, random_state=1, **STEADY),
}


def assert_equals_refitting(models, data, plan, responses):
    """Check every prediction against a real fit, and return the routes taken."""
    routes = set()
    for outcome in Resampler(models, data).outcomes(plan, responses):
        routes.add(outcome.route)
        splits, offsets = outcome.splits, outcome.splits.test.offsets
        for place, member in enumerate(outcome.members):
            for split in range(len(splits)):
                fitted = fit_rows(models[member], data, splits.train_rows(split))
                for response, values in outcome.predictions.items():
                    expected = respond(
                        fitted, data.X[splits.test_rows(split)], response, data.classes
                    )
                    found = values[place, offsets[split] : offsets[split + 1]]
                    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-10)
    return routes


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("variant", ["folds", "weighted bootstrap", "sparse"])
def test_the_compiled_route_equals_looping_over_fit(name, variant):
    model, classes = CASES[name], {"hinge": 2, "log": 3}.get(name, 0)
    if variant == "sparse" and hasattr(model, "steps"):
        model = model[-1]
    X, y = problem(90, classes=classes, density=0.7)
    X = sparse.csr_array(X) if variant == "sparse" else X + 0.5
    weights = np.arange(90) % 4 / 2 if variant == "weighted bootstrap" else None
    data = make_dataset(X, y, classify=bool(classes), sample_weight=weights)
    plan = k_fold(data, 3, 0) if weights is None else plans.bootstrap(data, 3, 0)
    responses = ["predict", *{"hinge": ["score"], "log": ["proba"]}.get(name, [])]
    assert assert_equals_refitting([model], data, plan, responses) == {"compiled"}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_many_values_of_max_iter_share_one_run(monkeypatch):
    data = make_dataset(*problem(), classify=False)
    models = [bv.SGDRegressor(max_iter=n, random_state=0) for n in (500, 1, 7, 3, 7)]
    plan = k_fold(data, 4, 0)
    assert assert_equals_refitting(models, data, plan, ["predict"]) == {"compiled"}
    descents, run = [], Trainer.run

    def counted(self, resamples, these, **options):
        descents.append(len(these.rates))
        return run(self, resamples, these, **options)

    monkeypatch.setattr(Trainer, "run", counted)
    Resampler(models, data).out_of_fold(plan, ["predict"])
    assert descents == [4]


def test_an_unseeded_model_takes_each_splits_seed():
    class Refitted(bv.SGDRegressor):
        pass

    data = make_dataset(*problem(), classify=False)
    both = Resampler([bv.SGDRegressor(), Refitted()], data, seed=5)
    ours, refitted = both.out_of_fold(k_fold(data, 3, 0), ["predict"])["predict"]
    np.testing.assert_allclose(ours, refitted, rtol=1e-9)


def test_failed_descents_go_to_fit_which_rescues_or_explains_them():
    X, y = problem()
    model, data = bv.SGDRegressor(random_state=0), make_dataset(X + 100, y, classify=False)
    assert_equals_refitting([model], data, k_fold(data, 3, 0), ["predict"])
    with pytest.raises(ValueError, match="standardize=True"):
        bv.evaluate(model, X * 1000, y)


@pytest.mark.parametrize(
    ("classes", "options"),
    [
        (0, {}),
        (0, {"batch_size": 7, "standardize": True}),
        (2, {"learning_rate": "adagrad"}),
        (3, {}),
    ],
)
def test_results_do_not_depend_on_the_threads(classes, options):
    X, y = problem(30_000, 40, classes=classes)
    model = (bv.SGDClassifier if classes else bv.SGDRegressor)(max_iter=3, tol=None, random_state=0)
    model.set_params(**options)

    def answers(n_jobs):
        with thread_limit(n_jobs):
            fitted = clone(model).fit(X, y)
            return fitted.coef_, fitted.loss_curve_, bv.cross_val_predict(model, X, y, cv=3)

    np.testing.assert_equal(answers(1), answers(2))


@pytest.mark.parametrize("n", [50, 25_000])
def test_every_shuffled_epoch_visits_each_row_once(n):
    X = sparse.eye_array(n, format="csr")  # Each visit halves the gap of that row's own weight.
    steps = {"learning_rate": "constant", "eta0": 0.5, "max_iter": 3, "tol": None}
    model = bv.SGDRegressor(penalty=None, fit_intercept=False, **steps).fit(X, np.ones(n))
    assert (model.coef_ == 0.875).all()


def test_rates_are_marked_in_order_and_their_curves_are_those_of_fit():
    X, y = problem()
    model = bv.SGDRegressor(learning_rate="constant", random_state=3)
    result = bv.learning_rates(model, X, y, rates=[1e-2, 1e-5, 0.15, 10], epochs=10)
    assert result.verdicts == ("too small", "good", "too large", "diverging")
    assert result.start_loss == pytest.approx((y**2).mean() / 2)
    fitted = result.model.set_params(tol=None, max_iter=10).fit(X, y)
    assert (result.best, model.eta0) == (1e-2, 0.01)
    np.testing.assert_allclose(result.losses[1], fitted.loss_curve_)
    assert "eta0=0.01" in repr(result) and json.dumps(result.to_dict(), allow_nan=False)


@pytest.mark.parametrize("scale", [1e-4, 1, 1e5])
def test_the_default_grid_reaches_the_best_rate_at_any_scale(scale):
    X, y = problem()
    model = bv.SGDRegressor(fit_intercept=False, penalty=None)
    result = bv.learning_rates(model, X * scale, y - 1)
    assert result.rates[0] < result.best < result.rates[-1]
    assert result.model.fit(X * scale, y - 1).score(X * scale, y - 1) > 0.9


def test_rates_for_a_pipeline_that_ends_in_scikit_learns_classifier():
    X, y = problem(classes=3)
    model = make_pipeline(StandardScaler(), linear_model.SGDClassifier(loss="log_loss"))
    result = bv.learning_rates(model, X * 1000, y, sample_weight=np.ones(200))
    assert result.start_loss == pytest.approx(np.log(2))
    assert (result.model[-1].eta0, result.model[-1].learning_rate) == (result.best, "invscaling")
    assert model[-1].learning_rate == "optimal" and not hasattr(model[0], "mean_")


def test_no_best_rate_when_all_diverge():
    result = bv.learning_rates(bv.SGDRegressor(), *problem(), rates=[50, 100])
    assert (result.verdicts, result.best, result.model) == (("diverging",) * 2, None, None)
    assert "No rate" in repr(result)


def test_learning_rates_refuses_what_it_cannot_train():
    with pytest.raises(TypeError, match="not Ridge"):
        bv.learning_rates(linear_model.Ridge(), *problem())
    with pytest.raises(ValueError, match="parameter average"):
        bv.learning_rates(linear_model.SGDRegressor(average=True), *problem())
    with pytest.raises(ValueError, match="rates must be"):
        bv.learning_rates(bv.SGDRegressor(), *problem(), rates=[0.1, np.nan])


def test_learning_rates_sees_through_nested_pipelines():
    X = np.random.default_rng(0).normal(5, 30, (50, 2))
    flat = make_pipeline(StandardScaler(), bv.SGDRegressor())
    nested = make_pipeline(make_pipeline(StandardScaler(), make_pipeline(bv.SGDRegressor())))
    found, expected = (bv.learning_rates(model, X, X[:, 0]).losses for model in (nested, flat))
    np.testing.assert_array_equal(found, expected)
