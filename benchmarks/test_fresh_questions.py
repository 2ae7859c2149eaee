"""The questions that no peer offers whole, beside the loop that a user would write for each."""

import functools

import mlxtend.evaluate
import numba
import numpy as np
import pandas as pd
import pytest
import rapidstats
import sklearn.metrics
from joblib import Parallel, delayed
from scipy import linalg
from sklearn import linear_model, model_selection
from sklearn.base import clone
from sklearn.utils import _safe_indexing

import biasvar as bv
from benchmarks.cases import on_one_and_all_cores, regression, shape_name
from benchmarks.fresh import FAMILIES, ROWS, SPLITTERS, Case, draw_case, draw_columns, log_uniform
from biasvar.augmenters import Jitter

pytestmark = pytest.mark.filterwarnings("ignore")

KINDS = {"least squares": FAMILIES[:3], "descent": FAMILIES[3:5], "trees": FAMILIES[5:]}
kinds = pytest.mark.parametrize("kind", KINDS)
ROUNDS = 2
# The share of a training set in each of a round's extra fits, and at each point of a curve.
ROUND_SHARES = [0.5] * 4 + [0.75] * 3
CURVE_SHARES = [0.25, 0.25, 0.5, 0.5, 1.0]


def case_of(random, kind, n_fits, splitters=()):
    """Return a case of this kind whose job takes scikit-learn about a third of a second."""
    return draw_case(random, KINDS[kind][random.integers(len(KINDS[kind]))], 3 * n_fits, splitters)


def their_model(case):
    return case.peers()["scikit-learn"]


def squared_losses(fitted, X, y):
    """Return each row's squared error, or its Brier score, or else whether its label is wrong."""
    if not hasattr(fitted, "classes_"):
        return np.square(fitted.predict(X) - y).reshape(len(y), -1).mean(axis=1)
    if not hasattr(fitted, "predict_proba"):
        return fitted.predict(X) != y
    errors = np.square(fitted.predict_proba(X) - (y[:, None] == fitted.classes_)).sum(axis=1)
    return errors / 2 if len(fitted.classes_) == 2 else errors


def descent_losses(fitted, X, y):
    """Return the loss that SGD lowers by default, which for a classifier is the hinge."""
    if not hasattr(fitted, "classes_"):
        return squared_losses(fitted, X, y)
    scores = fitted.decision_function(X).reshape(len(y), -1)
    signs = np.where(y[:, None] == fitted.classes_[-scores.shape[1] :], 1, -1)
    return np.maximum(1 - signs * scores, 0).mean(axis=1)


def fit_and_lose(losses_of, model, X, y, weights, train, test):
    fitted = clone(model).fit(
        _safe_indexing(X, train), y[train], **{name: w[train] for name, w in weights.items()}
    )
    return losses_of(fitted, _safe_indexing(X, test), y[test])


def loop(case, jobs, n_jobs, losses_of=squared_losses):
    """Return the weighted mean loss on the test rows of each (model, train, test)."""
    call = functools.partial(delayed(fit_and_lose), losses_of)
    losses = Parallel(n_jobs)(call(m, case.X, case.y, case.weights, *rows) for m, *rows in jobs)
    weights = case.weights.get("sample_weight", np.ones(len(case.y)))
    return [np.average(own, weights=weights[job[2]]) for own, job in zip(losses, jobs, strict=True)]


def pooled(case, splits, losses):
    """Return the loss over all held-out rows, from the means that the losses start with."""
    weights = case.weights.get("sample_weight", np.ones(len(case.y)))
    totals = [weights[test].sum() for _, test in splits]
    return np.average(np.asarray(losses)[..., : len(splits)], axis=-1, weights=totals)


def splits_of(case):
    return list(case.splitting["cv"].split(case.X, case.y, case.splitting["groups"]))


def subsets(splits, shares, with_train=False):
    """Yield a random part of the first training sets for each share, and the rows to score."""
    random = np.random.default_rng(0)
    for train, test in splits[:ROUNDS]:
        order = random.permutation(train)
        for share in shares:
            part = np.roll(order, random.integers(len(order)))[: round(share * len(order))]
            yield part, np.concatenate([test, part[:20_000]]) if with_train else test


