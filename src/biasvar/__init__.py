"""How wrong is a model, why (bias, variance or noise), and what would help?

Names are imported when first used, so importing the package is quick and compiles nothing.
"""

from biasvar._lazy import lazy_names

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

__getattr__, __dir__, __all__ = lazy_names(__name__, _PUBLIC, ["augmenters", "kernels", "metrics"])
