"""Which of a grid's candidates is the simplest model."""

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.stats import rankdata

from biasvar.kernels.arrays import Floats

_GROWS_SIMPLER = (
    "alpha",
    "ccp_alpha",
    "l2_regularization",
    "min_child_samples",
    "min_child_weight",
    "min_impurity_decrease",
    "min_samples_leaf",
    "min_samples_split",
    "min_weight_fraction_leaf",
    "n_neighbors",
    "reg_alpha",
    "reg_lambda",
)
# For these, None means no limit.
_GROWS_RICHER = (
    "C",
    "degree",
    "gamma",
    "k",
    "learning_rate",
    "max_depth",
    "max_iter",
    "max_leaf_nodes",
    "n_components",
    "n_estimators",
    "n_knots",
    "num_leaves",
)


def is_boosted(settings: Mapping[str, Any]) -> bool:
    return "learning_rate" in settings and "max_depth" in settings


def _richness(name: str, value: Any, owner: Any) -> float:
    """Return a number that rises with the model's complexity, or NaN if that is unknown."""
    name, library = name.rpartition("__")[2], type(owner).__module__.partition(".")[0]
    if value is None:
        return math.inf if name in _GROWS_RICHER and name != "gamma" else math.nan
    if not isinstance(value, numbers.Real):
        return math.nan
    if name == "alpha" and is_boosted(vars(owner)):  # There it is a quantile.
        return math.nan
    # XGBoost's gamma is a cost for each split, and its depth of 0 (LightGBM's -1) has no limit.
    if name in _GROWS_SIMPLER or (name, library) == ("gamma", "xgboost"):
        return -float(value)
    if name == "max_depth" and float(value) <= 0:
        return math.inf
    return float(value) if name in _GROWS_RICHER else math.nan


def complexity_ranks(models: Sequence[Any], candidates: Sequence[Mapping[str, Any]]) -> Floats:
    """Return each candidate's mean rank in the searched parameters that set a model's complexity.

    `models` are the candidates' models. Lower is simpler.
    """
    names = sorted({name for candidate in candidates for name in candidate})
    settings = [model.get_params() for model in models]
    ranks = []
    for name in names:
        path = name.rpartition("__")[0]
        richness = np.array(
            [
                _richness(name, own[name], own.get(path, model)) if name in own else math.nan
                for model, own in zip(models, settings, strict=True)
            ]
        )
        known = ~np.isnan(richness)
        if len(set(richness[known])) > 1:
            rank = np.full(len(models), 0.5)
            rank[known] = (rankdata(richness[known]) - 0.5) / known.sum()
            ranks.append(rank)
    if not ranks and len(models) > 1:
        raise ValueError(
            f"refit='1se' cannot tell which values of {names} make a model simpler. It knows "
            f"{', '.join(_GROWS_SIMPLER + _GROWS_RICHER)}. For others, pass a function as refit."
        )
    return np.mean(ranks, axis=0) if ranks else np.zeros(len(models))