def same_loss(case):
    """Deterministic fits agree closely, and random ones within their own spread."""
    slack = 0.02 + 4 / np.sqrt(len(case.y)) * case.family.is_random

    def agree(ours, theirs):
        np.testing.assert_allclose(ours, theirs, rtol=slack, atol=slack / 10)

    return agree


def race_case(race, job, case, ours, theirs, agree=None):
    peers = {"scikit-learn": on_one_and_all_cores(theirs)}
    job, words = f"`{job}` of `{case.name}`", ", ".join(case.words)
    race(job, words, ours, peers, {"scikit-learn": 2}, agree or same_loss(case))


def options_of(case):
    return {"rounds": ROUNDS, **case.splitting, **case.weights}


@kinds
def test_decompose(race, random, kind):
    case = case_of(random, kind, 15, list(SPLITTERS))
    model, their = case.ours(), their_model(case)

    def theirs(n_jobs):
        splits = splits_of(case)
        jobs = [(their, *rows) for rows in [*splits, *subsets(splits, ROUND_SHARES)]]
        return pooled(case, splits, loop(case, jobs, n_jobs))

    def ours():
        return bv.decompose(model, case.X, case.y, **options_of(case)).loss

    race_case(race, "decompose", case, ours, theirs)


@kinds
def test_learning_curve(race, random, kind):
    case = case_of(random, kind, 20, list(SPLITTERS))
    model, their = case.ours(), their_model(case)

    def theirs(n_jobs):
        splits = splits_of(case)
        pairs = [*splits, *subsets(splits, ROUND_SHARES), *subsets(splits, CURVE_SHARES, True)]
        return pooled(case, splits, loop(case, [(their, *rows) for rows in pairs], n_jobs))

    def ours():
        sizes = sorted(set(CURVE_SHARES))
        return bv.sweep(model, case.X, case.y, values=sizes, **options_of(case)).validation[-1]

    race_case(race, "sweep", case, ours, theirs)


@kinds
def test_trade_off_curve(race, random, kind):
    case = case_of(random, kind, 40, list(SPLITTERS))
    ((name, values),) = case.grid.items()
    model, values = case.ours(), values[-2:]
    models = [their_model(case).set_params(**{name: value}) for value in values]

    def theirs(n_jobs):
        splits = splits_of(case)
        pairs = [*splits, *subsets(splits, ROUND_SHARES), *subsets(splits, [1.0], True)]
        losses = loop(case, [(each, *rows) for each in models for rows in pairs], n_jobs)
        return pooled(case, splits, np.reshape(losses, (len(models), -1)))

    def ours():
        options = {"over": name, "values": values, **options_of(case)}
        return bv.sweep(model, case.X, case.y, **options).validation

    race_case(race, f"sweep(over={name.rpartition('__')[2]!r})", case, ours, theirs)


def population_of(case):
    """Return `truth` and `sample_X` for Gaussian columns, as many as the case has."""
    p = case.X.shape[1]

    def truth(X):
        signal = X[:, 0] + np.abs(X[:, -1]) - 0.8
        return 1 / (1 + np.exp(-2 * signal)) if case.is_classes else signal

    return truth, lambda rng, n: rng.standard_normal((n, p))


def draw_from(case, rng, n):
    truth, sample_X = population_of(case)
    X = sample_X(rng, n)
    return X, rng.random(n) < truth(X) if case.is_classes else truth(X) + rng.standard_normal(n)


def known_truth(case):
    case.words = [shape_name(*case.X.shape)] + ["pipeline"] * case.is_scaled
    return {"n": len(case.y), "noise": float(not case.is_classes)}


def near_in_simulation(ours, theirs):
    assert ours == pytest.approx(theirs, rel=0.2)


