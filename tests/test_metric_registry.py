"""Scores over many sets, as the engine asks for them."""

import numpy as np
import pytest
from sklearn.metrics import get_scorer_names, roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_score

import biasvar as bv
from biasvar.kernels.rows import flat_rows, stack_sets
from biasvar.metrics import registry
from biasvar.metrics.left_out import left_out_scores
from biasvar.metrics.resampled import count_batches, reweighted
from tests.oracles import metrics as oracle

N_ROWS = 24
EVERY_METRIC = pytest.mark.parametrize("metric", registry.METRICS.values(), ids=registry.METRICS)


def problem(metric, rng, n_predictions=N_ROWS):
    """Return targets, two models' predictions, and the number of classes."""
    shape = (2, n_predictions)
    if not metric.for_classes:
        return rng.normal(1e3, 1, (N_ROWS, 2)), rng.normal(1e3, 1, (*shape, 2)), 0
    n_classes = 2 if metric.two_classes_only else 3
    predictions = {
        "predict": rng.integers(0, n_classes, (*shape, 1)) * 1.0,
        "proba": rng.dirichlet(np.ones(n_classes), shape),
        "score": rng.normal(size=(*shape, 1)).round(1),
    }
    # The last class is rare.
    targets = np.append(np.arange(N_ROWS - 2) % (n_classes - 1), [n_classes - 1] * 2)
    return targets[:, None] * 1.0, predictions[metric.response], n_classes


def expected(metric, targets, prediction, weights):
    options = {"labels": range(3)} if metric.response == "proba" else {}
    options = {} if metric.needs_every_class else options
    return oracle.score(metric.name, targets, prediction, weights, **options)


@pytest.mark.parametrize(
    "metric",
    [
        *registry.METRICS.values(),
        *(registry.from_scoring(f"neg_{n}")[0] for n in ("log_loss", "brier_score")),
    ],
    ids=lambda metric: metric.name,
)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_each_set_equals_scikit_learn(metric, is_weighted):
    rng = np.random.default_rng(0)
    listed = [np.arange(N_ROWS), np.array([3]), np.array([0, 1]), rng.integers(0, N_ROWS, 40)]
    sets = stack_sets(listed)
    targets, prediction, n_classes = problem(metric, rng, sets.offsets[-1])
    weights = rng.random(N_ROWS) * (np.arange(N_ROWS) % 7 != 3) if is_weighted else None
    found = registry.score_sets(
        [metric], targets, {metric.response: prediction}, sets, weights, n_classes
    )
    for index, rows in enumerate(listed):
        own = prediction[1, sets.offsets[index] : sets.offsets[index + 1]]
        each = None if weights is None else weights[rows]
        wanted = (
            expected(metric, targets[rows], own, each) if each is None or each.any() else np.nan
        )
        np.testing.assert_allclose(found[0, 1, index], wanted, rtol=1e-10)


@EVERY_METRIC
def test_a_failed_fit_scores_nan_in_its_own_set_alone(metric):
    sets = stack_sets([np.arange(N_ROWS)] * 2)
    targets, prediction, n_classes = problem(metric, np.random.default_rng(1), 2 * N_ROWS)
    prediction[0, 5] = np.nan
    found = registry.score_sets(
        [metric], targets, {metric.response: prediction}, sets, None, n_classes
    )
    assert np.isnan(found[0]).tolist() == [[True, False], [False, False]]


def test_metrics_together_equal_each_alone_and_either_class_can_be_positive():
    rng = np.random.default_rng(2)
    sets = stack_sets(np.array_split(rng.permutation(4000), 3))
    targets, chances = rng.integers(0, 2, (4000, 1)) * 1.0, rng.dirichlet([1, 1], (2, 4000))
    predictions = {"proba": chances, "score": chances[..., 1:], "predict": chances[..., 1:].round()}
    chosen = list(registry.METRICS.values())
    together = registry.score_sets(chosen, targets, predictions, sets, None, 2, positive=0)
    for metric, found in zip(chosen, together, strict=True):
        alone = registry.score_sets([metric], targets, predictions, sets, None, 2, positive=0)
        np.testing.assert_array_equal(found, alone[0])
    scores = dict(zip(registry.METRICS, together[:, 1, 0], strict=True))
    truth, own = targets[sets.rows[:1334], 0], chances[1, :1334]
    assert scores["recall"] == pytest.approx(
        oracle.score("recall", truth, own.argmax(1), pos_label=0)
    )
    wanted = oracle.score("average_precision", truth, own[:, 0], pos_label=0)
    assert scores["average_precision"] == pytest.approx(wanted)


