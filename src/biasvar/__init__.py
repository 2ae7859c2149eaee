"""How wrong is a model, why (bias, variance or noise), and what would help?

Names are imported when first used, so importing the package is quick and compiles nothing.
"""

import importlib
from typing import Any

# Module -> the public names that it defines.
_PUBLIC = {
    "engine.progress": ["progress"],
    "estimators.augmented": ["Augmented"],
    "estimators.bagging": ["BaggingClassifier", "BaggingRegressor"],
    "estimators.boosting": ["HistGradientBoostingClassifier", "HistGradientBoostingRegressor"],
    "estimators.forest": ["RandomForestClassifier", "RandomForestRegressor"],
    "estimators.lasso": ["ElasticNet", "Lasso", "LassoCV"],
    "estimators.logistic": ["LogisticRegression"],
    "estimators.ridge": ["LinearRegression", "Ridge", "RidgeCV"],
    "estimators.search": ["GridSearchCV"],
    "estimators.sgd": ["SGDClassifier", "SGDRegressor"],
    "estimators.tree": ["DecisionTreeClassifier", "DecisionTreeRegressor"],
    "questions.bootstrap": ["bootstrap", "jackknife", "sampling_distribution"],
    "questions.compare": ["compare"],
    "questions.decompose": ["decompose"],
    "questions.descend": ["descend"],
    "questions.diagnose": ["diagnose"],
    "questions.evaluate": ["evaluate"],
    "questions.how_many_folds": ["how_many_folds"],
    "questions.learning_rates": ["learning_rates"],
    "questions.leverage": ["leverage"],
    "questions.mlxtend_drop_in": ["bias_variance_decomp"],
    "questions.simulate": ["simulate"],
    "questions.sklearn_drop_ins": [
        "cross_val_predict",
        "cross_val_score",
        "cross_validate",
        "learning_curve",
        "validation_curve",
    ],
    "questions.sweep": ["sweep"],
}
_HOME = {name: module for module, names in _PUBLIC.items() for name in names}
_SUBMODULES = ["augmenters", "kernels", "metrics"]

__all__ = sorted([*_HOME, *_SUBMODULES])


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"biasvar.{name}")
    if name not in _HOME:
        raise AttributeError(f"module 'biasvar' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"biasvar.{_HOME[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
