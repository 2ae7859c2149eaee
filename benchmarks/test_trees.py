"""Trees, forests and boosting beside scikit-learn, its Intel extension, LightGBM and XGBoost."""

import lightgbm
import mlxtend.evaluate
import numpy as np
import pandas as pd
import pytest
import xgboost
from joblib import parallel_config
from sklearn import ensemble, model_selection, tree
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import biasvar as bv
from benchmarks.cases import classification, regression, shape_name
from benchmarks.fresh import draw_columns

HELD_OUT = 5_000
FOLDS = model_selection.KFold(5, shuffle=True, random_state=0)
TREE_GAP, BOOSTING_GAP = 0.01, 0.005


def split(X, y):
    return X[HELD_OUT:], y[HELD_OUT:], X[:HELD_OUT], y[:HELD_OUT]


def no_worse(score, gap):
    def agree(ours, theirs):
        assert score(ours) >= score(theirs) - gap

    return agree


def table(path, target):
    frame = pd.read_csv(path)
    y = frame.pop(target).to_numpy()
    return pd.get_dummies(frame).to_numpy(np.float64), y


def interactions(n):
    X = np.random.default_rng(0).random((n, 10))
    y = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + 10 * X[:, 3]
    return X, y + np.random.default_rng(1).standard_normal(n)


@pytest.fixture
def data_sets(reference_data):
    def credit():
        X, status = table(reference_data / "credit_data.csv", "Status")
        return X, (status == "bad").astype(int)

    return {
        "diamonds": lambda: table(reference_data / "diamonds.csv", "price"),
        "credit": credit,
        "interactions": lambda: interactions(5_000),
        "two classes": lambda: classification(5_000, 20),
        "3,000×20": lambda: regression(3_000, 20),
    }


def test_decomposition_of_a_full_tree(race):
    X, y = regression(2_500, 10)
    arguments = (X[500:], y[500:], X[:500], y[:500], "mse", 200, 0)
    race(
        "bias_variance_decomp, full tree, 200 rounds",
        shape_name(2_000, 10),
        lambda: bv.bias_variance_decomp(bv.DecisionTreeRegressor(), *arguments),
        {
            "mlxtend": lambda: mlxtend.evaluate.bias_variance_decomp(
                tree.DecisionTreeRegressor(), *arguments
            )
        },
        {"mlxtend": 5},
        lambda ours, theirs: np.testing.assert_allclose(ours, theirs, rtol=0.02),
    )


@pytest.mark.parametrize("classes", [0, 2, 5])
def test_forest(race, classes):
    intel = pytest.importorskip("sklearnex.ensemble")
    X, y, X_test, y_test = split(
        *(classification(25_000, 20, classes) if classes else regression(25_000, 20))
    )
    name = "RandomForestClassifier" if classes else "RandomForestRegressor"

    def fit(library):
        return lambda: getattr(library, name)(50, n_jobs=-1, random_state=0).fit(X, y)

    race(
        f"{name}.fit, 50 trees",
        shape_name(*X.shape) + f", {classes} classes" * bool(classes),
        fit(bv),
        {"scikit-learn": fit(ensemble), "scikit-learn-intelex": fit(intel)},
        {"scikit-learn": 6, "scikit-learn-intelex": 2},
        no_worse(lambda model: model.score(X_test, y_test), 0.02 if classes else TREE_GAP),
    )


@pytest.mark.parametrize(("n", "p", "classes"), [(30_000, 1, 0), (20_000, 2, 0), (20_000, 2, 5)])
def test_forest_folds_on_few_columns(race, n, p, classes):
    intel = pytest.importorskip("sklearnex.ensemble")
    X, y = classification(n, p, classes) if classes else regression(n, p)
    name = "RandomForestClassifier" if classes else "RandomForestRegressor"

    def model(library):
        return make_pipeline(
            StandardScaler(), getattr(library, name)(20, n_jobs=-1, random_state=0)
        )

    def theirs(library):
        return lambda: model_selection.cross_val_score(model(library), X, y, cv=FOLDS)

    # Intel's forest splits between 256 bins, which smooths so few columns: it is another model.
    expected = theirs(ensemble)().mean()

    def agree(ours, _):
        assert ours.mean() == pytest.approx(expected, abs=TREE_GAP)

    race(
        f"scaler and {name}, 20 trees, 5-fold",
        shape_name(n, p) + f", {classes} classes" * bool(classes),
        lambda: bv.cross_val_score(model(bv), X, y, cv=FOLDS),
        {"scikit-learn-intelex": theirs(intel)},
        {"scikit-learn-intelex": 2},
        agree,
    )


def test_forest_on_one_hot_columns(race):
    X = draw_columns(np.random.default_rng(0), 500, 700, "one-hot")
    y = regression(500, 1)[1] + X[:, :10].sum(axis=1)

    def fit(library):
        return lambda: library.RandomForestRegressor(20, n_jobs=-1, random_state=0).fit(X, y)

    race(
        "RandomForestRegressor.fit, 20 trees",
        shape_name(*X.shape) + ", one-hot",
        fit(bv),
        {"scikit-learn": fit(ensemble)},
        {"scikit-learn": 6},
        no_worse(lambda model: model.score(X, y), 0.02),
    )


