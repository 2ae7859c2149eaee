"""Every family of model through every interface, on cases drawn from `BIASVAR_SEED`."""

import functools

import numpy as np
import pandas as pd
import pytest
import sklearn.metrics
from scipy import stats
from sklearn import linear_model, model_selection, neighbors, tree
from sklearn.base import is_classifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

import biasvar as bv
from benchmarks.cases import on_one_and_all_cores, regression, shape_name
from benchmarks.conftest import in_turn
from benchmarks.fresh import FAMILIES, ROWS, SPLITTERS, draw_case, log_uniform
from benchmarks.test_embedding import python

pytestmark = pytest.mark.filterwarnings("ignore")
PARTITIONS = ["5-fold", "shuffled", "grouped"]


def score(case, predicted):
    metric = sklearn.metrics.accuracy_score if case.is_classes else sklearn.metrics.r2_score
    return metric(case.y, predicted)


def as_good(case):
    """Held-out scores must be no worse than the peer's, within the noise of the method."""
    noise = 3 / np.sqrt(len(case.y)) * case.family.is_random

    def agree(ours, theirs):
        ours, theirs = (
            np.mean(score(case, v) if len(v) == len(case.y) else v) for v in (ours, theirs)
        )
        assert not ours < theirs - (0.01 + noise) * max(1, 2 * (1 - theirs))

    return agree


def cross_val_score(library, model, case, n_jobs=None):
    options = {**case.splitting, "params": case.weights, "n_jobs": n_jobs}
    return library.cross_val_score(model, case.X, case.y, **options)


def cross_validate(library, model, case, n_jobs=None):
    names = (
        ["accuracy", "f1_macro", "balanced_accuracy"]
        if case.is_classes
        else ["r2", "neg_mean_absolute_error", "neg_mean_squared_error"]
    )
    options = {**case.splitting, "params": case.weights, "n_jobs": n_jobs}
    return library.cross_validate(model, case.X, case.y, scoring=names, **options)[
        f"test_{names[0]}"
    ]


def cross_val_predict(library, model, case, n_jobs=None):
    options = {**case.splitting, "params": case.weights, "n_jobs": n_jobs}
    return library.cross_val_predict(model, case.X, case.y, **options)


def evaluate(library, model, case, n_jobs=None):
    if library is not bv:
        return cross_val_predict(library, model, case, n_jobs)
    return bv.evaluate(model, case.X, case.y, **case.splitting, **case.weights).predictions


def learning_curve(library, model, case, n_jobs=None):
    options = {**case.splitting, "params": case.weights, "n_jobs": n_jobs}
    return library.learning_curve(model, case.X, case.y, train_sizes=[0.4, 0.7, 1], **options)[2][
        -1
    ]


def validation_curve(library, model, case, n_jobs=None):
    ((name, values),) = case.grid.items()
    name = name if name in model.get_params() else "n_estimators"
    options = {**case.splitting, "params": case.weights, "n_jobs": n_jobs}
    return library.validation_curve(
        model, case.X, case.y, param_name=name, param_range=values, **options
    )[1][-1]


def grid_search(library, model, case, n_jobs=None):
    ((name, values),) = case.grid.items()
    grid = {name if name in model.get_params() else "n_estimators": values}
    search = library.GridSearchCV(model, grid, cv=case.splitting["cv"], n_jobs=n_jobs)
    return [search.fit(case.X, case.y, groups=case.splitting["groups"], **case.weights).best_score_]


JOBS = {
    "cross_val_score": (cross_val_score, 5, list(SPLITTERS)),
    "cross_validate": (cross_validate, 5, list(SPLITTERS)),
    "cross_val_predict": (cross_val_predict, 5, PARTITIONS),
    "evaluate": (evaluate, 5, PARTITIONS),
    "learning_curve": (learning_curve, 10, PARTITIONS),
    "validation_curve": (validation_curve, 12, list(SPLITTERS)),
    "GridSearchCV": (grid_search, 12, list(SPLITTERS)),
}
families = pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name.strip("*"))