def race_on_fresh_data(race, job, case, ours, theirs, rounds):
    """With about as many rows as columns, a linear fit's loss is too erratic for so few rounds to
    show agreement. It is then checked on ten times as many, which are not timed.
    """
    (n, p), agree = case.X.shape, near_in_simulation
    if case.family in KINDS["least squares"] and p / 2 < n < 2 * p:
        near_in_simulation(ours(10 * rounds), theirs(10 * rounds, -1))
        agree = lambda *_: None  # noqa: E731
    timed = (functools.partial(call, rounds) for call in (ours, theirs))
    race_case(race, job, case, *timed, agree)


def race_simulate(race, random, case, rounds=20):
    model, their, (truth, sample_X) = case.ours(), their_model(case), population_of(case)
    X_test, y_test = draw_from(case, random, 1000)
    options = {"X_test": X_test, "n_jobs": -1, **known_truth(case)}

    def one_round(seed):
        fitted = clone(their).fit(*draw_from(case, np.random.default_rng(seed), len(case.y)))
        return squared_losses(fitted, X_test, y_test)

    def theirs(rounds, n_jobs):
        return np.mean(Parallel(n_jobs)(map(delayed(one_round), range(rounds))))

    def ours(rounds):
        return bv.simulate(model, truth, sample_X, rounds=rounds, **options).loss

    race_on_fresh_data(race, "simulate", case, ours, theirs, rounds)


@kinds
def test_simulate(race, random, kind):
    race_simulate(race, random, case_of(random, kind, 20))


@pytest.mark.parametrize("name", ["LinearRegression", "Ridge", "Lasso"])
def test_simulate_wide_data_sets(race, random, name):
    family = next(each for each in FAMILIES if each.name == name)
    shape = log_uniform(random, ROWS[0], 100), log_uniform(random, 300, 1000)
    race_simulate(race, random, Case(family, *regression(*shape), False, {}, "", True))


@pytest.mark.parametrize("family", [FAMILIES[0], FAMILIES[5]], ids=["Ridge", "DecisionTree"])
def test_how_many_folds(race, random, family):
    case, rounds, plans = draw_case(random, family, 600, []), 10, [2, 5]
    model, their, n = case.ours(), their_model(case), len(case.y)
    scoring = "accuracy" if case.is_classes else "neg_mean_squared_error"
    options = {"cv": plans, "n_jobs": -1, **known_truth(case)}

    def one_round(seed):
        X, y = draw_from(case, np.random.default_rng(seed), n + max(2000, 10 * n))
        for folds in plans:
            model_selection.cross_val_score(their, X[:n], y[:n], cv=folds, scoring=scoring)
        return sklearn.metrics.get_scorer(scoring)(clone(their).fit(X[:n], y[:n]), X[n:], y[n:])

    def theirs(rounds, n_jobs):
        return abs(np.mean(Parallel(n_jobs)(map(delayed(one_round), range(rounds)))))

    def ours(rounds):
        return bv.how_many_folds(model, *population_of(case), rounds=rounds, **options).true_score

    race_on_fresh_data(race, "how_many_folds", case, ours, theirs, rounds)


