"""Single trees and forests."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn import tree as sklearn_tree
from sklearn.metrics import mean_absolute_error, r2_score

import biasvar as bv
from biasvar.engine import forests
from tests.oracles.trees import entropy_impurity, every_split, split_cost, squared_impurity

seeds = st.integers(0, 2**32 - 1)


def messy(seed, n=40, p=4):
    """Columns with ties and missing values, and uneven weights."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    X[:, ::2] = (2 * X[:, ::2]).round()
    X[:, 3::4] = rng.choice(3, X[:, 3::4].shape, p=[0.8, 0.1, 0.1])
    X[rng.random(X.shape) < rng.choice([0, 0.3], p)] = np.nan
    return rng, X, rng.exponential(size=n) + 0.01


def smooth(n=500, p=5):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p)).astype(np.float32).astype(np.float64)
    return X, X[:, 0] * X[:, 1] + X[:, 2] + rng.standard_normal(n)


def assert_splits_are_best(model, X, targets, weights, impurity):
    nodes, min_leaf = model._trees.nodes, model.min_samples_leaf
    pending = [(0 if model.get_n_leaves() > 1 else ~0, np.arange(len(X)))]
    while pending:
        index, rows = pending.pop()
        own = (targets[rows], weights[rows], impurity)
        costs = [split_cost(left, *own) for left in every_split(X[rows], min_leaf)]
        if index < 0:
            assert not costs or np.ptp(targets[rows], axis=0).max() == 0
            assert (model.apply(X[rows]) == ~index).all()
            continue
        node, (low, high, missing) = nodes[index], nodes[index]["children"]
        column = X[rows, node["feature"]]
        left = (column <= node["threshold"]) | (np.isnan(column) & (missing == low))
        assert min_leaf <= left.sum() <= len(rows) - min_leaf
        assert np.ptp(targets[rows], axis=0).max() > 0
        tie = 2e-11 * impurity(targets[rows], weights[rows])
        assert split_cost(left, *own) == pytest.approx(min(costs), abs=tie)
        pending += [(low, rows[left]), (high, rows[~left])]


@given(seeds, st.sampled_from([1, 4]))
@pytest.mark.parametrize(
    ("criterion", "width"),
    [*(("squared_error", width) for width in (1, 3, 37)), ("gini", 2), ("gini", 4), ("entropy", 3)],
)
def test_every_split_is_the_best_of_an_exhaustive_search(criterion, width, seed, min_leaf):
    rng, X, weights = messy(seed)
    if criterion == "squared_error":
        kind, y = bv.DecisionTreeRegressor, rng.standard_normal((len(X), width))
        targets = y
    else:
        kind, y = bv.DecisionTreeClassifier, rng.integers(width, size=len(X))
        targets = np.eye(width)[y]
    impurity = entropy_impurity if criterion == "entropy" else squared_impurity
    model = kind(criterion=criterion, min_samples_leaf=min_leaf, random_state=0)
    assert_splits_are_best(model.fit(X, y, weights), X, targets, weights, impurity)


@given(seeds)
def test_splits_stay_best_as_outliers_and_heavy_rows_are_split_off(seed):
    rng, X, weights = messy(seed)
    y = rng.standard_normal((len(X), 1)) * 100.0 ** rng.integers(8, size=(len(X), 1))
    weights *= 100.0 ** rng.integers(4, size=len(X))
    model = bv.DecisionTreeRegressor(random_state=0).fit(X, y, weights)
    assert_splits_are_best(model, X, y, weights, squared_impurity)


def test_the_largest_table_that_words_have_room_for():
    """A bag of 2²² rows leaves 17 bits for the columns' runs."""
    rng = np.random.default_rng(0)
    X, y = np.zeros((8, 2**16)), rng.standard_normal(8)
    X[:, -1] = [3, 0, 6, 1, np.nan, 2, 5, 4]
    model = bv.BaggingRegressor(n_estimators=1, max_samples=2**22, random_state=0)
    np.testing.assert_array_equal(model.fit(X[:, 1:], y).predict(X[:, 1:]), y)
    with pytest.raises(ValueError, match="4,194,304 rows of 65,536 columns are too many"):
        model.fit(X, y)