def test_tree_predicts_wide_float32_rows(race):
    X, y = classification(800, 1_800, 5)
    X = X.astype(np.float32)
    ours, theirs = (home.DecisionTreeClassifier(max_features=9).fit(X, y) for home in (bv, tree))
    race(
        "DecisionTreeClassifier.predict",
        shape_name(*X.shape) + ", float32",
        lambda: ours.predict(X),
        {"scikit-learn": lambda: theirs.predict(X)},
        {"scikit-learn": 1},
        np.testing.assert_array_equal,
    )


def our_folds(X, y):
    model = bv.HistGradientBoostingRegressor(early_stopping=False)
    return bv.cross_val_score(model, X, y, cv=FOLDS)


def lightgbm_folds(X, y, threads):
    """Give the cores either to each fit or to the folds."""
    model, workers = lightgbm.LGBMRegressor(verbose=-1, n_jobs=threads), 1 if threads == -1 else -1
    with parallel_config("threading"):
        return model_selection.cross_val_score(model, X, y, cv=FOLDS, n_jobs=workers)


@pytest.mark.parametrize("name", ["3,000×20", "diamonds"])
def test_boosting_folds(race, data_sets, name):
    X, y = data_sets[name]()
    # On 3,000 noisy rows the bin edges alone move a score by up to 0.01 either way, so the
    # scores are compared over several draws of the data.
    draws = [regression(3_000, 20, seed=seed) for seed in range(1, 5) if name != "diamonds"]
    more_ours = [our_folds(*draw) for draw in draws]
    more_theirs = [lightgbm_folds(*draw, 1) for draw in draws]

    def agree(ours, theirs):
        assert np.mean([ours, *more_ours]) >= np.mean([theirs, *more_theirs]) - BOOSTING_GAP

    race(
        "boosting, 5-fold",
        name,
        lambda: our_folds(X, y),
        {"LightGBM": [lambda: lightgbm_folds(X, y, -1), lambda: lightgbm_folds(X, y, 1)]},
        {"LightGBM": 2},
        agree,
    )


def test_boosting_fit_and_predict(race):
    X, y, X_test, y_test = split(*regression(100_000 + HELD_OUT, 20))
    leaf_wise = {"grow_policy": "lossguide", "max_leaves": 31, "max_depth": 0}
    models = {
        "LightGBM": lightgbm.LGBMRegressor(verbose=-1, n_jobs=-1),
        "XGBoost": xgboost.XGBRegressor(learning_rate=0.1, min_child_weight=20, **leaf_wise),
        "scikit-learn": ensemble.HistGradientBoostingRegressor(early_stopping=False),
    }

    def job(model):
        return lambda: (model.fit(X, y), model.predict(X))[0]

    race(
        "boosting, fit and predict",
        shape_name(*X.shape),
        job(bv.HistGradientBoostingRegressor(early_stopping=False)),
        {name: job(model) for name, model in models.items()},
        dict.fromkeys(models, 1),
        no_worse(lambda model: r2_score(y_test, model.predict(X_test)), BOOSTING_GAP),
    )


def test_boosting_on_many_columns(race):
    X, y = classification(1_500, 1_000)
    race(
        "HistGradientBoostingClassifier.fit, 5 rounds",
        shape_name(*X.shape),
        lambda: bv.HistGradientBoostingClassifier(max_iter=5).fit(X, y),
        {"LightGBM": lambda: lightgbm.LGBMClassifier(n_estimators=5, verbose=-1).fit(X, y)},
        {"LightGBM": 2},
        no_worse(lambda model: roc_auc_score(y, model.predict_proba(X)[:, 1]), 2 * BOOSTING_GAP),
    )


def held_out_score(model, X, y, seeds):
    """R² or AUC over three folds, averaged over the seeds that break ties and draw bags."""
    is_binary, folds = (
        len(np.unique(y)) == 2,
        model_selection.KFold(3, shuffle=True, random_state=0),
    )
    method, scores = "predict_proba" if is_binary else "predict", []
    for seed in range(seeds):
        model.set_params(random_state=seed)
        out = model_selection.cross_val_predict(model, X, y, cv=folds, method=method)
        scores.append(roc_auc_score(y, out[:, 1]) if is_binary else r2_score(y, out))
    return np.mean(scores)


@pytest.mark.parametrize("name", ["diamonds", "credit", "interactions", "two classes"])
@pytest.mark.parametrize("family", ["tree", "forest", "boosting"])
def test_held_out_score(figure, data_sets, family, name):
    X, y = data_sets[name]()
    kind = "Classifier" if len(np.unique(y)) == 2 else "Regressor"
    if family == "boosting":
        ours = getattr(bv, f"HistGradientBoosting{kind}")(early_stopping=False)
        theirs, peer, gap = getattr(lightgbm, f"LGBM{kind}")(verbose=-1), "LightGBM", BOOSTING_GAP
    else:
        own_name, module = (
            ("DecisionTree", tree) if family == "tree" else ("RandomForest", ensemble)
        )
        settings = (
            {"n_estimators": 20 if name == "diamonds" else 50, "n_jobs": -1}
            if family == "forest"
            else {}
        )
        ours, theirs = (getattr(home, own_name + kind)(**settings) for home in (bv, module))
        peer, gap = "scikit-learn", TREE_GAP
    seeds = 3 if family == "tree" else 1
    figure(
        f"{family}: gap in held-out score from {peer}",
        name,
        lambda: abs(held_out_score(ours, X, y, seeds) - held_out_score(theirs, X, y, seeds)),
        "AUC" if kind == "Classifier" else "R²",
        gap,
    )
