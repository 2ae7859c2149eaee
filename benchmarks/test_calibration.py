"""Do the intervals, tests and corrected scores hold on data whose truth is known?

Everything is seeded, and nothing is timed. Run with `-s` to see the figures.
"""

import copy

import numpy as np
import pytest
from mlxtend.evaluate import paired_ttest_5x2cv
from scipy import stats
from scipy.spatial import KDTree
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.model_selection import RepeatedKFold
from sklearn.utils import get_tags

import biasvar as bv

ROUNDS = 400
SIZES = [60, 250, 1000]
FRESH_ROWS = 4000


class Neighbours(RegressorMixin, BaseEstimator):
    """Nearest neighbours without the input checks, which would take most of the time."""

    def __init__(self, k=5):
        self.k = k

    def fit(self, X, y):
        self.tree_, self.y_ = KDTree(X), y
        return self

    def predict(self, X):
        return self.y_[self.tree_.query(X, range(1, self.k + 1))[1]].mean(axis=1)


class NeighbourVote(ClassifierMixin, BaseEstimator):
    def __init__(self, k=1):
        self.k = k

    def fit(self, X, y):
        self.neighbours_ = Neighbours(self.k).fit(X, y)
        return self

    def predict(self, X):
        return self.neighbours_.predict(X) > 0.5


class OnColumns(BaseEstimator):
    """One of `MODELS`, which sees only some of the columns."""

    def __init__(self, name, columns):
        self.name, self.columns = name, columns

    def __sklearn_tags__(self):
        return get_tags(MODELS[self.name][0])

    def fit(self, X, y):
        self.model_ = copy.copy(MODELS[self.name][0]).fit(X[:, self.columns], y)
        return self

    def predict(self, X):
        return self.model_.predict(X[:, self.columns])


class CoinFlip(ClassifierMixin, BaseEstimator):
    """Reads its guess from a column of coin flips."""

    def __init__(self, column=0):
        self.column = column

    def fit(self, X, y):
        return self

    def score(self, X, y):
        return np.mean(X[:, self.column] == y)


# Name -> the model, and the number of columns. Two columns hold the signal.
MODELS = {
    "linear": (bv.LinearRegression(), 5),
    "wide-linear": (bv.LinearRegression(), 20),
    "logistic": (bv.LogisticRegression(), 5),
    "5-neighbours": (Neighbours(5), 3),
    "1-neighbour-vote": (NeighbourVote(1), 3),
    "tree": (bv.DecisionTreeRegressor(random_state=0), 5),
    "class-tree": (bv.DecisionTreeClassifier(random_state=0), 5),
}
PLANS = {
    "10-fold": 10,
    "5-fold": 5,
    "holdout": 0.3,
    "loo": "loo",
    "5x5-fold": RepeatedKFold(n_splits=5, n_repeats=5),
    "632": ".632+",
}
SCENARIOS = [
    *((name, n, "10-fold", None) for name in MODELS for n in SIZES),
    *(
        (name, n, plan, None)
        for plan in list(PLANS)[1:]
        for name, n in [("wide-linear", 60), ("tree", 60), ("class-tree", 250)]
    ),
    *(
        (name, n, "10-fold", metric)
        for name, metrics in [
            ("linear", ["r2", "mae"]),
            ("logistic", ["f1", "roc_auc", "log_loss"]),
        ]
        for metric in metrics
        for n in (60, 250)
    ),
]


def draw(rng, n, columns, classify):
    X = rng.standard_normal((n, columns))
    y = X[:, 0] + X[:, 1] + rng.standard_normal(n)
    return X, y > 0.5 if classify else y


def nadeau_bengio_width(result, n):
    splits = len(result.fold_scores)
    factor = 1 / splits + (n - result.train_size) / result.train_size
    return 2 * stats.t.ppf(0.975, splits - 1) * result.fold_scores.std(ddof=1) * np.sqrt(factor)


def true_score(model, X, y, n_train, metric):
    """Fit on the first rows, and score the fresh rows at the end."""
    pair = np.arange(n_train), np.arange(len(y) - FRESH_ROWS, len(y))
    return bv.evaluate(model, X, y, cv=[pair], metric=metric).score


@pytest.mark.parametrize(("name", "n", "plan", "metric"), SCENARIOS)
def test_coverage(name, n, plan, metric):
    (model, columns), rng, found = MODELS[name], np.random.default_rng(0), []
    has_folds = plan.endswith("fold")
    for seed in range(ROUNDS):
        X, y = draw(rng, n + FRESH_ROWS, columns, is_classifier(model))
        result = bv.evaluate(model, X[:n], y[:n], cv=PLANS[plan], metric=metric, random_state=seed)
        truths = [true_score(model, X, y, size, metric) for size in (round(result.train_size), n)]
        reference = nadeau_bengio_width(result, n) if has_folds else np.nan
        found.append([result.score, *result.interval, *truths, reference])
    score, low, high, at_train_size, final, reference = np.array(found).T
    expected = at_train_size.mean()
    covers, covers_final = (np.mean((low <= t) & (t <= high)) for t in (expected, final))
    width = np.mean(high - low) / reference.mean()
    print(f"\n{name}, n={n}, {plan}, {result.metric}: {covers:.1%}, final model {covers_final:.1%}")
    if np.isfinite(width):
        theirs = np.mean(abs(score - expected) <= reference / 2)
        print(f"  Nadeau-Bengio {theirs:.1%}, width ratio {width:.2f}")
    assert covers >= 0.9
    # Nadeau and Bengio's interval narrows with repeats, even for a model that is unstable.
    if plan in ("10-fold", "5-fold") and np.isfinite(width):
        assert width <= 1