@pytest.mark.parametrize(
    "limit",
    [
        {"max_depth": 2},
        {"max_depth": 3, "min_samples_leaf": 10},  # In smaller leaves, columns tie.
        {"max_leaf_nodes": 9},
        {"min_samples_leaf": 0.05},
        {"min_samples_split": 60, "min_samples_leaf": 10},
        {"min_weight_fraction_leaf": 0.06},
        {"min_impurity_decrease": 0.012, "min_samples_leaf": 10},
    ],
    ids=str,
)
@pytest.mark.parametrize("task", ["one output", "two outputs", "gini 2", "gini 3", "entropy 2"])
def test_limits_mean_what_they_do_in_scikit_learn(task, limit):
    X, y = smooth()
    weights, name, method = 1 + np.sin(np.arange(len(y))) / 2, "DecisionTreeRegressor", "predict"
    if task == "two outputs":
        y = np.column_stack([y, X[:, 3]])
    elif task != "one output":
        name, method, limit = (
            "DecisionTreeClassifier",
            "predict_proba",
            {**limit, "criterion": task[:-2]},
        )
        y = np.digitize(y, [0, 1][: int(task[-1]) - 1])
    ours, theirs = (
        getattr(home, name)(**limit, random_state=0).fit(X, y, weights)
        for home in (bv, sklearn_tree)
    )
    np.testing.assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-12)
    np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-9)
    assert (ours.get_depth(), ours.get_n_leaves()) == (theirs.get_depth(), theirs.get_n_leaves())


@pytest.mark.parametrize("n_classes", [0, 3])
def test_sorting_in_nodes_changes_nothing(n_classes, monkeypatch):
    rng, X, weights = messy(1, n=700, p=12)
    y = rng.integers(n_classes, size=len(X)) if n_classes else rng.standard_normal(len(X))
    kind = bv.RandomForestClassifier if n_classes else bv.RandomForestRegressor
    answers = []
    for cost in (0, 100):
        monkeypatch.setattr(forests, "_NODE_SORT_COST", cost)
        model = kind(3, max_features=2, random_state=0)
        answers.append(model.fit(X, y, weights).apply(X))
        # Small training sets are sorted by themselves, one after another.
        folds = [(np.arange(start, start + 30), np.arange(600, 700)) for start in (0, 50)]
        answers.append(bv.cross_val_score(model, X, y, cv=folds))
    np.testing.assert_array_equal(answers[0], answers[2])
    np.testing.assert_allclose(answers[1], answers[3])


@pytest.mark.parametrize("classify", [False, True])
def test_columns_of_mostly_zeros_split_as_if_every_row_were_listed(classify):
    rng = np.random.default_rng(0)
    X = np.hstack([np.eye(12)[rng.integers(12, size=600)], rng.poisson(0.3, (600, 6))])
    y, weights = X @ rng.standard_normal(18) + rng.standard_normal(600), rng.random(600)
    kind = bv.DecisionTreeClassifier if classify else bv.DecisionTreeRegressor
    y = np.digitize(y, [-1, 1]) if classify else y
    # With max_bins no row is blanked, and this many bins lose nothing.
    blanked, listed = (
        kind(max_bins=bins, random_state=0).fit(X, y, weights) for bins in (None, 99)
    )
    np.testing.assert_array_equal(blanked.apply(X * 0.7), listed.apply(X * 0.7))


@pytest.mark.parametrize("name", ["max_depth", "max_leaf_nodes", "max_features", "max_bins"])
def test_a_huge_limit_is_no_limit(name):
    X, y = smooth(50)
    assert bv.DecisionTreeRegressor(**{name: 10**19}).fit(X, y).get_n_leaves() == 50


def test_a_full_tree_interpolates_one_column():
    X, y = smooth(2000)
    np.testing.assert_array_equal(bv.DecisionTreeRegressor().fit(X[:, :1], y).predict(X[:, :1]), y)