@pytest.mark.parametrize("names", [["mse", "rmse"], ["r2", "mse"]])
@pytest.mark.parametrize("weights", [None, np.arange(N_ROWS) * 1.0])
def test_scores_from_squared_errors(names, weights):
    chosen, sets = (
        list(map(registry.get_metric, names)),
        stack_sets(np.arange(N_ROWS).reshape(3, -1)),
    )
    targets, prediction, _ = problem(chosen[0], np.random.default_rng(3))
    squares = (targets - prediction) ** 2 * (1 if weights is None else weights[:, None])
    errors = squares.reshape(2, 3, -1, 2).sum(axis=2)
    shares = (np.ones(N_ROWS) if weights is None else weights).reshape(3, -1, 1)
    blocks, totals = targets.reshape(3, -1, 2), shares.sum(axis=1)
    means = (shares * blocks).sum(axis=1) / totals
    spreads = (shares * (blocks - means[:, None]) ** 2).sum(axis=1)
    np.testing.assert_allclose(
        registry.score_squared_errors(
            chosen, errors, spreads, totals[:, 0], np.full(3, N_ROWS // 3)
        ),
        registry.score_sets(chosen, targets, {"predict": prediction}, sets, weights, 0),
    )


@pytest.mark.parametrize("name", ["mse", "mae", "accuracy", "log_loss", "brier"])
def test_row_values_average_to_the_metric(name):
    metric, weights = registry.get_metric(name), np.arange(N_ROWS)
    targets, prediction, _ = problem(metric, np.random.default_rng(4))
    found = np.average(registry.row_values(metric, targets, prediction), axis=1, weights=weights)
    assert found[1] == pytest.approx(expected(metric, targets, prediction[1], weights))


def test_many_single_rows():
    rng, n = np.random.default_rng(5), 70_000
    sets, (targets, guesses) = stack_sets(rng.permutation(n)[:, None]), rng.random((2, n, 1))
    found = registry.score_sets(
        [registry.get_metric("mae")], targets, {"predict": guesses[None]}, sets, None, 0
    )
    np.testing.assert_array_equal(found[0].T, abs(targets[flat_rows(sets)] - guesses))


def test_names():
    known = [name for name in get_scorer_names() if registry.from_scoring(name)]
    assert len(known) == len(registry.METRICS)
    assert all((registry.from_scoring(name)[1] < 0) == name.startswith("neg_") for name in known)
    assert registry.from_scoring("mse") is None
    with pytest.raises(ValueError, match="Did you mean 'mse'"):
        registry.get_metric("neg_mean_squared_error")


@EVERY_METRIC
def test_left_out_scores_equal_scoring_the_other_rows(metric):
    rng = np.random.default_rng(6)
    targets, prediction, n_classes = problem(metric, rng)
    if not metric.for_classes:
        targets[4] = 1e10
    for weights in [None, 10 ** rng.uniform(6, 11, N_ROWS) * (np.arange(N_ROWS) != 2)]:
        found = left_out_scores(metric, targets, prediction[0], weights, n_classes)
        kept = np.ones(N_ROWS) if weights is None else weights
        sets = stack_sets([np.setdiff1d(np.flatnonzero(kept), row) for row in range(N_ROWS)])
        predictions = {metric.response: prediction[:1, flat_rows(sets)]}
        wanted = registry.score_sets([metric], targets, predictions, sets, weights, n_classes)
        np.testing.assert_allclose(found, wanted[0, 0], rtol=1e-9, atol=1e-15)


@EVERY_METRIC
def test_bootstrap_scores_equal_scoring_the_rows_drawn_and_the_rest(metric):
    rng = np.random.default_rng(7)
    targets, prediction, n_classes = problem(metric, rng)
    weights, groups = rng.random(N_ROWS), np.arange(N_ROWS) // 2
    counts = next(count_batches(N_ROWS, 30, 1, groups))
    assert (counts[:, ::2] == counts[:, 1::2]).all() and (counts.sum(axis=1) == N_ROWS).all()
    score = reweighted(metric, targets, prediction, weights, n_classes)
    for times in (counts, (counts == 0) * 1.0):
        sets = stack_sets([np.repeat(np.arange(N_ROWS), each.astype(int)) for each in times])
        predictions = {metric.response: prediction[:, flat_rows(sets)]}
        wanted = registry.score_sets([metric], targets, predictions, sets, weights, n_classes)
        np.testing.assert_allclose(score(times), wanted[0], rtol=1e-9)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("how", ["ovr", "ovo"])
def test_the_auc_of_several_classes_reaches_every_question(how, n_classes):
    rng, name, cv = np.random.default_rng(8), f"roc_auc_{how}", StratifiedKFold(3)
    y = np.arange(120) % n_classes
    X, model = rng.normal(size=(120, 2)) + y[:, None], bv.DecisionTreeClassifier(max_depth=2)
    wanted = cross_val_score(model, X, y, cv=cv, scoring=name)  # A tree's scores are full of ties.
    np.testing.assert_allclose(bv.cross_val_score(model, X, y, cv=cv, scoring=name), wanted)
    found = bv.evaluate(model, X, y, cv=cv, metric=name)
    np.testing.assert_allclose(found.fold_scores, wanted)
    chances = found.probabilities if n_classes > 2 else found.probabilities[:, 1]
    assert found.score == pytest.approx(roc_auc_score(y, chances, multi_class=how))
    assert found.interval[0] < found.score < found.interval[1]
    assert bv.bootstrap(name, y, chances, rounds=20).estimate == pytest.approx(found.score)