RIVALS = ["linear", "5-neighbours", "tree"]
# Columns 0 and 1 hold equal signal, so each pair of models is equally good by symmetry.
EQUAL_COLUMNS = {
    "other-signal": ([0, 2], [1, 2]),
    "other-noise": ([0, 1, 2], [0, 1, 3]),
    "no-signal": ([2], [3]),
}
EQUAL_MODELS = [
    *((name, n, "10-fold", "other-signal") for name in RIVALS for n in SIZES),
    *((name, 60, "10-fold", "other-noise") for name in RIVALS),
    *((name, 60, "holdout", "other-signal") for name in RIVALS),
    ("1-neighbour-vote", 250, "10-fold", "other-signal"),
    ("logistic", 60, "10-fold", "other-signal"),
    ("logistic", 60, "10-fold", "no-signal"),
]


@pytest.mark.parametrize(("name", "n", "plan", "columns"), EQUAL_MODELS)
def test_false_alarms(name, n, plan, columns):
    models = {side: OnColumns(name, own) for side, own in enumerate(EQUAL_COLUMNS[columns])}
    rng, p_values = np.random.default_rng(1), []
    for seed in range(ROUNDS):
        X, y = draw(rng, n, 4, is_classifier(models[0]))
        result = bv.compare(models, X, y, cv=PLANS[plan], random_state=seed)
        p_values.append(result.p_value(0, 1))
    alarms = np.mean(np.array(p_values) < 0.05)
    print(f"\n{name}, n={n}, {plan}, {columns}: {alarms:.1%} false alarms")
    assert alarms <= 0.06


def negative_squared_error(model, X, y):
    return -np.mean((model.predict(X) - y) ** 2)


def test_the_5x2cv_test_raises_false_alarms_where_it_finds_more():
    models = [OnColumns("5-neighbours", own) for own in EQUAL_COLUMNS["other-noise"]]
    rng = np.random.default_rng(1)
    p_values = [
        paired_ttest_5x2cv(*models, *draw(rng, 1000, 4, False), negative_squared_error, seed)[1]
        for seed in range(ROUNDS)
    ]
    alarms = np.mean(np.array(p_values) < 0.05)
    print(f"\n5x2cv, 5-neighbours, n=1000: {alarms:.1%} false alarms")
    assert alarms > 0.06


def power(name, n):
    """One model sees a column whose effect shrinks with n, so that neither test is sure of it."""
    better, worse = OnColumns(name, [0, 1]), OnColumns(name, [0, 2])
    effect = (6 if name == "linear" else 9) / np.sqrt(n)
    rng, ours, theirs = np.random.default_rng(2), [], []
    for seed in range(ROUNDS // 2):
        X = rng.standard_normal((n, 3))
        y = X[:, 0] + effect * X[:, 1] + rng.standard_normal(n)
        result = bv.compare({"better": better, "worse": worse}, X, y, random_state=seed)
        ours.append(result.best == "better" and result.p_value("better", "worse") < 0.05)
        t, p = paired_ttest_5x2cv(better, worse, X, y, negative_squared_error, seed)
        theirs.append(t > 0 and p < 0.05)
    print(f"\n{name}, n={n}: found {np.mean(ours):.1%}, and 5x2cv {np.mean(theirs):.1%}")
    return np.mean(ours), np.mean(theirs)


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("name", ["linear", "5-neighbours", "tree"])
def test_power(name, n, request):
    if (name, n) == ("5-neighbours", 1000):
        request.applymarker(pytest.mark.xfail(reason="5x2cv finds more, with 10% false alarms"))
    ours, theirs = power(name, n)
    assert ours > theirs


@pytest.mark.parametrize(
    ("model", "parameter", "n", "rounds"),
    [
        (CoinFlip(), "column", 400, 100),
        pytest.param(
            bv.DecisionTreeClassifier(max_features=1),
            "random_state",
            100,
            ROUNDS,
            marks=pytest.mark.xfail(reason="a lucky column helps the fits in every fold"),
        ),
    ],
    ids=["coins", "trees"],
)
def test_the_best_of_50_coin_flips(model, parameter, n, rounds):
    """The labels are coin flips too, so every model's true accuracy is one half."""
    search = bv.GridSearchCV(model, {parameter: range(50)})
    rng, scores = np.random.default_rng(3), []
    for _ in range(rounds):
        search.fit(rng.integers(2, size=(n, 50)), rng.permutation(n) % 2)
        scores.append((search.best_score_, search.corrected_score_))
    best, corrected = np.mean(scores, axis=0)
    print(f"\n{model}, n={n}: the winner scores {best:.1%}, and {corrected:.1%} corrected")
    assert corrected == pytest.approx(0.5, abs=0.01)