def test_max_bins_gives_equal_counts_and_is_exact_for_few_values():
    X = np.arange(1000.0)[:, None] ** 2
    leaves = bv.DecisionTreeRegressor(max_bins=8).fit(X, X[:, 0]).apply(X)
    assert np.unique(leaves, return_counts=True)[1].tolist() == [125] * 8
    X = np.repeat(np.arange(8.0), [1, 1, 1, 900, 1, 1, 1, 1])[:, None]
    np.testing.assert_array_equal(
        bv.DecisionTreeRegressor(max_bins=8).fit(X, X[:, 0]).predict(X), X[:, 0]
    )


def test_a_split_with_no_gain_is_made_on_the_way_to_xor():
    X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], ["no", "yes", "yes", "no"]
    assert bv.DecisionTreeClassifier().fit(X, y).predict(X).tolist() == y


def test_a_deeper_tree_extends_a_shallower_one():
    X, y = smooth()
    shallow, deep = (
        bv.DecisionTreeRegressor(max_depth=depth, max_features=1, random_state=0).fit(X, y).apply(X)
        for depth in (4, 8)
    )
    assert len(set(zip(shallow, deep, strict=True))) == len(set(deep)) > len(set(shallow))


def test_ties_favour_no_column():
    X, y = smooth(50)
    forest = bv.RandomForestRegressor(200, random_state=0).fit(X[:, [0, 0]], y)
    assert forest.feature_importances_ == pytest.approx([0.5, 0.5], abs=0.06)


@pytest.mark.parametrize("low", [1.0, np.nextafter(1.0, 2), 0.0, -1.7e308, 1.7e308])
@pytest.mark.parametrize(
    "model",
    [
        bv.DecisionTreeRegressor(),
        bv.HistGradientBoostingRegressor(learning_rate=1, min_samples_leaf=1),
    ],
    ids=["tree", "boosting"],
)
def test_neighbouring_floats_are_split(model, low):
    X = np.array([[low], [np.nextafter(low, np.inf)]])
    np.testing.assert_allclose(model.fit(X, [0.0, 1.0]).predict(X), [0, 1], atol=1e-12)


@given(seeds)
def test_whole_weights_equal_repeated_rows(seed):
    rng, X, _ = messy(seed)
    X, y, counts = np.nan_to_num(X), rng.standard_normal(len(X)), rng.integers(4, size=len(X))
    y[counts == 0] = 1e300
    model = bv.DecisionTreeRegressor(max_depth=4, random_state=0)
    expected = model.fit(X.repeat(counts, axis=0), y.repeat(counts)).predict(X)
    np.testing.assert_allclose(model.fit(X, y, counts * 1e99).predict(X), expected, atol=1e-12)


def test_units_and_offsets_do_not_change_the_splits():
    X, y = smooth()
    y = (y * 8).round()
    model = bv.DecisionTreeRegressor(random_state=0)
    expected = model.fit(X, y).apply(X)
    moved = X * [1e-12, 1e6, 1, 1, 1]
    np.testing.assert_array_equal(model.fit(moved, y + 2e14).apply(moved), expected)
    np.testing.assert_array_equal(model.fit(X, y * 1e-30).apply(X), expected)


@pytest.mark.parametrize(
    "convert",
    [np.asfortranarray, np.float32, np.uint8, lambda X: pd.DataFrame(X, index=range(1, 501))],
)
def test_types_and_layouts(convert):
    X, y = smooth()
    X, y = (X * 20 + 100).round(), (y * 10 + 100).round()
    model = bv.RandomForestRegressor(3, random_state=0)
    expected = model.fit(X, y).predict(X)
    model.fit(convert(X), pd.DataFrame(y.astype(np.uint8)))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(convert(X)), expected)


@pytest.mark.parametrize("value", [0.1, np.nan])
@pytest.mark.parametrize("kind", [bv.DecisionTreeRegressor, bv.HistGradientBoostingRegressor])
def test_no_signal_gives_the_mean(kind, value):
    y = np.arange(100.0)
    np.testing.assert_allclose(kind().fit(np.full((100, 1), value), y).predict([[3.0]]), y.mean())


