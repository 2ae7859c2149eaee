"""Settings and numbers of outputs that the fresh cases do not draw, among them the known losses."""

from functools import partial

import numpy as np
import pytest
import sklearn.metrics
from sklearn import linear_model, model_selection, tree

import biasvar as bv
from benchmarks.cases import on_one_and_all_cores, shape_name
from benchmarks.fresh import CONTAINERS, draw_columns

pytestmark = pytest.mark.filterwarnings("ignore")

# The model, its settings, and the table's rows, columns, kind, and targets or classes.
CASES = [
    ("Lasso", {"alpha": 0.01}, (1000, 1500, "", 1)),
    ("LogisticRegression", {"l1_ratio": 1, "C": 0.1}, (5000, 3000, "sparse", 2)),
    ("LogisticRegression", {"l1_ratio": 1, "C": 10}, (300, 2000, "correlated", 2)),
    ("LogisticRegression", {"C": 1000}, (5000, 3000, "sparse", 2)),
    ("LogisticRegression", {}, (600, 8, "", 60)),
    ("RidgeCV", {}, (4000, 40, "", 30)),
    ("DecisionTreeRegressor", {"max_depth": 12}, (15_000, 5, "", 100)),
]
# Its held-out score is too erratic to show agreement.
RANDOM_TREE = ("DecisionTreeRegressor", {"max_features": 1}, (300, 2000, "", 1))


def prepare(name, settings, table):
    """Return both models, the data, and the case in words."""
    (n, p, kind, outputs), random = table, np.random.default_rng(0)
    X, is_classes = draw_columns(random, n, p, kind), name == "LogisticRegression"
    y = X[:, :100] @ random.standard_normal((min(p, 100), 1 if is_classes else outputs))
    y = (y / y.std() + 0.5 * random.standard_normal(y.shape)).squeeze()
    y = y.argsort().argsort() * outputs // n if is_classes else y
    # liblinear is scikit-learn's fastest L1 solver. It penalises the intercept, which is near 0.
    solver = {"solver": "liblinear"} if "l1_ratio" in settings else {}
    # Under a weak penalty its default stops far above the minimum. This brings it within 1%.
    solver |= {"tol": 1e-6, "max_iter": 1000} if settings.get("C", 1) > 1 else {}
    theirs = getattr(tree if "Tree" in name else linear_model, name)(**settings, **solver)
    words = [shape_name(n, p), kind, *(f"`{key}={value}`" for key, value in settings.items())]
    words.append(f"{outputs} {'classes' if is_classes else 'targets'}" * (outputs > 2))
    X = CONTAINERS["CSR"](X) if kind == "sparse" else X
    return getattr(bv, name)(**settings), theirs, X, y, ", ".join(filter(None, words))


def no_worse(ours, theirs):
    assert np.mean(ours) >= np.mean(theirs) - 0.02


@pytest.mark.parametrize(("name", "settings", "table"), [*CASES, RANDOM_TREE], ids=str)
def test_fit(race, name, settings, table):
    ours, theirs, X, y, words = prepare(name, settings, table)
    race(
        f"`{name}.fit`",
        words,
        partial(ours.fit, X, y),
        {"scikit-learn": partial(theirs.fit, X, y)},
        {"scikit-learn": 1},
        lambda *models: no_worse(*(model.score(X, y) for model in models)),
    )


@pytest.mark.parametrize(("name", "settings", "table"), CASES, ids=str)
def test_folds(race, name, settings, table):
    ours, theirs, X, y, words = prepare(name, settings, table)
    peer = partial(model_selection.cross_val_score, theirs, X, y)
    race(
        f"`cross_val_score` of `{name}`",
        words,
        partial(bv.cross_val_score, ours, X, y),
        {"scikit-learn": on_one_and_all_cores(peer)},
        {"scikit-learn": 2},
        no_worse,
    )


@pytest.mark.parametrize("name", ["mean_squared_error", "r2_score", "accuracy_score"])
def test_metric(race, name):
    random, words = np.random.default_rng(0), "30,000 rows, 100 outputs"
    arguments = random.random((2, 30_000, 100))
    if name == "accuracy_score":
        arguments = random.integers(100, size=(2, 30_000)).astype("U2")
        words = "30,000 rows, 100 classes as strings"
    ours, theirs = (partial(getattr(m, name), *arguments) for m in (bv.metrics, sklearn.metrics))
    race(f"`{name}`", words, ours, {"scikit-learn": theirs}, {"scikit-learn": 1})
