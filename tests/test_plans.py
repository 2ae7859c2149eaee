"""Plans, the data that they split, and the `refit` route."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import model_selection
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import RandomForestRegressor
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.svm import SVR

import biasvar as bv
from biasvar.engine import plans
from biasvar.engine.cv_argument import make_plan
from biasvar.engine.dataset import make_dataset
from biasvar.engine.resampling import Resampler
from biasvar.engine.splitters import from_splitter
from tests.test_ridge import draw


def dataset(n, *, labels=None, groups=None):
    y = np.arange(n) if labels is None else labels
    return make_dataset(np.zeros((n, 1)), y, classify=labels is not None, groups=groups)


def held_out(plan):
    return [test.tolist() for _, test in plan.pairs()]


def test_ten_rows_in_three_folds():
    assert list(map(len, held_out(make_plan(3, dataset(10))))) == [4, 3, 3]


@given(st.integers(6, 60), st.integers(2, 6), st.integers(0, 99))
def test_plain_plans_are_scikit_learns(n, folds, seed):
    for cv, splitter in [
        (folds, model_selection.KFold(folds, shuffle=True, random_state=seed)),
        (0.3, model_selection.ShuffleSplit(1, test_size=0.3, random_state=seed)),
    ]:
        ours = make_plan(cv, dataset(n), seed).pairs()
        for own, theirs in zip(ours, splitter.split(np.zeros(n)), strict=True):
            assert list(map(list, own)) == list(map(list, theirs))


@st.composite
def splitters(draw):
    folds, seed = draw(st.integers(2, 5)), draw(st.none() | st.integers(0, 2**32 - 1))
    name = draw(st.sampled_from(["KFold", "StratifiedKFold", "GroupKFold", "TimeSeriesSplit"]))
    if name == "TimeSeriesSplit":
        longest, gap = draw(st.none() | st.integers(1, 9)), draw(st.integers(0, 2))
        return model_selection.TimeSeriesSplit(folds, max_train_size=longest, gap=gap)
    if name != "GroupKFold" and seed is not None and draw(st.booleans()):
        repeated = getattr(model_selection, f"Repeated{name}")
        return repeated(n_splits=folds, n_repeats=3, random_state=seed)
    return getattr(model_selection, name)(folds, shuffle=seed is not None, random_state=seed)


@settings(max_examples=300)
@given(splitters(), st.integers(30, 900), st.integers(2, 5), st.integers(0, 99))
def test_splitters_are_dealt_as_scikit_learn_deals_them(splitter, n, n_classes, seed):
    random = np.random.default_rng(seed)
    labels = random.permutation(np.append(np.arange(25), random.zipf(2, n - 25)) % n_classes)
    groups = None
    if isinstance(splitter, model_selection.GroupKFold):
        groups = np.append(np.arange(5), random.integers(n // 3, size=n - 5)) * 7
    labels = np.array(list("edcba"), object)[labels] if seed % 2 else labels
    plan = from_splitter(splitter, dataset(n, labels=labels, groups=groups))
    for own, theirs in zip(plan.pairs(), splitter.split(labels, labels, groups), strict=True):
        assert list(map(list, own)) == list(map(list, theirs))
    assert plan.n_splits == splitter.get_n_splits()


def test_what_a_splitter_warns_of_is_still_said():
    with pytest.warns(UserWarning, match="least populated class"):
        from_splitter(model_selection.StratifiedKFold(3), dataset(7, labels=[0] * 5 + [1] * 2))
    with pytest.warns(UserWarning, match="groups parameter is ignored"):
        from_splitter(model_selection.KFold(3), dataset(6, groups=[0, 1] * 3))


@given(st.lists(st.integers(4, 20), min_size=2, max_size=4), st.integers(2, 4), st.integers(0, 99))
def test_rows_sorted_by_class_are_stratified(counts, folds, seed):
    labels = np.repeat(np.arange(len(counts)), counts)
    tests = held_out(make_plan(folds, dataset(len(labels), labels=labels), seed))
    assert sorted(np.concatenate(tests)) == list(range(len(labels)))
    assert np.ptp([np.bincount(labels[test]) for test in tests], axis=0).max() <= 1
    assert np.ptp(list(map(len, tests))) <= 1


@pytest.mark.parametrize("cv", [3, 0.3, "loo", "bootstrap"])
def test_groups_are_never_split(cv):
    groups = np.random.default_rng(0).choice(list("abcdefgh"), 60)
    data = dataset(60, groups=groups)
    plan = plans.bootstrap(data, 20, 0) if cv == "bootstrap" else make_plan(cv, data)
    for train, test in plan.pairs():
        assert not set(groups[train]) & set(groups[test])
        assert len({*train, *test}) == 60


def test_long_plans_are_generated_as_needed_and_repeat():
    plan = plans.bootstrap(dataset(100_000), 10**7, seed=0)
    first, again = next(iter(plan.batches())), next(iter(plan.batches()))
    assert len(first) < 50
    assert_array_equal(first.train.rows, again.train.rows)


@pytest.mark.parametrize(
    ("cv", "message"),
    [
        ([([0, 1], [2, 10])], "test set of split 0 names row 10, but X has rows 0 to 9"),
        ([([0, 1], [2]), ([], [3])], "training set of split 1 has no rows"),
        ([([0.5], [2])], "row positions"),
        ([], "no splits"),
        (11, "11 folds, but X has only 10 rows"),
        (1, "at least 2"),
        (1.5, "below 1"),
        ("ten", "cv must be"),
    ],
)
def test_bad_plans_are_refused_before_any_kernel_runs(cv, message):
    with pytest.raises(ValueError, match=message):
        make_plan(cv, dataset(10))


def test_rare_class_is_named_and_all_folds_share_one_class_list():
    labels = np.array(["cat"] * 10 + ["fox"] * 10 + ["ant"], object)
    data = make_dataset(draw(21, 2)[0], labels, classify=True)
    with pytest.warns(UserWarning, match="Class 'ant' has only 1 row"):
        plan = make_plan(3, data)
    for model in (GaussianNB(), bv.LogisticRegression(), bv.DecisionTreeClassifier()):
        chances = Resampler([model], data, seed=0).out_of_fold(plan, ["proba"])["proba"][0]
        assert_allclose(chances.sum(axis=1), 1)
        assert chances.shape == (21, 3) and chances[20, 0] == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": np.empty((0, 2)), "y": []}, "X has no rows"),
        ({"y": [1, 2]}, "y has 2 rows but X has 3"),
        ({"y": ["a", "b", "c"]}, "y must hold numbers"),
        ({"y": pd.Series(["a", None, "b"]), "classify": True}, "y has no value at row 1"),
        ({"y": [0.5, 1, 2], "classify": True}, "continuous"),
        ({"sample_weight": [0, 0, 0]}, "zero in every row"),
        ({"groups": [1, 2]}, "groups has 2 rows"),
    ],
)
def test_bad_data_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        make_dataset(**{"X": np.ones((3, 2)), "y": [1, 2, 3], "classify": False, **arguments})


def test_weights_reach_every_step_of_a_refitted_pipeline():
    (X, y), counts = draw(20, 2), np.arange(20) % 3 + 1
    model, split = (
        make_pipeline(StandardScaler(), SVR(gamma=1, tol=1e-9)),
        [(range(15), range(15, 20))],
    )
    found = bv.evaluate(model, X, y, cv=split, sample_weight=counts).predictions[15:]
    rows = np.arange(15).repeat(counts[:15])
    assert_allclose(found, model.fit(X[rows], y[rows]).predict(X[15:]), rtol=1e-5)
    with pytest.raises(ValueError, match="KNeighborsRegressor takes no weights"):
        bv.evaluate(KNeighborsRegressor(), X, y, sample_weight=counts)


def test_precomputed_kernels_are_cut_on_both_sides():
    X, y = draw(30, 2)
    by_kernel = bv.evaluate(SVR(kernel="precomputed", tol=1e-9), X @ X.T, y).predictions
    assert_allclose(
        by_kernel, bv.evaluate(SVR(kernel="linear", tol=1e-9), X, y).predictions, atol=1e-6
    )


def test_unseeded_models_are_seeded_and_left_untouched():
    model, data = RandomForestRegressor(2), draw(30, 2)
    scores = [bv.evaluate(model, *data, cv=2, random_state=seed).score for seed in (0, 0, 1)]
    assert scores[0] == scores[1] != scores[2]
    assert model.random_state is None and not hasattr(model, "estimators_")


@pytest.mark.parametrize("last", [bv.Ridge(), DummyRegressor()])
def test_a_million_polynomial_columns_are_refused_with_the_way_out(last):
    model = make_pipeline(PolynomialFeatures(5), last)
    with pytest.raises(MemoryError, match=r"3,478,761 columns.* GB.*Lower the degree"):
        bv.evaluate(model, *draw(100_000, 50))


def test_moments_that_cannot_fit_are_refused():
    X = sparse.eye_array(10**6, format="csr")
    with pytest.raises(MemoryError, match=r"would need [\d,.]+ GB.*Select fewer columns"):
        bv.RidgeCV().fit(X, np.arange(10.0**6))