def test_unseen_missing_values_follow_the_larger_child():
    X = np.arange(5.0)[:, None]
    for y in ([0, 0, 0, 1, 1], [1, 1, 0, 0, 0]):
        assert bv.DecisionTreeRegressor().fit(X, y).predict([[np.nan]]) == 0


def test_class_weight():
    X, y = np.zeros((4, 1)), ["a", "a", "a", "b"]
    for class_weight, share in [(None, 0.25), ("balanced", 0.5), ({"b": 9}, 0.75)]:
        model = bv.DecisionTreeClassifier(class_weight=class_weight).fit(X, y)
        assert model.predict_proba(X)[0, 1] == pytest.approx(share)


def test_a_forest_is_the_mean_of_its_trees():
    X, y = smooth()
    forest = bv.RandomForestClassifier(7, max_depth=5, random_state=0).fit(
        X, np.digitize(y, [0, 1])
    )
    members = [member.predict_proba(X) for member in forest.estimators_]
    np.testing.assert_allclose(forest.predict_proba(X), np.mean(members, axis=0))
    np.testing.assert_array_equal(
        forest.apply(X).T, [member.apply(X) for member in forest.estimators_]
    )


@pytest.mark.parametrize("kind", [bv.RandomForestRegressor, bv.BaggingRegressor])
def test_rows_that_are_never_out_of_bag_are_left_out_of_the_score(kind):
    X, y = smooth(50)
    model = kind(n_estimators=3, oob_score=True, random_state=0).fit(X, y)
    members = np.array([member.predict(X) for member in model.estimators_])
    unseen = members != y  # A full tree repeats exactly the targets that it saw.
    scored = unseen.any(axis=0)
    assert 0 < scored.sum() < 50
    expected = (members * unseen).sum(axis=0)[scored] / unseen.sum(axis=0)[scored]
    np.testing.assert_allclose(model.oob_prediction_[scored], expected)
    assert np.isnan(model.oob_prediction_[~scored]).all()
    assert model.oob_score_ == pytest.approx(r2_score(y[scored], expected))
    model.set_params(oob_score=mean_absolute_error).fit(X, y)
    assert model.oob_score_ == pytest.approx(mean_absolute_error(y[scored], expected))
    assert not hasattr(model.set_params(oob_score=False).fit(X, y), "oob_score_")


@pytest.mark.parametrize("kind", [bv.RandomForestClassifier, bv.BaggingClassifier])
def test_out_of_bag_accuracy_on_noise_is_chance(kind):
    X, y = smooth(1000)[0], np.arange(1000) % 2
    model = kind(n_estimators=25, oob_score=True, random_state=0).fit(X, y)
    assert model.score(X, y) > 0.98
    assert model.oob_score_ == pytest.approx(0.5, abs=0.06)
    np.testing.assert_allclose(model.oob_decision_function_.sum(axis=1), 1)