@pytest.mark.parametrize("family", [FAMILIES[0], FAMILIES[3]], ids=["Ridge", "LogisticRegression"])
def test_point_632(race, random, family):
    case = draw_case(random, family, 150, [])
    model, their, n = case.ours(), their_model(case), len(case.y)
    metric = "brier" if case.is_classes else "mse"

    def theirs(n_jobs):
        rng, rows = np.random.default_rng(0), np.arange(n)
        draws = (rng.integers(n, size=n) for _ in range(np.clip(10**6 // n, 25, 200)))
        pairs = [(drawn, np.flatnonzero(np.bincount(drawn, minlength=n) == 0)) for drawn in draws]
        *out_of_bag, training = loop(case, [(their, *p) for p in [*pairs, (rows, rows)]], n_jobs)
        return 0.368 * training + 0.632 * np.mean(out_of_bag), np.mean(out_of_bag)

    def ours():
        return bv.evaluate(model, case.X, case.y, cv=".632+", metric=metric, **case.weights).score

    def lies_between(score, ends):
        assert 0.95 * min(ends) <= score <= 1.05 * max(ends)

    race_case(race, "evaluate(cv='.632+')", case, ours, theirs, lies_between)


@kinds
def test_bias_variance_decomp(race, random, kind):
    case, rounds = case_of(random, kind, 20), 20
    X = np.asarray(case.X) if hasattr(case.X, "columns") else case.X  # mlxtend takes no frames.
    y = case.y.reshape(len(case.y), -1)[:, 0]
    X_train, X_test, y_train, y_test = model_selection.train_test_split(X, y, random_state=0)
    loss = "0-1_loss" if case.is_classes else "mse"
    ours, theirs = (
        functools.partial(
            module.bias_variance_decomp, model, X_train, y_train, X_test, y_test, loss, rounds, 0
        )
        for module, model in [(bv, case.ours()), (mlxtend.evaluate, their_model(case))]
    )
    words = [word for word in case.words if word != "weights" and "targets" not in word]
    job = f"`bias_variance_decomp` of `{case.name}`"
    race(job, ", ".join(words), ours, {"mlxtend": theirs}, {"mlxtend": 2}, same_loss(case))


def test_augmented(race, random):
    shape = log_uniform(random, ROWS[0], 20_000), log_uniform(random, 1, 100)
    X, y = regression(*shape)
    cv, model = SPLITTERS["shuffled"], bv.Augmented(bv.Ridge(), Jitter(0.1, copies=3))

    def one_split(train, test):
        copies = np.tile(X[train], (4, 1))
        added = copies[len(train) :]
        added += 0.1 * X[train].std(axis=0) * np.random.default_rng(0).standard_normal(added.shape)
        fitted = linear_model.Ridge().fit(copies, np.tile(y[train], 4))
        return squared_losses(fitted, X[test], y[test])

    def theirs(n_jobs):
        return np.hstack(Parallel(n_jobs)(delayed(one_split)(*rows) for rows in cv.split(X))).mean()

    race(
        "`evaluate` of `Augmented` ridge",
        shape_name(*shape),
        lambda: bv.evaluate(model, X, y, cv=cv).score,
        {"scikit-learn": on_one_and_all_cores(theirs)},
        {"scikit-learn": 2},
        near_in_simulation,
    )


def test_learning_rates(race, random):
    rates, epochs = np.logspace(-5, -2, 7), 5
    case = draw_case(random, FAMILIES[4], 3 * len(rates), [])
    model, their = case.ours(), their_model(case)
    name = next(name for name in their.get_params() if name.endswith("eta0"))
    rows = np.arange(len(case.y))

    def theirs(n_jobs):
        jobs = [(clone(their).set_params(**{name: rate}), rows, rows) for rate in rates]
        return min(loop(case, jobs, n_jobs, descent_losses))

    def ours():
        return bv.learning_rates(model, case.X, case.y, rates=rates, epochs=epochs, **case.weights)

    def as_good(found, least):
        (loss,) = loop(case, [(found.model, rows, rows)], None, descent_losses)
        assert loss <= least * 1.05 + 2 / np.sqrt(len(rows))

    race_case(race, "learning_rates", case, ours, theirs, as_good)


@pytest.mark.parametrize("compiled", [False, True], ids=["Python", "Numba"])
def test_descend(race, random, compiled):
    size, steps = log_uniform(random, 1, 200), log_uniform(random, 1000, 10_000)
    start, rate = random.uniform(1, 2, size), 1e-4

    def function(x):
        return np.sum((x - 0.5) ** 2 + np.cos(x))

    def gradient(x):
        return 2 * (x - 0.5) - np.sin(x)

    if compiled:
        function, gradient = numba.njit(function), numba.njit(gradient)

    def theirs():
        path, losses = [start], [function(start)]
        while len(path) <= steps and np.linalg.norm(slope := gradient(path[-1])) > 1e-6:
            path.append(path[-1] - rate * slope)
            losses.append(function(path[-1]))
        return np.array(path)

    def ours():
        return bv.descend(function, gradient, start, learning_rate=rate, max_iter=steps).path

    words = f"{size} coordinates, {steps:,} steps, {'Numba' if compiled else 'Python'} functions"
    race("`descend`", words, ours, {"NumPy": theirs}, {"NumPy": 1})


def test_leverage(race, random):
    p = log_uniform(random, 1, 500)
    n = log_uniform(random, max(ROWS[0], 2 * p), min(ROWS[1], 10**7 // p))
    kind = random.choice(["", "correlated"])
    X = draw_columns(random, n, p, kind)

    def theirs():
        centred = X - X.mean(axis=0)
        factor = linalg.cholesky(centred.T @ centred, lower=True)
        whitened = centred @ linalg.inv(factor).T
        return np.einsum("ij,ij->i", whitened, whitened) + 1 / n

    words = ", ".join(filter(None, [shape_name(n, p), kind]))
    race("`leverage`", words, lambda: bv.leverage(X), {"SciPy": theirs}, {"SciPy": 1})


@pytest.mark.parametrize("name", ["variance", "roc_auc", "coefficients"])
def test_jackknife(race, random, name):
    n = log_uniform(random, ROWS[0], 3000 if name == "variance" else 400)
    X, y = regression(n, log_uniform(random, 1, 30))
    peer, statistic, function, arrays = {
        "variance": ("NumPy", name, np.var, [y]),
        "roc_auc": ("rapidstats", name, rapidstats.metrics.roc_auc, [y > 0, X[:, 0]]),
        "coefficients": (
            "scikit-learn",
            bv.Ridge(fit_intercept=False),
            lambda X, y: linear_model.Ridge(fit_intercept=False).fit(X, y).coef_,
            [X, y],
        ),
    }[name]

    def theirs():
        return [function(*(np.delete(each, row, axis=0) for each in arrays)) for row in range(n)]

    def ours():
        return bv.jackknife(statistic, *arrays).values

    race(f"`jackknife` of {name}", shape_name(*X.shape), ours, {peer: theirs}, {peer: 2})


@pytest.mark.parametrize("name", ["mean", "variance", "median"])
def test_sampling_distribution(race, random, name):
    n = log_uniform(random, 2, 2000)
    rounds = min(5_000_000 // n, 10_000)
    function = getattr(np, name.replace("variance", "var"))

    def sample(rng, shape):
        return rng.exponential(size=shape)

    def theirs():
        values = function(sample(np.random.default_rng(0), (rounds, n)), axis=1)
        return values.mean(), values.var(ddof=1)

    def ours():
        found = bv.sampling_distribution(name, sample, n=n, rounds=rounds)
        return found.mean, found.variance

    job, words = f"`sampling_distribution` of a {name}", f"{rounds:,} samples of {n:,}"
    race(job, words, ours, {"NumPy": theirs}, {"NumPy": 1})


OTHER_METRICS = {
    "mean_absolute_error": "values",
    "balanced_accuracy_score": "labels",
    "precision_recall_fscore_support": "labels",
    "brier_score_loss": "chances",
    "average_precision_score": "chances",
    "precision_recall_curve": "chances",
}


@pytest.mark.parametrize("name", OTHER_METRICS)
def test_metric(race, random, name):
    n, kind = log_uniform(random, ROWS[0], 1_000_000), OTHER_METRICS[name]
    guess = random.random(n)
    truth = guess + random.standard_normal(n) if kind == "values" else random.random(n) < guess
    if kind == "labels":
        truth, guess = random.integers(log_uniform(random, 2, 50), size=(2, n))
    container = random.choice([np.asarray, pd.Series])
    weights = random.random(n) if random.random() < 0.5 else None
    ours, theirs = (
        functools.partial(
            getattr(module, name), container(truth), container(guess), sample_weight=weights
        )
        for module in (bv.metrics, sklearn.metrics)
    )

    def agree(*answers):
        flat = (np.hstack(each) if isinstance(each, tuple) else each for each in answers)
        np.testing.assert_allclose(*flat, rtol=1e-9)

    words = [f"{n:,} rows", "pandas" * (container is pd.Series), "weights" * (weights is not None)]
    words = ", ".join(filter(None, words))
    race(f"`{name}`", words, ours, {"scikit-learn": theirs}, {"scikit-learn": 1}, agree)