def race_resampling(race, random, family, job, is_large):
    function, n_fits, splitters = JOBS[job]
    case = draw_case(random, family, n_fits, splitters, is_large)
    peers = {
        name: functools.partial(function, model_selection, model, case)
        for name, model in case.peers().items()
    }
    peers["scikit-learn"] = on_one_and_all_cores(peers["scikit-learn"])
    ours = functools.partial(function, bv, case.ours(), case)
    race(
        f"`{job}` of `{case.name}`",
        ", ".join(case.words),
        ours,
        peers,
        dict.fromkeys(peers, 2),
        as_good(case),
    )


def race_method(race, random, family, method, is_large):
    case = draw_case(random, family, 1, [], is_large)
    models = {"biasvar": case.ours(), **case.peers()}
    fits = {
        name: functools.partial(model.fit, case.X, case.y, **case.weights)
        for name, model in models.items()
    }
    calls, agree = fits, as_good(case)
    if method == "predict":
        calls = {name: functools.partial(fit().predict, case.X) for name, fit in fits.items()}

    def predict_alike(*answers):
        agree(*(answer.predict(case.X) if method == "fit" else answer for answer in answers))

    ours = calls.pop("biasvar")
    race(
        f"`{case.name}.{method}`",
        ", ".join(case.words),
        ours,
        calls,
        {"scikit-learn": 1},
        predict_alike,
    )


@families
@pytest.mark.parametrize("job", JOBS)
def test_resampling(race, random, family, job):
    race_resampling(race, random, family, job, is_large=False)


@families
@pytest.mark.parametrize("method", ["fit", "predict"])
def test_estimator(race, random, family, method):
    race_method(race, random, family, method, is_large=False)


@families
def test_large_resampling(race, random, family):
    race_resampling(race, random, family, str(random.choice(list(JOBS))), is_large=True)


@families
def test_large_fit(race, random, family):
    race_method(race, random, family, "fit", is_large=True)


@pytest.mark.parametrize("shape", [(2_000_000, 1), (300, 5_000)], ids=["tallest", "widest"])
def test_extreme_shapes(race, shape):
    X, y = regression(*shape)
    ours = functools.partial(bv.cross_val_score, bv.Ridge(), X, y)
    theirs = functools.partial(model_selection.cross_val_score, linear_model.Ridge(), X, y)
    peers = {"scikit-learn": on_one_and_all_cores(theirs)}
    race("`cross_val_score` of `Ridge`", shape_name(*shape), ours, peers, {"scikit-learn": 2})


@pytest.mark.parametrize("family", [FAMILIES[0], FAMILIES[2]], ids=["RidgeCV", "LassoCV"])
def test_chosen_penalty(race, random, family):
    case, name = draw_case(random, family, 30, []), f"{family.name}CV"
    y = case.y.reshape(len(case.y), -1)[:, 0]
    ours, theirs = (
        functools.partial(getattr(module, name)().fit, case.X, y, **case.weights)
        for module in (bv, linear_model)
    )

    def agree(first, second):
        assert first.score(case.X, y) == pytest.approx(second.score(case.X, y), abs=0.01)

    words = [word for word in case.words if word != "pipeline" and "targets" not in word]
    race(
        f"`{name}.fit`",
        ", ".join(words),
        ours,
        {"scikit-learn": theirs},
        {"scikit-learn": 1},
        agree,
    )


def test_compare(race, random):
    shape = log_uniform(random, ROWS[0], 10_000), log_uniform(random, 1, 100)
    X, y = regression(*shape)
    cv = model_selection.RepeatedKFold(n_splits=10, n_repeats=3, random_state=0)

    def models(module):
        return {"ridge": module.Ridge(), "lasso": module.Lasso(0.5)}

    def theirs(n_jobs):
        score = functools.partial(model_selection.cross_val_score, X=X, y=y, cv=cv, n_jobs=n_jobs)
        means = {name: score(model).mean() for name, model in models(linear_model).items()}
        return max(means, key=means.get)

    def ours():
        return bv.compare(models(bv), X, y, cv=cv).best

    peers = {"scikit-learn": on_one_and_all_cores(theirs)}
    job = "`compare` of ridge and lasso"
    race(job, shape_name(*shape), ours, peers, {"scikit-learn": 2}, np.testing.assert_equal)


