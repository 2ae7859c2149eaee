"""Chooses each model's route: which learner, if any, can stand in for refitting it."""

import functools
import math
import pickle
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import sklearn
from scipy import sparse
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.utils import get_tags

from biasvar.engine.dataset import Dataset
from biasvar.engine.learner import Learner, Scaling
from biasvar.engine.ridge_learner import ScikitLearnRidge
from biasvar.engine.scaled_splits import ScaledLearner
from biasvar.engine.splitters import is_repeatable
from biasvar.engine.stacks import stack_aware
from biasvar.inputs import check_fits, is_dask_array


class Family(NamedTuple):
    """Models that are fitted together."""

    members: list[int]  # Positions in the caller's list of models.
    learner: Learner | None  # None means the `refit` route.


def _steps(model: Any) -> list[Any]:
    """Flatten a pipeline, leaving out the steps that do nothing."""
    if type(model) is not Pipeline:
        return [] if model is None or isinstance(model, str) else [model]
    return [inner for _, step in model.steps for inner in _steps(step)]


def _describer(model: Any) -> Any:
    """Return the object that builds learners for this model's class, if there is one.

    It has `_shared_parameters` and `_learner(models, data, scaling)`. A subclass from elsewhere
    may have changed `fit`, so it has none.
    """
    if type(model).__module__.startswith("biasvar.") and hasattr(model, "_learner"):
        return type(model)
    return ScikitLearnRidge if ScikitLearnRidge.describes(model) else None


def _makes_frames(step: Any) -> bool:
    """Return whether `set_output`, or else the global setting, asks this step for data frames."""
    own = getattr(step, "_sklearn_output_config", {})
    return bool(own.get("transform", sklearn.get_config()["transform_output"]) != "default")


def may_have_learner(model: Any) -> bool:
    """Return False if the model is sure to be refitted, whatever the data."""
    *front, last = _steps(model) or [None]
    # A route applies the front steps itself, and its result is always an array.
    if front and getattr(last, "_hands_on_X", False) and any(map(_makes_frames, front)):
        return False
    is_known = all(type(step) in (PolynomialFeatures, StandardScaler) for step in front)
    return is_known and _describer(last) is not None


def tunes_repeatably(model: Any) -> bool:
    """Return whether a model that may have a learner chooses its penalty, alike in every fit."""
    last = _steps(model)[-1]
    if not getattr(last, "_tunes_itself", False):
        return False
    return not hasattr(last.cv, "split") or is_repeatable(last.cv)


def accepts_nan(model: Any) -> bool:
    """Return whether a model that may have a learner takes NaN for a missing value."""
    return bool(get_tags(_steps(model)[-1]).input_tags.allow_nan)


def _family_key(steps: list[Any], place: int) -> bytes | int:
    shared = _describer(steps[-1])._shared_parameters
    settings = [step.get_params(deep=False) for step in steps]
    settings[-1] = {name: value for name, value in settings[-1].items() if name not in shared}
    try:
        return pickle.dumps([list(map(type, steps)), settings])
    except (pickle.PicklingError, AttributeError, TypeError):
        return place  # A lambda, say, among the settings: the model shares no work.


def _check_expansion_fits(expansion: PolynomialFeatures, data: Dataset) -> None:
    """Refuse a dense polynomial expansion that is larger than memory, on any route."""
    if isinstance(data.matrix, np.ndarray):
        p, degree = data.matrix.shape[1], int(np.max(expansion.degree))
        if expansion.interaction_only:
            width = sum(math.comb(p, order) for order in range(degree + 1))
        else:
            width = math.comb(p + degree, degree)
        check_fits(
            f"PolynomialFeatures with {width:,} columns on {data.n_rows:,} rows",
            float(width) * data.n_rows * data.matrix.itemsize,
            "Lower the degree, or select fewer columns first.",
        )


def _expanded(expansion: PolynomialFeatures, data: Dataset) -> Dataset:
    """Apply a polynomial expansion once. It learns nothing from the rows, so nothing leaks."""
    expansion = sklearn.clone(expansion).set_output(transform="default")
    return data.with_features(expansion.fit_transform(data.matrix))


def _find_learner(family: list[list[Any]], data: Dataset) -> Learner | None:
    *front, last = family[0]
    expansion = front.pop(0) if front and type(front[0]) is PolynomialFeatures else None
    scaler = front.pop(0) if front and type(front[0]) is StandardScaler else None
    if front or data.matrix is None:
        return None
    if scaler is not None and sparse.issparse(data.matrix):  # It refuses to centre those.
        return None
    data = data if expansion is None else _expanded(expansion, data)
    models = [steps[-1] for steps in family]
    learner_for = functools.partial(stack_aware, _describer(last)._learner, models)
    if scaler is None:
        return learner_for(data, None)
    scaling = Scaling(scaler.with_mean, scaler.with_std)
    # A scaler rounds float32 rows to float32 again, so it cannot be folded into the arithmetic.
    if data.matrix.dtype != np.float32:
        folded = learner_for(data, scaling)
        if folded is not None or learner_for(data, None) is None:
            return folded
    if not isinstance(data.matrix, np.ndarray) or _describer(last) is ScikitLearnRidge:
        return None
    return ScaledLearner(data, scaling, models, lambda copies: learner_for(copies, None))


def _check_reads_dask(model: Any) -> None:
    *front, last = _steps(model)
    is_scaled = [type(step) for step in front] in ([], [StandardScaler])
    if not (is_scaled and getattr(_describer(last), "_accepts_dask", False)):
        raise ValueError(
            "X is a Dask array, which only LinearRegression, Ridge and RidgeCV read in chunks, "
            "alone or behind StandardScaler. Pass X.compute(), and spread the refits with "
            "joblib.parallel_config(backend='dask')."
        )


def find_families(models: Sequence[Any], data: Dataset) -> list[Family]:
    """Group the models that can share work, and find each group's learner."""
    chains = [_steps(model) for model in models]
    groups: dict[bytes | int, list[int]] = {}
    refitted = []
    for place, steps in enumerate(chains):
        if is_dask_array(data.X):
            _check_reads_dask(models[place])
        if steps and type(steps[0]) is PolynomialFeatures:
            _check_expansion_fits(steps[0], data)
        if may_have_learner(models[place]):
            groups.setdefault(_family_key(steps, place) if len(models) > 1 else 0, []).append(place)
        else:
            refitted.append(place)
    families = []
    for members in groups.values():
        learner = _find_learner([chains[place] for place in members], data)
        if learner is None:
            refitted += members
        else:
            families.append(Family(members, learner))
    return families + [Family(refitted, None)] * bool(refitted)
