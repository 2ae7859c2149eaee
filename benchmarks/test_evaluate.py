import functools
import tracemalloc

import numpy as np
import pytest
from sklearn import linear_model, model_selection

import biasvar as bv
from benchmarks.cases import on_one_and_all_cores, regression, shape_name

PENALTIES = {"alpha": np.logspace(-2, 5, 20)}


@pytest.mark.parametrize(("n", "p", "target"), [(500, 10, 10), (100_000, 50, 50)])
def test_grid_search(race, n, p, target):
    X, y = regression(n, p)

    def search(library, ridge, n_jobs=None):
        fitted = library.GridSearchCV(ridge(), PENALTIES, n_jobs=n_jobs).fit(X, y)
        return np.r_[fitted.cv_results_["mean_test_score"], fitted.best_estimator_.coef_]

    race(
        "GridSearchCV, 20 ridge penalties",
        shape_name(n, p),
        lambda: search(bv, bv.Ridge),
        {
            "scikit-learn": on_one_and_all_cores(
                functools.partial(search, model_selection, linear_model.Ridge)
            )
        },
        {"scikit-learn": target},
    )


@pytest.mark.parametrize(("n", "p"), [(500, 10), (100_000, 50)])
def test_evaluate(race, n, p):
    X, y = regression(n, p)
    folds = model_selection.KFold(10, shuffle=True, random_state=0)
    race(
        "evaluate, 10-fold ridge, against cross_val_predict",
        shape_name(n, p),
        lambda: bv.evaluate(bv.Ridge(), X, y).predictions,
        {
            "scikit-learn": on_one_and_all_cores(
                functools.partial(
                    model_selection.cross_val_predict, linear_model.Ridge(), X, y, cv=folds
                )
            )
        },
        {"scikit-learn": 10},
    )


@pytest.mark.parametrize("cv", [10, "loo"])
def test_evaluate_memory(figure, cv):
    X, y = regression(2_000_000, 50)
    bv.evaluate(bv.Ridge(), X[:50_000], y[:50_000], cv=cv)

    def peak():
        tracemalloc.start()
        try:
            bv.evaluate(bv.Ridge(), X, y, cv=cv)
            return 100 * tracemalloc.get_traced_memory()[1] / X.nbytes
        finally:
            tracemalloc.stop()

    figure(f"evaluate, ridge, cv={cv!r}: peak memory", shape_name(*X.shape), peak, "% of X", 25)