@pytest.mark.parametrize("job", ["cross_val_score", "evaluate"])
@pytest.mark.parametrize(
    "model",
    [
        neighbors.KNeighborsRegressor(algorithm="brute"),
        tree.DecisionTreeRegressor(max_depth=4, random_state=0),
        make_pipeline(SimpleImputer(), linear_model.HuberRegressor()),
        neighbors.KNeighborsClassifier(),
    ],
    ids=["neighbours", "tree", "pipeline", "rare class"],
)
def test_refit_route(race, random, model, job):
    shape = log_uniform(random, ROWS[0], 5000), log_uniform(random, 1, 50)
    X, y = regression(*shape)
    y, cv = y > np.quantile(y, 0.8) if is_classifier(model) else y, SPLITTERS["shuffled"]
    if job == "evaluate":
        calls = (
            lambda: bv.evaluate(model, X, y, cv=cv).predictions,
            lambda: model_selection.cross_val_predict(model, X, y, cv=cv),
        )
    else:
        calls = [
            functools.partial(m.cross_val_score, model, X, y, cv=cv) for m in (bv, model_selection)
        ]
    name = f"`{job}` of scikit-learn's `{type(model).__name__}`"
    peers, targets = {"scikit-learn": calls[1]}, {"scikit-learn": 1 / 1.05}
    race(name, shape_name(*shape), calls[0], peers, targets, order=in_turn)


@pytest.mark.parametrize(
    "name",
    ["mean_squared_error", "r2_score", "f1_score", "log_loss", "roc_auc_score", "confusion_matrix"],
)
def test_metric(race, random, name):
    n = log_uniform(random, *ROWS)
    chances = random.random(n)
    truth = (random.random(n) < chances).astype(int)
    guess = chances.round().astype(int) if name in ("f1_score", "confusion_matrix") else chances
    container = random.choice([np.asarray, pd.Series])
    weights = random.random(n) if random.random() < 0.5 else None
    arguments = container(truth), container(guess)
    ours, theirs = (
        functools.partial(getattr(module, name), *arguments, sample_weight=weights)
        for module in (bv.metrics, sklearn.metrics)
    )
    words = (
        f"{n:,} rows" + ", pandas" * (container is pd.Series) + ", weights" * (weights is not None)
    )
    race(f"`{name}`", words, ours, {"scikit-learn": theirs}, {"scikit-learn": 1})


@pytest.mark.parametrize("name", ["mean", "median"])
def test_bootstrap(race, random, name):
    values = random.exponential(size=log_uniform(random, ROWS[0], 20_000))
    options = {"n_resamples": 2000, "method": "percentile", "batch": 200}
    peers = {
        "SciPy": lambda: stats.bootstrap([values], getattr(np, name), **options).standard_error
    }

    def agree(ours, theirs):
        assert ours == pytest.approx(theirs, rel=0.15)

    def ours():
        return bv.bootstrap(name, values).standard_error

    race(f"`bootstrap` of a {name}", f"{len(values):,} rows", ours, peers, {"SciPy": 2}, agree)


PEER_SCRIPT = """
import sys, pandas
from sklearn import linear_model, model_selection, pipeline, preprocessing
X = pandas.read_csv(sys.argv[1])
y = X.pop("y")
model = pipeline.make_pipeline(preprocessing.StandardScaler(), linear_model.Ridge())
print(model_selection.cross_val_score(model, X, y, cv=10))
"""


def test_command_line(race, random, tmp_path):
    shape = log_uniform(random, 10_000, 500_000), log_uniform(random, 5, 30)
    X, y = regression(*shape)
    path = tmp_path / "table.csv"
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv(path, index=False, float_format="%.6g")
    command = ["-m", "biasvar", "evaluate", path, "--target", "y", "--model", "ridge"]
    peers = {"scikit-learn": lambda: python("-c", PEER_SCRIPT, path)}
    job = "`biasvar evaluate`, beside a pandas script"
    race(job, shape_name(*shape), lambda: python(*command), peers, {"scikit-learn": 1}, agree=None)
