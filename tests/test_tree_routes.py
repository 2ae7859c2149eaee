"""The compiled route of every tree model equals refitting it."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import biasvar as bv
from biasvar.engine import boosting, chunks, forests, sorted_columns, tree_scaling
from biasvar.engine.dataset import make_dataset
from biasvar.engine.plans import listed
from biasvar.engine.refit import fit_rows, respond
from biasvar.engine.resampling import Resampler
from biasvar.kernels.rows import stack_sets, weighted_rows
from biasvar.kernels.threads import thread_limit

N_ROWS = 400
SEEDED = {"random_state": 3}
TREE_MODELS = [
    bv.DecisionTreeRegressor(**SEEDED),
    bv.DecisionTreeRegressor(max_bins=7, min_samples_leaf=0.02, max_features=2, **SEEDED),
    bv.DecisionTreeClassifier(max_leaf_nodes=12, class_weight={0: 2.5}, **SEEDED),
    bv.DecisionTreeClassifier(criterion="entropy", **SEEDED),
    bv.RandomForestRegressor(5, min_samples_leaf=2, **SEEDED),
    bv.RandomForestClassifier(5, max_samples=0.6, **SEEDED),
    bv.HistGradientBoostingRegressor(max_iter=8, max_bins=16, min_samples_leaf=3, **SEEDED),
    bv.HistGradientBoostingClassifier(max_iter=8, min_samples_leaf=3, max_features=0.5, **SEEDED),
    bv.HistGradientBoostingClassifier(
        learning_rate=0.5, early_stopping=True, n_iter_no_change=2, min_samples_leaf=3, **SEEDED
    ),
    bv.HistGradientBoostingRegressor("huber", max_iter=4, min_samples_leaf=3, **SEEDED),
    bv.BaggingRegressor(n_estimators=4, **SEEDED),
    bv.BaggingClassifier(n_estimators=5, bootstrap=False, max_samples=0.7, **SEEDED),
    bv.BaggingRegressor(bv.HistGradientBoostingRegressor(max_iter=3), 3, **SEEDED),
]


def make_data(model, *, weighted=False, missing=True, n_classes=3, n_rows=N_ROWS):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, 4))
    X[:, 1], X[:, 2] = X[:, 1].round(), X[:, 2] > 0.5
    y = X[:, 0] * X[:, 1] + X[:, 2] + rng.standard_normal(n_rows)
    if is_classifier(model):
        y = np.searchsorted(np.quantile(y, np.arange(1, n_classes) / n_classes), y)
    if missing:
        X[rng.random(X.shape) < [0.1, 0.1, 0, 0]] = np.nan
    weights = rng.exponential(size=n_rows) * (rng.random(n_rows) > 0.1) if weighted else None
    return make_dataset(X, y, classify=is_classifier(model), sample_weight=weights)


def make_pairs(train_size, n_rows=N_ROWS):
    """Training rows that repeat, in sets of unequal size."""
    rng = np.random.default_rng(1)
    return [
        (rng.integers(n_rows, size=train_size + i), rng.permutation(n_rows)[i:60]) for i in range(3)
    ]


def assert_equals_refits(models, data, pairs, route="compiled"):
    responses = ["predict"] + ["proba"] * (data.classes is not None)
    if data.classes is not None and len(data.classes) == 2:
        responses.append("score")
    compared = 0
    for outcome in Resampler(models, data).outcomes(listed(pairs, data.n_rows), responses):
        assert route is None or outcome.route == route
        offsets = outcome.splits.test.offsets
        for index, (train, test) in enumerate(pairs[outcome.first :][: len(outcome.splits)]):
            for place, member in enumerate(outcome.members):
                fitted = fit_rows(models[member], data, train)
                for response in responses:
                    ours = outcome.predictions[response][place, offsets[index] : offsets[index + 1]]
                    expected = respond(fitted, data.X[test], response, data.classes)
                    np.testing.assert_allclose(ours, expected, rtol=1e-9, atol=1e-11)
                compared += 1
    assert compared == len(models) * len(pairs)


@pytest.mark.parametrize("model", TREE_MODELS, ids=repr)
@pytest.mark.parametrize("train_size", [22, N_ROWS])
@pytest.mark.parametrize(("weighted", "n_classes"), [(False, 2), (True, 3)])
def test_compiled_route_equals_refits(model, train_size, weighted, n_classes):
    data = make_data(model, weighted=weighted, n_classes=n_classes)
    assert_equals_refits([model], data, make_pairs(train_size))


@pytest.mark.parametrize("model", TREE_MODELS[4:], ids=repr)
@pytest.mark.parametrize("chunk_bytes", [1, chunks.CHUNK_BYTES])
def test_sizes_share_one_learner(model, chunk_bytes, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", chunk_bytes)
    (name,) = model._shared_parameters
    models, data = [clone(model).set_params(**{name: n}) for n in (9, 1, 5, 9)], make_data(model)
    assert len(Resampler(models, data).families) == 1
    assert_equals_refits(models, data, make_pairs(100))


def test_a_sweep_over_rounds_boosts_once_for_each_split(monkeypatch):
    fitted_rounds, boost = [], boosting.Booster.boost

    def counting(self, sets, seeds, rounds):
        fitted_rounds.extend([rounds] * len(seeds))
        return boost(self, sets, seeds, rounds)

    monkeypatch.setattr(boosting.Booster, "boost", counting)
    models = [bv.HistGradientBoostingRegressor(max_iter=n) for n in (2, 4, 8)]
    list(
        Resampler(models, make_data(models[0])).outcomes(
            listed(make_pairs(100), N_ROWS), ["predict"]
        )
    )
    assert fitted_rounds == [8, 8, 8]


def test_columns_are_sorted_once_for_all_models_and_splits(monkeypatch):
    sorts, sort = [], sorted_columns._sort_spans
    monkeypatch.setattr(sorted_columns, "_sort_spans", lambda *args: sorts.append(1) or sort(*args))
    models = [TREE_MODELS[0], TREE_MODELS[4], TREE_MODELS[6]]
    list(
        Resampler(models, make_data(models[0])).outcomes(
            listed(make_pairs(300), N_ROWS), ["predict"]
        )
    )
    assert len(sorts) == 1


@pytest.mark.parametrize("model", [TREE_MODELS[1], TREE_MODELS[6]], ids=repr)
def test_bins_ignore_rows_outside_the_training_set(model):
    data = make_data(model)
    moved = data.X.copy()
    moved[250:] = np.linspace(0, 0.1, 150)[:, None]
    plan = listed([(np.arange(200), np.arange(200, 250))], N_ROWS)
    first, second = (
        Resampler([model], each).out_of_fold(plan, ["predict"])["predict"]
        for each in (data, data.with_features(moved))
    )
    np.testing.assert_allclose(first, second, rtol=1e-12)


@pytest.mark.parametrize("weighted", [False, True])
def test_bagging_runs_through_a_linear_learner(weighted):
    model = bv.BaggingRegressor(make_pipeline(StandardScaler(), bv.Ridge()), 4, **SEEDED)
    data = make_data(model, missing=False, weighted=weighted)
    assert_equals_refits([model], data, make_pairs(80))


@pytest.mark.parametrize("model", [TREE_MODELS[i] for i in (0, 2, 5, 6, 8, 10)], ids=repr)
@pytest.mark.parametrize(
    ("dtype", "weighted", "chunk_bytes"), [("f8", True, 1), ("f4", False, 2**26)]
)
def test_a_scaler_in_front_runs_compiled(model, dtype, weighted, chunk_bytes, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", chunk_bytes)
    data = make_data(model, weighted=weighted)
    # On a grid many test values lie on a threshold, where the scaler's rounding decides.
    data = data.with_features((10 * data.X).round().astype(dtype))
    assert_equals_refits([make_pipeline(StandardScaler(), model)], data, make_pairs(100))


def test_a_scaler_in_front_sees_a_frame_as_a_pipeline_does():
    data = make_data(TREE_MODELS[0])
    X = pd.DataFrame((10 * data.X).round()).add_prefix("x").astype({"x2": int})
    ours, refitted = (
        bv.evaluate(make_pipeline(scaler(with_mean=False), TREE_MODELS[0]), X, data.y, cv=5)
        for scaler in (StandardScaler, type("Foreign", (StandardScaler,), {}))
    )
    assert (ours.route, refitted.route) == ("compiled", "refit")
    np.testing.assert_allclose(ours.predictions, refitted.predictions, rtol=1e-12)


@pytest.mark.parametrize("model", [TREE_MODELS[i] for i in (0, 3, 5, 6, 10)], ids=repr)
@pytest.mark.parametrize("twist", ["none", "near ties", "crowded", "float32", "float16"])
def test_a_scaler_is_skipped_only_where_it_changes_nothing(model, twist):
    data = make_data(model, missing=twist != "float32")
    X = (10 * data.X).round() * 0.1
    if twist == "near ties":  # Centring merges these.
        X[:, 2] = np.where(X[:, 2], 1e-20, 0.0) + 100 * (X[:, 3] > 1)
    elif twist == "crowded":
        X[:, 3] = X[:, 3] * 1e-9 + 1e3 * X[:, 2]
    data = data.with_features(X.astype(twist) if "float" in twist else X)
    assert tree_scaling.scaling_changes_nothing(data) == (twist == "none")
    assert_equals_refits([make_pipeline(StandardScaler(), model)], data, make_pairs(100))


@pytest.mark.parametrize("model", [TREE_MODELS[i] for i in (0, 3, 5, 10)], ids=repr)
@pytest.mark.parametrize("train_size", [1, 22, N_ROWS])
@pytest.mark.parametrize(("weighted", "n_classes"), [(False, 2), (True, 3)])
def test_full_trees_on_one_column_need_no_search(
    model, train_size, weighted, n_classes, monkeypatch
):
    data = make_data(model, weighted=weighted, missing=False, n_classes=n_classes)
    data, pairs = data.with_features((30 * data.X[:, :1]).round()), make_pairs(train_size)
    assert_equals_refits([model], data, pairs)
    monkeypatch.setattr(forests, "grow_trees", None)
    list(Resampler([model], data).outcomes(listed(pairs, N_ROWS), ["predict"]))


@pytest.mark.parametrize("model", TREE_MODELS[4:6], ids=repr)
@pytest.mark.parametrize("n_columns", [1, 3])
def test_rows_in_order_of_tiles_give_the_same_forest(model, n_columns, monkeypatch):
    model, data = clone(model).set_params(n_estimators=9), make_data(model, weighted=True)
    data, answers = data.with_features(data.X[:, :n_columns]), []
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 1)
    for leaves in (N_ROWS + 9, 0):
        monkeypatch.setattr(forests, "_TILED_LEAVES", leaves)
        answers.append(fit_rows(model, data, np.arange(N_ROWS)).apply(data.X))
    np.testing.assert_array_equal(*answers)
    assert_equals_refits([model], data, make_pairs(N_ROWS))


def test_chunks_do_not_change_a_bit(monkeypatch):
    """Their size depends on the number of threads. The first set alone would be sorted apart."""
    model, pairs = bv.DecisionTreeRegressor(max_depth=1), make_pairs(22)[:1] + make_pairs(N_ROWS)
    data, answers = make_data(model, weighted=True), []
    learner = model._ensemble_learner(data, [1], 0)
    train = weighted_rows(stack_sets([rows for rows, _ in pairs]), data.weights)
    for chunk_bytes in (1, 2**26):
        monkeypatch.setattr(chunks, "CHUNK_BYTES", chunk_bytes)
        first = next(learner.grower.grow(train, np.zeros(len(pairs), int), 1))
        answers.append(first.trees.values[:2])
    np.testing.assert_array_equal(*answers)


@pytest.mark.parametrize("settings", [{}, {"max_features": 1}, {"max_bins": 4}])
def test_thin_bags_give_the_same_forest(settings, monkeypatch):
    model = bv.RandomForestRegressor(19, max_samples=30, oob_score=True, **settings, **SEEDED)
    data, answers = make_data(model, weighted=True), []
    for thin_bag in (1, N_ROWS):
        monkeypatch.setattr(forests, "_THIN_BAG", thin_bag)
        answers.append(fit_rows(model, data, np.arange(N_ROWS)).oob_prediction_)
        assert_equals_refits([clone(model).set_params(oob_score=False)], data, make_pairs(100))
    np.testing.assert_allclose(*answers, rtol=1e-12)


@pytest.mark.parametrize("team", [1, 2, 3, 8])
@pytest.mark.parametrize("may_stop", [False, True])
def test_shifts_run_every_stage_once_and_in_order(team, may_stop, monkeypatch):
    monkeypatch.setattr(boosting.threads, "available_threads", lambda: team)
    for n_sets in range(1, 20):
        done = np.zeros(n_sets, int)
        for jobs in boosting._shifts(n_sets, 6, is_large=True, may_stop=may_stop):
            groups, starts, stops = jobs.T
            assert len(set(groups)) == len(groups)
            np.testing.assert_array_equal(starts, done[groups])
            done[groups] = stops
        assert (done == 6).all()


def test_bags_that_lack_a_class_are_fitted_for_real():
    member = bv.HistGradientBoostingClassifier(max_iter=2, min_samples_leaf=1)
    model = bv.BaggingClassifier(member, 12, max_samples=3, **SEEDED)
    assert_equals_refits([model], make_data(model), make_pairs(80))


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(MinMaxScaler(), TREE_MODELS[0]),
        bv.DecisionTreeClassifier(class_weight="balanced", **SEEDED),
        bv.BaggingRegressor(max_features=2, **SEEDED),
    ],
    ids=repr,
)
def test_other_routes_give_the_same_answers(model):
    assert_equals_refits([model], make_data(model), make_pairs(100), route=None)


@pytest.mark.parametrize("model", [TREE_MODELS[i] for i in (4, 6, 8)], ids=repr)
def test_threads_do_not_change_a_bit(model):
    data = make_data(model, n_rows=30_000, n_classes=2, weighted=True)
    answers = []
    for n_jobs in (1, 2):
        with thread_limit(n_jobs):
            fitted = fit_rows(model, data, np.arange(data.n_rows))
            answers.append(getattr(fitted, "predict_proba", fitted.predict)(data.X))
    np.testing.assert_array_equal(*answers)


def random_draws(model):
    reason = "A bootstrap of weighted rows equals one of repeated rows only in distribution."
    is_drawn = hasattr(model, "bootstrap")
    return {"check_sample_weight_equivalence_on_dense_data": reason} if is_drawn else {}


@parametrize_with_checks(
    [
        bv.DecisionTreeRegressor(),
        bv.DecisionTreeClassifier(),
        bv.RandomForestRegressor(5),
        bv.RandomForestClassifier(5),
        bv.BaggingRegressor(n_estimators=5),
        bv.BaggingClassifier(n_estimators=5),
        bv.HistGradientBoostingRegressor(max_iter=30),
        bv.HistGradientBoostingClassifier(max_iter=30),
    ],
    expected_failed_checks=random_draws,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)
