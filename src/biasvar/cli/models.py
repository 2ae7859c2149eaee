"""The models that the command line knows by name, and how a table reaches each model."""

import importlib
import os
import sys
from typing import TYPE_CHECKING, Any, NamedTuple

import biasvar

if TYPE_CHECKING:
    import pandas as pd


class Named(NamedTuple):
    about: str
    regressor: str
    classifier: str
    is_scaled: bool = False


NAMED = {
    "linear": Named("ridge or logistic regression", "Ridge", "LogisticRegression", True),
    "lasso": Named("the lasso, tuned; for regression", "LassoCV", "", True),
    "sgd": Named("a linear model by gradient descent", "SGDRegressor", "SGDClassifier", True),
    "tree": Named("one full-depth tree", "DecisionTreeRegressor", "DecisionTreeClassifier"),
    "forest": Named("a random forest", "RandomForestRegressor", "RandomForestClassifier"),
    "boosting": Named(
        "gradient-boosted trees", "HistGradientBoostingRegressor", "HistGradientBoostingClassifier"
    ),
}
_ALIASES = {"ridge": "linear", "logistic": "linear"}


def is_own(name: str) -> bool:
    return ":" in name


def known_name(name: str) -> str:
    """Return the key in `NAMED` that a name stands for."""
    key = _ALIASES.get(name.lower(), name.lower())
    if key not in NAMED:
        raise ValueError(
            f"There is no model named {name!r}. Choose from {', '.join(NAMED)}, "
            "or give your own as module:name."
        )
    return key


def built_in(name: str, classify: bool) -> Any:
    """Return a named model with its default settings, for complete rows of numbers."""
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    named = NAMED[known_name(name)]
    if classify and not named.classifier:
        raise ValueError(f"The model {name!r} is for regression, and the target holds classes.")
    model = getattr(biasvar, named.classifier if classify else named.regressor)()
    if type(model).__name__ == "SGDClassifier":
        model.set_params(loss="log_loss")  # The default hinge gives no probabilities.
    return make_pipeline(StandardScaler(), model) if named.is_scaled else model


def own_model(name: str) -> Any:
    """Import `module:name`: a model, or a class or function that makes one with no arguments."""
    module, _, attribute = name.rpartition(":")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        model = getattr(importlib.import_module(module.removesuffix(".py")), attribute)
        if isinstance(model, type) or (callable(model) and not hasattr(model, "fit")):
            model = model()
    except Exception as error:
        raise ValueError(f"Cannot load --model {name}: {type(error).__name__}: {error}") from error
    if not all(hasattr(model, method) for method in ("fit", "predict", "get_params")):
        raise ValueError(f"--model {name} is a {type(model).__name__}, not a scikit-learn model.")
    return model


def _encodes_for_itself(model: Any) -> bool:
    """Return whether a model picks columns by name or takes text, and so wants the frame."""
    from sklearn.compose import ColumnTransformer
    from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder

    encoders = (ColumnTransformer, OneHotEncoder, OrdinalEncoder, TargetEncoder)
    return any(isinstance(part, encoders) for part in model.get_params().values())


def on_table(models: dict[str, Any], table: "pd.DataFrame") -> tuple[dict[str, Any], Any]:
    """Return the models with whatever steps the table needs in front, and the X that they take."""
    from sklearn.pipeline import Pipeline, make_pipeline
    from sklearn.preprocessing import FunctionTransformer

    from biasvar.estimators.encoding import TableLayout

    layout = TableLayout.of(table)
    on_frame = {n for n, model in models.items() if is_own(n) and _encodes_for_itself(model)}
    front = [FunctionTransformer(layout.encode)] * bool(on_frame) + layout.fold_steps()

    def fronted(name: str, model: Any) -> Any:
        if not front or name in on_frame:
            return model
        steps = [step for _, step in model.steps] if type(model) is Pipeline else [model]
        return make_pipeline(*front, *steps)

    X = table if on_frame else layout.encode(table)
    return {name: fronted(name, model) for name, model in models.items()}, X