@pytest.mark.parametrize("kind", [bv.RandomForestRegressor, bv.BaggingRegressor])
def test_bags_draw_rows_in_proportion_to_weight(kind):
    X, y, weights = np.zeros((4, 1)), [0.0, 1.0, 1e300, 10.0], [6e10, 3e10, 0, 1e10]
    model = kind(n_estimators=20, max_samples=5000, random_state=0).fit(X, y, weights)
    assert model.predict(X[:1]) == pytest.approx(1.3, abs=0.04)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (bv.DecisionTreeRegressor(criterion="poisson"), "criterion"),
        (bv.DecisionTreeRegressor(max_depth=0), "max_depth"),
        (bv.DecisionTreeRegressor(min_samples_leaf=1.5), "min_samples_leaf"),
        (bv.DecisionTreeRegressor(max_features="auto"), "max_features"),
        (bv.DecisionTreeClassifier(class_weight={"z": 2}), "'z'"),
        (bv.RandomForestRegressor(0), "n_estimators"),
        (bv.RandomForestRegressor(n_jobs=0), "n_jobs"),
        (bv.RandomForestRegressor(bootstrap=False, oob_score=True), "oob_score"),
        (bv.RandomForestRegressor(bootstrap=False, max_samples=5), "max_samples"),
        (bv.BaggingRegressor(bootstrap=False, max_samples=99), "max_samples"),
        (bv.BaggingRegressor(max_features=9), "max_features"),
        (bv.HistGradientBoostingRegressor(max_bins=256), "max_bins"),
        (bv.HistGradientBoostingRegressor(loss="poisson"), "loss"),
        (
            bv.HistGradientBoostingRegressor(early_stopping=True, validation_fraction=1.0),
            "validation_fraction",
        ),
        (
            bv.HistGradientBoostingRegressor(early_stopping=True, validation_fraction=99),
            "validation_fraction",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_parameters_are_named_on_every_route(model, message):
    X, y = smooth(30)
    with pytest.raises(ValueError, match=message):
        model.fit(X, y > 0)
    with pytest.raises(ValueError, match=message):
        bv.evaluate(model, X, y > 0, cv=3)


@pytest.mark.parametrize(
    "kind", [bv.RandomForestRegressor, bv.BaggingRegressor, bv.HistGradientBoostingRegressor]
)
def test_bad_data_is_named(kind):
    X, y = smooth(30)
    with pytest.raises(TypeError, match=r"[Ss]parse"):
        kind().fit(sparse.csr_array(X), y)
    X[3, 2] = np.inf
    with pytest.raises(ValueError, match="infinity at row 3, column 2"):
        kind().fit(X, y)
    with pytest.raises(ValueError, match="infinity"):
        bv.evaluate(kind(), X, y, cv=3)


def test_values_that_differ_in_their_last_bits_are_told_apart():
    steps = np.random.default_rng(0).permutation(300) - 150.0
    for column in (1 + steps * 2.0**-52, -1 + steps * 2.0**-52, steps * 5e-324):
        model = bv.DecisionTreeRegressor().fit(column[:, None], steps)
        np.testing.assert_array_equal(model.predict(column[:, None]), steps)


def test_a_few_values_that_share_their_leading_bits_are_put_in_order():
    rng = np.random.default_rng(0)
    steps = rng.integers(4, size=600)
    column = rng.integers(-99, 99, size=600) * (1 + steps * 2.0**-50)
    column[::50] = np.nan
    y = np.unique(column, return_inverse=True)[1] * 1.0
    model = bv.DecisionTreeRegressor().fit(column[:, None], y)
    np.testing.assert_array_equal(model.predict(column[:, None]), y)
    assert model.get_n_leaves() == y.max() + 1


@pytest.mark.parametrize("unit", [1, 0.1, 1 / 3, 7e-9])
def test_a_value_midway_between_two_others_goes_left_in_any_unit(unit):
    X = np.arange(-99.0, 100)[:, None] * unit
    model = bv.DecisionTreeRegressor().fit(X[::2], X[::2, 0])
    np.testing.assert_array_equal(model.predict(X[1::2]), X[:-1:2, 0])


@pytest.mark.parametrize("order", ["C", "F"])
def test_float32_rows_meet_thresholds_in_float64(order):
    """The threshold lies between two neighbouring float32 values, and would round to the upper."""
    X = np.array([[1, 0], [np.nextafter(np.float32(1), 2), 0]], np.float32, order=order)
    np.testing.assert_array_equal(bv.DecisionTreeRegressor().fit(X, [0, 1]).predict(X), [0, 1])


def test_both_zeros_are_one_value():
    X = np.tile([0.0, -0.0], 10)[:, None]
    assert bv.DecisionTreeRegressor().fit(X, np.tile([0, 1], 10)).get_n_leaves() == 1


def test_a_chain_of_one_hot_splits_predicts_its_own_rows():
    rng = np.random.default_rng(0)
    levels = rng.integers(120, size=2000)
    X, y = np.eye(120)[levels], 1.2**levels
    X[rng.random(X.shape) < 0.002] = np.nan
    X = np.column_stack([X, rng.permutation(120)[levels]])
    model = bv.DecisionTreeRegressor(random_state=0).fit(X, y)
    assert model.get_depth() > 20
    np.testing.assert_allclose(model.predict(X), y, rtol=1e-12)
